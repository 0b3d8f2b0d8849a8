"""Child process: solve and install conda packages with py-rattler. Its one argument is a JSON job.

It is a process of its own so that Ctrl-C stops the native threads before anything is rolled back.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler


class Reporter(rattler.InstallerReporter):
    def __init__(self) -> None:
        self.names: dict[int, str] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self.names[operation] = package_name
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        os.write(2, f"transfer {self.names.get(download_idx)} {progress} {total or 0}\n".encode())


async def main(job: dict[str, Any]) -> None:
    present = [rattler.PrefixRecord.from_path(path) for path in sorted(Path(job["prefix"]).glob("conda-meta/*.json"))]
    records: list[rattler.RepoDataRecord] = [r for r in present if r.name.normalized not in job["remove"]]
    if job["specs"]:
        virtual = [
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in job["virtual"].items()
        ]
        specs = [*job["specs"], *(record.name.normalized for record in records)]
        channels = os.environ["GPUENV_CONDA_CHANNEL"].split("\n")
        records = await rattler.solve(channels, specs, locked_packages=records, virtual_packages=virtual)
    await rattler.install(
        records,
        job["prefix"],
        installed_packages=present,
        execute_link_scripts=False,
        show_progress=False,
        reporter=Reporter(),  # type: ignore[abstract]  # Its other events are optional.
        alternative_target_prefix=job["final_prefix"],
    )


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(main(json.loads(sys.argv[1])))
    except Exception as error:
        print(error, flush=True)
        status = 1
    os._exit(status)  # The native runtime can crash while Python shuts down.
