"""Progress on standard error: live on a terminal, plain lines otherwise."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuenv.progress import ALL_WHEELS, Progress

if TYPE_CHECKING:
    import rich.progress


def _size(size: int | None) -> str:
    return f" ({size / 1e6:.0f} MB)" if size and size >= 1e6 else ""


class _Lines(Progress):
    def __init__(self) -> None:
        self._announced: set[str] = set()

    def step(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def transfer(self, name: str, done: int, total: int | None) -> None:
        if name not in self._announced and name != ALL_WHEELS:
            self._announced.add(name)
            self.step(f"  {name}{_size(total)}")


class _Live(Progress):
    def __init__(self, display: "rich.progress.Progress") -> None:
        self._display = display
        self._rows: dict[str, rich.progress.TaskID] = {}

    def step(self, text: str) -> None:
        for row in self._rows.values():
            self._display.remove_task(row)
        self._display.console.print(text, markup=False, highlight=False, style="bold")
        self._rows = {}

    def transfer(self, name: str, done: int, total: int | None) -> None:
        if name not in self._rows:
            self._rows[name] = self._display.add_task(name[:24], total=total)

        self._display.update(self._rows[name], completed=done, total=total, visible=done != total)


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    import rich.console
    import rich.progress as bars

    columns = (
        bars.TextColumn("{task.description:<24}", markup=False),
        bars.BarColumn(20),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
    )
    with bars.Progress(
        *columns, console=rich.console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        yield _Live(display)
