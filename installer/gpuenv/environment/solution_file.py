"""Read the solution that an environment keeps."""

import json
from dataclasses import replace

from gpuenv.environment.distributions import read_distributions
from gpuenv.errors import GpuenvError
from gpuenv.model.prefix import Prefix
from gpuenv.model.solved import SOLUTION_FILE, StoredSolution
from gpuenv.records import SCHEMA, decode


def read_solution(prefix: Prefix) -> StoredSolution:
    """As far as it still holds: a package that has since been replaced or removed is left out."""
    stored, installed = _read(prefix), read_distributions(prefix.site)
    packages = {
        name: package
        for name, package in stored.packages.items()
        if name in installed and installed[name].version == package.version
    }
    roots = tuple(root for root in stored.roots if root.name in installed)
    return replace(
        stored, packages=packages, roots=roots, relaxed=tuple(r for r in stored.relaxed if r.name in packages)
    )


def _read(prefix: Prefix) -> StoredSolution:
    path = prefix.own / SOLUTION_FILE
    try:
        data = json.loads(path.read_bytes())
        if data["schema"] != SCHEMA:
            raise GpuenvError(
                f"{path} has schema {data['schema']}, and this gpuenv reads schema {SCHEMA}",
                "Upgrade gpuenv. The file was left as it is.",
            )
        return decode(StoredSolution, data)
    except (FileNotFoundError, NotADirectoryError):
        return StoredSolution()
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise GpuenvError(
            f"{path} is damaged: {error}", "Delete it. Only the reasons that `gpuenv why` gives are lost."
        ) from None
