"""Where the framework's and the vendors' libraries lie."""

from pathlib import Path

from gpuenv.facts.extensions import wheel_library_folders
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK


def library_folders(inspection: Inspection) -> list[Path]:
    """The framework's, and those of the vendors' wheels."""
    site = inspection.site
    return [site / FRAMEWORK.library_folder, *wheel_library_folders(site, inspection.recipes)] if site else []


def entry_points(inspection: Inspection) -> list[Path]:
    """The framework's libraries through which the rest is loaded."""
    site = inspection.site
    return [file for pattern in FRAMEWORK.entry_points for file in site.glob(pattern)] if site else []
