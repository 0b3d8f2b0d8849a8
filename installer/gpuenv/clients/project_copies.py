"""What uv reads of a project's folders, for a system on which gpuenv cannot link to them."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

_DESCRIPTIONS = {"pyproject.toml", "setup.py"}
_PACKAGES = (".py", ".whl", ".tar.gz")
_LARGEST = 1 << 20
_PATH_SOURCE = re.compile(r"""\bpath *= *["']([^"'\n]+)""")


def files_that_uv_reads(root: Path, texts: Mapping[Path, str]) -> Iterator[Path]:
    """Those below the workspace's root, and at the relative paths that its files name."""
    named = {Path(os.path.normpath(file.parent / path)) for file, text in texts.items() for path in _relative(text)}
    yield from filter(Path.is_file, named)
    for folder in {root, *(path for path in named if not path.is_relative_to(root))}:
        yield from _sources_below(folder)


def _relative(text: str) -> list[str]:
    return [path for path in _PATH_SOURCE.findall(text) if not os.path.isabs(path)]


def _sources_below(folder: Path) -> Iterator[Path]:
    """A build may read any small file beside its description. Data sets and environments stay behind."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and not Path(parent, name, "pyvenv.cfg").exists()]
        is_project = not _DESCRIPTIONS.isdisjoint(names)
        for file in (Path(parent, name) for name in names):
            if file.name.endswith(_PACKAGES) or (is_project and file.stat().st_size < _LARGEST):
                yield file
