"""Bundles and packs, which reach an environment without a resolver."""

from dataclasses import dataclass
from pathlib import Path

from gpuenv.model import archs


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


@dataclass(frozen=True)
class PackSource:
    """Everything comes from this folder, with no network. The fields are those of the pack's manifest."""

    folder: Path
    links: dict[str, str]
    bundles: dict[str, InstalledBundle]
