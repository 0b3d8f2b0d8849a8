"""What conda owns in an environment, from its conda-meta folder."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    record: Path

    @cached_property
    def data(self) -> dict[str, Any]:
        try:
            data = json.loads(self.record.read_bytes())
        except (OSError, ValueError):
            return {}
        return data if isinstance(data, dict) else {}

    @property
    def files(self) -> list[str]:
        return list(self.data.get("files") or ())

    @property
    def spec(self) -> str:
        """What names exactly this build."""
        return "=".join(self.record.stem.rsplit("-", 2))

    @property
    def from_conda_forge(self) -> bool:
        return "conda-forge" in str(self.data.get("channel"))

    @property
    def depends(self) -> list[str]:
        return [spec.split()[0] for spec in self.data.get("depends") or ()]


def read_conda_packages(prefix: Path) -> dict[str, CondaPackage]:
    packages = {}
    for record in sorted(prefix.glob("conda-meta/*-*-*.json")):
        name, version, _build = record.stem.rsplit("-", 2)
        packages[name] = CondaPackage(name, version, record)
    return packages


def owner_of(path: Path, prefix: Path, packages: dict[str, CondaPackage]) -> CondaPackage | None:
    """The package that installed `path`, or anything below it."""
    relative = str(path.relative_to(prefix))
    below = relative + "/"
    owners = (p for p in packages.values() if any(file == relative or file.startswith(below) for file in p.files))
    return next(owners, None)
