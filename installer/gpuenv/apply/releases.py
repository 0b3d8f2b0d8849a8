"""A bundle's release: its manifest, and the checksums that cover the manifest and every archive."""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuenv.catalog.entries import Bundle
from gpuenv.clients.downloads import Downloader
from gpuenv.errors import GpuenvError
from gpuenv.plan.bundles import Artifact
from gpuenv.privacy import without_credentials
from gpuenv.records import decode
from gpuenv.textfiles import decode_text

LIMIT_MB = 4


@dataclass(frozen=True)
class Release:
    url: str
    artifacts: tuple[Artifact, ...]
    checksums: dict[str, str]

    def address(self, asset: str) -> str:
        return f"{self.url}/{quote(asset, safe='')}"

    def checksum(self, asset: str) -> str:
        if not re.fullmatch("[0-9a-f]{64}", self.checksums.get(asset, "")):
            raise _malformed(self.url, f"it has no SHA-256 checksum for {asset}")
        return self.checksums[asset]


def read_release(bundle: Bundle, url: str | None, downloader: Downloader) -> Release:
    base = (url or bundle.url).rstrip("/")
    with tempfile.TemporaryDirectory() as folder:
        sums_file, manifest_file = Path(folder, bundle.checksums), Path(folder, bundle.manifest)
        try:
            downloader.fetch(f"{base}/{bundle.checksums}", sums_file, LIMIT_MB)
            sums = _json(sums_file)
            checksums = {name: str(entry["sha256"]).lower() for name, entry in sums["artifacts"].items()}
            if bundle.manifest in checksums:
                downloader.checked(f"{base}/{bundle.manifest}", manifest_file, checksums[bundle.manifest], LIMIT_MB)
            else:
                downloader.fetch(f"{base}/{bundle.manifest}", manifest_file, LIMIT_MB)
            manifest = _json(manifest_file)
            artifacts = _linux_artifacts(manifest)
            if not url and sums.get("release_tag") != bundle.release:
                raise ValueError(f"its checksums are those of release {sums.get('release_tag')}")
            return Release(base, artifacts, checksums)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise _malformed(base, f"{error} is missing" if isinstance(error, KeyError) else str(error)) from None


def _linux_artifacts(manifest: Any) -> tuple[Artifact, ...]:
    """Entries for other systems are none of gpuenv's business, whatever their shape."""
    if manifest["schema_version"] != 1:
        raise ValueError(f"its manifest has schema {manifest['schema_version']}, and gpuenv reads 1")
    linux = [entry for entry in manifest["artifacts"] if str(entry.get("install_kind")).startswith("linux-")]
    for entry in linux:
        entry["supported_sms"] = list(map(str, entry.get("supported_sms") or ()))
    return decode(tuple[Artifact, ...], linux, "artifacts")


def _json(path: Path) -> Any:
    try:
        return json.loads(decode_text(path.read_bytes()))
    except ValueError:
        raise ValueError(f"{path.name} is not JSON") from None


def _malformed(url: str, problem: str) -> GpuenvError:
    return GpuenvError(
        f"the release at {without_credentials(url)} cannot be used: {problem}",
        "Nothing was installed. --bundle-url names the folder that holds the manifest, the checksums and the archives.",
    )
