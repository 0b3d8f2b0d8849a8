"""Progress on standard error: live on a terminal, plain lines otherwise."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuenv.platform import PLATFORM
from gpuenv.privacy import without_credentials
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

    def output(self, line: str) -> None:
        self._display.console.print(f"  {without_credentials(line)}", markup=False, highlight=False)

    def count(self, name: str, done: int, total: int) -> None:
        if name not in self._rows:
            self._rows[name] = self._display.add_task(name, total=total, is_count=True)
        self._display.update(self._rows[name], description=f"{done} of {total} {name}", completed=done)

    def transfer(self, name: str, done: int, total: int | None) -> None:
        if name not in self._rows:
            self._rows[name] = self._display.add_task(name[:24], total=total)

        self._display.update(self._rows[name], completed=done, total=total, visible=done != total)


def planning_progress() -> Progress:
    """Planning has only steps to tell, which need no live display."""
    return _Lines()


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    if not PLATFORM.is_terminal(sys.stderr):
        yield _Lines()
        return
    import rich.console
    import rich.progress as bars

    class OfBytes(bars.ProgressColumn):
        """A column that stays empty in a row which counts something else."""

        def __init__(self, column: bars.ProgressColumn) -> None:
            super().__init__()
            self._column = column

        def render(self, task: bars.Task) -> rich.console.RenderableType:
            return "" if task.fields.get("is_count") else self._column.render(task)

    columns = (
        bars.TextColumn("{task.description:<24}", markup=False),
        bars.BarColumn(20),
        OfBytes(bars.DownloadColumn()),
        OfBytes(bars.TransferSpeedColumn()),
    )
    with bars.Progress(
        *columns, console=rich.console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        yield _Live(display)
