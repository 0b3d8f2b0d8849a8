"""Text for people: wrapped at words and coloured on a terminal, and left as it is for programs."""

import os
import re
import shutil
import sys
from typing import TextIO

from gpuenv.platform import PLATFORM

_COLOURS = {"error": "1;31", "failed": "1;31", "warning": "1;33", "skipped": "33", "info": "1;36", "passed": "32"}
_KEYWORD = re.compile(r"^(?:error|warning|info)(?=:)|(?<= )(?:passed|failed|skipped)(?=  )")
_INDENT = re.compile(r"  \S+ +(?:passed|failed|skipped) +| *(?:- )?|")
_NO_BREAK = "\ue000"


def show(text: str = "", stream: TextIO | None = None, indent: int | None = None) -> None:
    """Like print. `indent` is that of a long line's later parts, where the line's own start does not tell."""
    stream = stream or sys.stdout
    if PLATFORM.is_terminal(stream):
        width = shutil.get_terminal_size().columns if stream is sys.stdout else _columns_of(stream)
        text = "\n".join(_wrapped(line, width, indent) for line in text.split("\n"))
    if _takes_colour(stream):
        text = "\n".join(
            _KEYWORD.sub(lambda word: f"\x1b[{_COLOURS[word[0]]}m{word[0]}\x1b[0m", line, count=1)
            for line in text.split("\n")
        )
    print(text, file=stream, flush=True)


def _columns_of(stream: TextIO) -> int:
    return os.get_terminal_size(stream.fileno()).columns or shutil.get_terminal_size().columns


def _takes_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return PLATFORM.is_terminal(stream) and PLATFORM.shows_colour(stream)


def _wrapped(line: str, width: int, indent: int | None) -> str:
    """A command stays on one line, so that it can be copied."""
    if len(line) <= width:
        return line
    import textwrap

    whole = re.sub(
        r"`[^`]*`|(?<=: )(?:source|conda activate) .*", lambda command: command[0].replace(" ", _NO_BREAK), line
    )
    lead = _INDENT.match(line)
    indent = indent or (lead.end() if lead and lead[0].strip() else len(line) - len(line.lstrip()) + 2)
    lines = textwrap.wrap(whole, width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines).replace(_NO_BREAK, " ")
