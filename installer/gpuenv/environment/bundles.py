"""The bundles that an environment has."""

import json
from dataclasses import dataclass
from pathlib import Path

from gpuenv.model import archs
from gpuenv.model.prefix import Prefix
from gpuenv.records import decode

RECORD_FILE = "bundle.json"


@dataclass(frozen=True)
class InstalledBundle:
    asset: str
    sha256: str
    url: str
    targets: tuple[str, ...]
    programs: tuple[str, ...]
    """Paths below the bundle's `files` folder."""

    def covers(self, targets: tuple[str, ...]) -> bool:
        return not self.targets or set(map(archs.plain, targets)) <= set(self.targets)


def bundle_folder(prefix: Prefix, name: str) -> Path:
    return prefix.own / "bundles" / name


def read_bundles(prefix: Prefix) -> dict[str, InstalledBundle]:
    """A bundle whose record is unreadable counts as absent, so that adding it again repairs it."""
    found = {}
    for record in sorted(prefix.own.glob(f"bundles/*/{RECORD_FILE}")):
        try:
            found[record.parent.name] = decode(InstalledBundle, json.loads(record.read_bytes()))
        except ValueError:
            continue
    return found
