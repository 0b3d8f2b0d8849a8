"""Requirements files as repositories have them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuenv.environment.interpreters import python_within
from gpuenv.errors import Refusal
from gpuenv.inputs.formats import refuse_by_name, refuse_conda_list
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.project import Selection
from gpuenv.model.requested import Requested, RequirementSet
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.privacy import expanded
from gpuenv.textfiles import read_toml, read_user_text

LIMIT_MB, LIMIT_LINES, LIMIT_DEPTH = 16, 10_000, 20
_OPTION = re.compile(r"(-[rcefi]|--[a-z-]+)[\s=]*(.*)", re.DOTALL)
_LONG = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-f": "--find-links", "-i": "--index-url"}
_FOR_UV = ("--no-index", "--no-binary", "--only-binary", "--pre", "--require-hashes")
_WITHOUT_EFFECT = ("--prefer-binary", "--trusted-host", "--use-feature", "--no-cache-dir", "--no-build-isolation")


@dataclass(frozen=True)
class Purpose:
    """What decides which entries of a pyproject.toml or a pylock.toml count."""

    target: WheelTarget
    selection: Selection = field(default_factory=Selection)


def read_wanted(
    names: Iterable[str],
    editables: Iterable[str],
    files: Iterable[str],
    purpose: Purpose,
    section: tuple[Path, Iterable[str]] | None = None,
) -> RequirementSet:
    """From the command line. Each file is read once, so that a pipe will do.

    `section` is a file and the requirement lines inside it, whose paths count from that file's folder.
    """
    reader = _Reader(purpose)
    reader.requirements += (parse_requirement(name) for name in names)
    reader.requirements += (parse_requirement(path, editable=True) for path in editables)
    for file in files:
        reader.read(Path("/dev/stdin" if file == "-" else file), reader.requirements)
    if section:
        reader.read_section(*section)
    read = _once(reader.requirements), _once(reader.constraints)
    return replace(reader.sources, requirements=read[0], constraints=read[1], files=tuple(reader.files))


def python_of_lock(path: Path) -> str | None:
    """One that this pylock.toml allows. None if the Python at hand will do, or the file is of another kind."""
    data = read_toml(path, limit_mb=64)
    try:
        return python_within(data.get("requires-python", "")) if "lock-version" in data else None
    except (ValueError, TypeError):
        return None  # Reading the lock says what is wrong with it.


def _once(requirements: Iterable[Requested]) -> tuple[Requested, ...]:
    return tuple(dict.fromkeys(requirements))


class _Reader:
    def __init__(self, purpose: Purpose) -> None:
        self.requirements: list[Requested] = []
        self.constraints: list[Requested] = []
        self.sources = RequirementSet()
        self.files: list[str] = []
        """The regular files among those that were read. What a pipe gave is not replaced by what it gives next."""
        self._purpose = purpose
        self._open: list[Path] = []
        self._lines = 0
        self._base = Path()

    def read_section(self, path: Path, lines: Iterable[str]) -> None:
        self._base = path.parent
        self.files.append(os.path.abspath(path))
        for line in lines:
            self._read_line(line, path, 0, self.requirements)

    def read(self, path: Path, into: list[Requested]) -> None:
        refuse_by_name(path)
        if path.is_file() and not path.is_relative_to("/dev"):
            self.files.append(os.path.abspath(path))
        if path.suffix.lower() == ".toml":
            self._read_toml(Path(os.path.abspath(path)), into)
            return
        if path.resolve() in map(Path.resolve, self._open) or len(self._open) > LIMIT_DEPTH:
            raise Refusal(f"{path} includes itself, or over {LIMIT_DEPTH} files in a chain", "Remove that -r or -c.")
        self._open.append(Path(os.path.abspath(path)))
        for number, line in _lines_of(path):
            self._lines += 1
            if self._lines > LIMIT_LINES:
                raise Refusal(
                    f"{path} is over the limit of {LIMIT_LINES} requirements", "Check that it is the right file."
                )
            self._read_line(line, path, number, into)
        self._open.pop()

    def _read_toml(self, path: Path, into: list[Requested]) -> None:
        # Their libraries are slow to import.
        from gpuenv.inputs.projects import read_project_file
        from gpuenv.inputs.pylock import locked_requirements, parse_lock

        data, selection = read_toml(path, limit_mb=64), self._purpose.selection
        if "lock-version" in data:
            into += locked_requirements(parse_lock(data, path), path, self._purpose.target, selection)
            return
        wanted = read_project_file(path, selection)
        if wanted.project_file and self.sources.project_file:
            raise Refusal(f"{path} and {self.sources.project_file} each describe a project", "Name one, or use -e.")
        into += wanted.requirements
        self.constraints += wanted.constraints
        self.sources = replace(
            self.sources.then(wanted),
            index=wanted.index or self.sources.index,
            options=self.sources.options,
            project_file=wanted.project_file or self.sources.project_file,
        )

    def _read_line(self, line: str, path: Path, number: int, into: list[Requested]) -> None:
        try:
            requested = self._interpret(_with_values(line), path, into)
        except Refusal as refusal:
            raise Refusal(f"{path}{f':{number}' if number else ''}: {refusal.message}", refusal.hint) from None
        if requested:
            outermost = str(self._open[0]) if len(self._open) > 1 else ""
            into.append(replace(requested, origin=os.path.abspath(path), line=number, included_by=outermost))

    def _interpret(self, line: str, path: Path, into: list[Requested]) -> Requested | None:
        found = _OPTION.fullmatch(line)
        if not found:
            text, hashes = re.split(r"\s+--[a-z]", line)[0], re.findall(r"--hash[= ]+(\w+:\w+)", line)
            return replace(parse_requirement(text, base=self._base), hashes=tuple(hashes))
        option, value = _LONG.get(found[1], found[1]), found[2].strip("'\"")
        if option == "--editable":
            return parse_requirement(value, editable=True, base=self._base)
        if option in ("--requirement", "--constraint"):
            included = path.parent / os.path.expanduser(value.removeprefix("file:"))
            self.read(included, into if option == "--requirement" else self.constraints)
        else:
            self.sources = _with_option(self.sources, option, value, path.parent)
        return None


def _with_values(line: str) -> str:
    """Each `${VARIABLE}` gets its value, but for those in a server's address, where it may be a secret."""
    words = re.split(r"(\s+)", line)
    return "".join(word if re.search(r"(?<!file)://", expanded(word)) else expanded(word) for word in words)


def _with_option(sources: RequirementSet, option: str, value: str, folder: Path) -> RequirementSet:
    place = (
        value if "://" in expanded(value) or value.startswith("${") else Path(os.path.abspath(folder / value)).as_uri()
    )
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
    """Each with its number, and with continued lines joined."""
    text, joined = read_user_text(path, LIMIT_MB), ""
    refuse_conda_list(path, text)
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        joined += re.sub(r"(^|\s)#.*", "", line).strip()
        if joined.endswith("\\"):
            joined = joined[:-1] + " "
        elif joined:
            yield number, joined.strip()
            joined = ""
