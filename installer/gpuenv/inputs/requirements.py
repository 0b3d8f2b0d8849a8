"""Requirements files as repositories have them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gpuenv.errors import Refusal
from gpuenv.inputs.project_files import project_lines
from gpuenv.inputs.project_lines import BOUND_TO
from gpuenv.inputs.wish_text import parse_wish
from gpuenv.model.wishes import Wanted, Wish
from gpuenv.textfiles import read_user_text

LIMIT_MB, LIMIT_LINES, LIMIT_DEPTH = 16, 10_000, 20
_OPTION = re.compile(r"(-[rcefi]|--[a-z-]+)[\s=]*(.*)", re.DOTALL)
_LONG = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-f": "--find-links", "-i": "--index-url"}
_FOR_UV = ("--no-index", "--no-binary", "--only-binary", "--pre", "--require-hashes")
_WITHOUT_EFFECT = ("--prefer-binary", "--trusted-host", "--use-feature", "--no-cache-dir", "--no-build-isolation")


def read_wanted(
    names: Iterable[str],
    editables: Iterable[str],
    files: Iterable[str],
    section: tuple[Path, Iterable[str]] | None = None,
) -> Wanted:
    """From the command line. Each file is read once, so that a pipe will do.

    `section` is a file and the requirement lines inside it, whose paths count from that file's folder.
    """
    reader = _Reader()
    reader.wishes += (parse_wish(name) for name in names)
    reader.wishes += (parse_wish(path, editable=True) for path in editables)
    for file in files:
        reader.read(Path("/dev/stdin" if file == "-" else file), reader.wishes)
    if section:
        reader.read_section(*section)
    return replace(reader.sources, wishes=_once(reader.wishes), constraints=_once(reader.constraints))


def _once(wishes: Iterable[Wish]) -> tuple[Wish, ...]:
    return tuple(dict.fromkeys(wishes))


class _Reader:
    def __init__(self) -> None:
        self.wishes: list[Wish] = []
        self.constraints: list[Wish] = []
        self.sources = Wanted()
        self._open: list[Path] = []
        self._lines = 0
        self._base = Path()

    def read_section(self, path: Path, lines: Iterable[str]) -> None:
        self._base = path.parent
        for line in lines:
            try:
                self._line(line, path, self.wishes)
            except Refusal as refusal:
                raise Refusal(f"{path}: {refusal.message}", refusal.hint) from None

    def read(self, path: Path, into: list[Wish]) -> None:
        if path.resolve() in self._open or len(self._open) > LIMIT_DEPTH:
            raise Refusal(f"{path} includes itself, or over {LIMIT_DEPTH} files in a chain", "Remove that -r or -c.")
        self._open.append(path.resolve())
        for number, line in _lines_of(path):
            self._lines += 1
            if self._lines > LIMIT_LINES:
                raise Refusal(
                    f"{path} is over the limit of {LIMIT_LINES} requirements", "Check that it is the right file."
                )
            try:
                self._line(line, path, into)
            except Refusal as refusal:
                raise Refusal(f"{path}{f':{number}' if number else ''}: {refusal.message}", refusal.hint) from None
        self._open.pop()

    def _line(self, line: str, path: Path, into: list[Wish]) -> None:
        found = _OPTION.fullmatch(line)
        if not found:
            text = re.split(r"\s+--[a-z]", line)[0]
            hashes, index = re.findall(r"--hash[= ]+(\w+:\w+)", line), line.partition(f" {BOUND_TO}=")[2]
            into.append(replace(parse_wish(text, base=self._base), hashes=tuple(hashes), index=index))
            return
        option, value = _LONG.get(found[1], found[1]), found[2].strip("'\"")
        if option == "--editable":
            into.append(parse_wish(value, editable=True, base=self._base))
        elif option in ("--requirement", "--constraint"):
            self.read(
                path.parent / os.path.expanduser(value.removeprefix("file:")),
                into if option == "--requirement" else self.constraints,
            )
        else:
            self.sources = _with_option(self.sources, option, value, path.parent)


def _with_option(sources: Wanted, option: str, value: str, folder: Path) -> Wanted:
    place = value if "://" in value else Path(os.path.abspath(folder / value)).as_uri()
    if option == "--index-url":
        return replace(sources, index=place)
    if option == "--extra-index-url":
        return replace(sources, extra_indexes=(*sources.extra_indexes, place))
    if option == "--find-links":
        return replace(sources, links=(*sources.links, place))
    if option in _FOR_UV:
        return replace(sources, options=(*sources.options, f"{option} {value}".strip()))
    if option not in _WITHOUT_EFFECT:
        raise Refusal(f"{option} is not an option of requirements files", "Remove that line.")
    return sources


def _lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """Each with its number, which is 0 in files that are not made of lines."""
    if path.suffix.lower() == ".toml":
        yield from ((0, line) for line in project_lines(path))
        return
    joined = ""
    for number, line in enumerate([*read_user_text(path, LIMIT_MB).split("\n"), ""], start=1):
        joined += re.sub(r"(^|\s)#.*", "", line).strip()
        if joined.endswith("\\"):
            joined = joined[:-1] + " "
        elif joined:
            yield number, re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), joined.strip())
            joined = ""
