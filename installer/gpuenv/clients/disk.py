"""Check for free space before gigabytes are downloaded."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuenv.errors import GpuenvError

OFF_SWITCH = "GPUENV_NO_SPACE_CHECK"
_CACHED_MB = 20


def check_space(prefix: Path, cache: Path, size_mb: int, cached: bool, environ: Mapping[str, str]) -> None:
    """Packages are unpacked into `cache`, then linked from there, or copied if the disks differ."""
    if environ.get(OFF_SWITCH):
        return
    disks = [next(folder for folder in (path, *path.parents) if folder.exists()) for path in (prefix, cache)]
    if disks[0].stat().st_dev == disks[1].stat().st_dev:
        needs = [(disks[0], prefix, min(size_mb, _CACHED_MB) if cached else size_mb)]
    else:
        needs = [(disks[0], prefix, size_mb), (disks[1], cache, 0 if cached else size_mb)]
    for disk, place, need in needs:
        if (free := shutil.disk_usage(disk).free >> 20) < need:
            raise GpuenvError(
                f"not enough disk space for {place}: about {need} MB are needed and {free} MB are free",
                "The environment is as it was. Free some space, or choose other disks with --env and UV_CACHE_DIR. "
                f"{OFF_SWITCH}=1 skips this estimate.",
            )
