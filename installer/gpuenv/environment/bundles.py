"""The bundles that an environment has."""

import json
from pathlib import Path

from gpuenv.model.packs import InstalledBundle
from gpuenv.model.prefix import Prefix
from gpuenv.records import decode

RECORD_FILE = "bundle.json"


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
