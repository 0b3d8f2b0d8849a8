"""Read what failed from a Python traceback, a crash report, or the last lines of any program."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_TAIL = 200_000
_WIDTH = 400
_LINES = 6
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PREFIX = re.compile(r"(?m)^(?:(?:\[rank\d+\]:|\([\w ]+ pid=\d+\)|ERROR [\d-]+ [\d:]+ \[[\w./:]+\]) ?)+")
_START = re.compile(r"Traceback \(most recent call last\):?\s*$|Fatal Python error: |Windows fatal exception: ")
_CRASH = re.compile("Fatal Python error: |Windows fatal exception: ")
_CHAINED = ("The above exception was the direct cause", "During handling of the above exception")
_FRAME = re.compile(r'\s*File "([^"]+)", line \d+,? in (\S+)|\s*File (\S+):\d+(?:, in (\S+))?')
_WARNING = re.compile(r"(?m)^\S.*?:\d+: \w*Warning: .*(?:\n  .*)?")
_COMPLAINT = re.compile(r"(?i)error|fatal|cannot|could not|fail|undefined|no such")
# A launcher's own traceback, which follows that of the worker that failed.
_LAUNCHERS = re.compile(r"ChildFailedError|ProcessExitedException|See root cause above|BrokenProcessPool")
_MISSING = (
    # Windows translates its reasons, and never says which DLL it missed.
    ("dll", r"""(?:Error loading|trying to load|Could not find module) ["'](?P<name>[^"\n]+?\.(?:dll|pyd))["']"""),
    ("dll", r"DLL load failed while importing (?P<name>\w+)"),
    ("library", r"(?P<name>[\w+.-]{1,80}\.so[.\d]*): cannot open shared object file"),
    ("symbol", r"(?P<place>/[^\s:]+): undefined symbol: (?P<name>\w+)"),
    ("symbol", r"(?P<place>/[^\s:]+): version [`'](?P<name>[\w.]+)' not found"),
    ("name", r"cannot import name '(?P<name>\w+)' from (?:partially initialized module )?'(?P<place>[\w.]+)'"),
    ("name", r"module '?(?P<place>[\w.]+)'? has no attribute '?(?P<name>\w+)"),
    ("module", r"No module named '(?P<name>[\w.]+)'"),
)


class Frame(NamedTuple):
    file: str
    function: str
    source: str = ""


class Missing(NamedTuple):
    kind: str
    """library, symbol, name or module; or dll, for a file or module that Windows could not load."""
    name: str
    place: str = ""
    """The library that needs the symbol, or the module that lacks the name."""


class Trace(NamedTuple):
    frames: tuple[Frame, ...] = ()
    """From the outermost call to where the first cause was raised."""
    errors: tuple[str, ...] = ()
    """The exceptions' own lines, causes first."""
    missing: Missing | None = None
    before: tuple[str, ...] = ()
    """What libraries and tools complained of just before."""

    @property
    def last_lines(self) -> tuple[str, ...]:
        """The few lines that tell most."""
        lines = list(dict.fromkeys((*self.before, *self.errors)))
        naming = [line for line in lines if self.missing and self.missing.name in line]
        kept = {*lines[:2], *naming[:1], *lines[2 - _LINES :]}
        return tuple(line for line in lines if line in kept)


class _Block(NamedTuple):
    frames: list[Frame]
    errors: list[str]
    is_crash: bool


def without_warnings(text: str) -> str:
    """The end of the text, without colours, launchers' prefixes and Python's warnings."""
    return _WARNING.sub("", _PREFIX.sub("", _COLOUR.sub("", text[-_TAIL:].replace("\r\n", "\n"))))


def read_trace(text: str, output: str = "") -> Trace:
    """The last failure in `text`. `output` is what the program printed before it, where that is known apart."""
    lines = [line[:_WIDTH].rstrip() for line in without_warnings(text).splitlines() if line.strip()]
    start, blocks = _failure_in(lines)
    errors = [line for block in blocks for line in block.errors]
    missing = missing_in("\n".join(errors))
    earlier = [*without_warnings(output).splitlines(), *lines[:start]][-40:]
    before = [line[:_WIDTH].strip() for line in earlier if _COMPLAINT.search(line) and not line.startswith(" ")]
    return Trace(tuple(_frames_of(blocks, missing)), tuple(errors), missing, () if missing else tuple(before[-3:]))


def missing_in(message: str) -> Missing | None:
    """A library comes first, since a package that tries several places ends on the least telling error."""
    for kind, pattern in _MISSING:
        if found := [*re.finditer(pattern, message)]:
            return Missing(kind, found[-1]["name"], found[-1].groupdict().get("place", ""))
    return None


def _failure_in(lines: list[str]) -> tuple[int, list[_Block]]:
    """Where the last chain of exceptions starts, and its parts. Text with no traceback is one part."""
    starts = [n for n, line in enumerate(lines) if _START.search(line)]
    if not starts:
        block = _block(lines)
        return 0, [block._replace(errors=block.errors[-_LINES:])]
    first, end = _last_chain(lines, starts)
    bounds = [*(n for n in starts if first <= n < end), end]
    return first, [_block(lines[low:high]) for low, high in itertools.pairwise(bounds)]


def _last_chain(lines: list[str], starts: list[int]) -> tuple[int, int]:
    chains, end = [starts[0], *(n for n in starts[1:] if not lines[n - 1].startswith(_CHAINED))], len(lines)
    while chains[1:] and _LAUNCHERS.search("\n".join(lines[chains[-1] : end])):
        end = chains.pop()
    return chains[-1], end


def _block(lines: list[str]) -> _Block:
    block = _Block([], [], bool(lines and _CRASH.search(lines[0])))
    in_frame = False
    for line in lines:
        if found := _FRAME.match(line):
            block.frames.append(Frame((found[1] or found[3]).replace("\\", "/"), found[2] or found[4] or "<module>"))
        elif in_frame and line.startswith((" ", "--")):
            _note_source(block.frames, line)
            continue
        elif _is_message(line, block):
            block.errors.append(line.strip())
        in_frame = bool(found)
    return block


def _note_source(frames: list[Frame], line: str) -> None:
    """IPython shows several lines, and marks the one that ran with an arrow."""
    if arrow := re.match(r"-+> *\d+ (.*)", line):
        frames[-1] = frames[-1]._replace(source=arrow[1].strip())
    elif not frames[-1].source:
        frames[-1] = frames[-1]._replace(source=line.strip())


def _is_message(line: str, block: _Block) -> bool:
    if block.is_crash:
        return bool(_CRASH.search(line))
    return not _START.search(line) and not line.startswith(_CHAINED)


def _frames_of(blocks: list[_Block], missing: Missing | None) -> Iterator[Frame]:
    """An exception's frames lead on to its cause's, as far as the one that names what is missing."""
    for number in reversed(range(len(blocks))):
        block = blocks[number]
        yield from reversed(block.frames) if block.is_crash else block.frames
        earlier = (line for cause in blocks[:number] for line in cause.errors)
        if missing and not any(missing.name in line for line in earlier):
            return
