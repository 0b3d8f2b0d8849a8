"""Put staged wheels in the place of the installed ones. What conda owns leaves through conda."""

from collections.abc import Mapping

from gpuenv.apply.conda import Conda
from gpuenv.apply.wheels import Staged, remove_distributions
from gpuenv.environment.conda_records import CondaPackage, owner_of, read_conda_packages
from gpuenv.journal.transaction import Transaction
from gpuenv.model.prefix import Prefix
from gpuenv.progress import Progress
from gpuenv.wording import counted


def swap_wheels(changes: Transaction, prefix: Prefix, wheels: Staged, conda: Conda, progress: Progress) -> list[str]:
    """Returns warnings."""
    if not wheels.incoming and not wheels.outgoing:
        return []
    packages = read_conda_packages(prefix.path)
    owners = {dist.name: owner for dist in wheels.outgoing if (owner := owner_of(dist.info, prefix.path, packages))}
    warnings = _remove_through_conda(conda, list(owners.values()), packages) if owners else []
    removing = f", removing {len(wheels.outgoing)}" if wheels.outgoing else ""
    progress.step(f"Installing {counted(len(wheels.incoming), 'package')}{removing}")
    remove_distributions(changes, prefix, [dist for dist in wheels.outgoing if dist.name not in owners])
    changes.merge(wheels.folder, prefix.path)
    return [*warnings, *(f"{text}, which is no longer met" for text in wheels.newly_unmet)]


def _remove_through_conda(conda: Conda, owners: list[CondaPackage], packages: Mapping[str, CondaPackage]) -> list[str]:
    # conda splits some packages into `pyX` and `libX`, and the libraries would shadow the wheel's.
    halves = {name for owner in owners for name in owner.depends if name == f"lib{owner.name.removeprefix('py')}"}
    leaving = {owner.name for owner in owners} | (halves & packages.keys())
    users = sorted(p.name for p in packages.values() if p.name not in leaving and leaving & set(p.depends))
    conda.change_environment(remove=sorted(leaving))
    if not users:
        return []
    return [
        f"conda's {', '.join(users)} depended on {', '.join(sorted(leaving))}, which wheels now replace; "
        "a later `conda install` may put conda's back over them"
    ]
