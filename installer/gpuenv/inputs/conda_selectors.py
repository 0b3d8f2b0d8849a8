"""The platform selectors of an environment.yml: `# [osx]` at the end of a line, and `sel(win):` as a key."""

import ast
import re

_COMMENT = re.compile(r"\s*[^#\s].*\s#\s*\[([^\[\]]+)\]\s*")
_SYSTEMS = ("linux", "osx", "win")
_MACHINES = {"x86_64": ("x86_64", "x86"), "aarch64": ("aarch64",), "arm64": ("arm64",), "ppc64le": ("ppc64le",)}
_KNOWN = {
    *_SYSTEMS,
    *(f"{system}{bits}" for system in _SYSTEMS for bits in (32, 64)),
    *(name for names in _MACHINES.values() for name in names),
    "unix",
    "s390x",
}


def selected_lines(text: str) -> str:
    """The text with each line for another platform blanked, and with it the lines that it heads."""
    lines: list[str] = []
    left_out_at: int | None = None
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip())
        if left_out_at is None or (line.strip() and depth <= left_out_at):
            comment = _COMMENT.fullmatch(line)
            left_out_at = depth if comment and holds(comment[1]) is False else None
        lines.append(line if left_out_at is None else "")
    return "\n".join(lines)


def holds(selector: str) -> bool | None:
    """Whether a selector such as `linux and not aarch64` means this platform. None for any other text."""
    try:
        return _evaluate(ast.parse(selector.strip(), mode="eval").body, _names_of_this_platform())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _evaluate(node: ast.expr, here: set[str]) -> bool:
    match node:
        case ast.Name(id=name) if name in _KNOWN:
            return name in here
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not _evaluate(operand, here)
        case ast.BoolOp(op=operator, values=values):
            results = [_evaluate(value, here) for value in values]
            return all(results) if isinstance(operator, ast.And) else any(results)
    raise ValueError("not a selector")


def _names_of_this_platform() -> set[str]:
    from rattler import Subdir  # It is slow to import, and every install comes through this module.

    platform = Subdir.current()
    system, _, bits = str(platform).partition("-")
    return {system, system + bits, *_MACHINES.get(str(platform.arch), ()), *(["unix"] if platform.is_unix else [])}
