"""The other packages that a module cannot be imported without, read from its source. Nothing is run."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

_MOST_FILES = 400


def first_imports(site: Path, modules: Iterable[str]) -> set[str]:
    """The top-level names that these modules, and those of their own that they import, import in any case."""
    pending, seen, others = list(modules), set[str](), set[str]()
    while pending and len(seen) < _MOST_FILES:
        if (module := pending.pop()) in seen:
            continue
        seen.add(module)
        if file := _source_of(site, module):
            pending += (name for imported in _imported_by(file, module) for name in _with_parents(imported))
        elif "." not in module and not (site / module).exists():
            others.add(module)
    return others


def _source_of(site: Path, module: str) -> Path | None:
    place = site.joinpath(*module.split("."))
    return next((file for file in (place / "__init__.py", place.with_suffix(".py")) if file.is_file()), None)


def _imported_by(file: Path, module: str) -> Iterator[str]:
    """An import under `try`, `if` or `def` may be optional, and is left out."""
    try:
        statements = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError, RecursionError):
        return
    package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            start = package[: len(package) + 1 - statement.level] if statement.level else []
            base = [*start, *filter(None, [statement.module])]
            yield from (".".join([*base, alias.name]) for alias in statement.names)


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
