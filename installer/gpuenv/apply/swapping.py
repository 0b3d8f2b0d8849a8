"""Put staged wheels in the place of the installed ones. What conda owns leaves through conda."""

from collections.abc import Container, Mapping

from gpuenv.apply.wheels import Staged, remove_distributions
from gpuenv.clients.conda import Conda
from gpuenv.environment.brought import BROUGHT_FILE, brought_record, read_brought
from gpuenv.environment.conda_records import CondaPackage, owner_of, read_conda_packages
from gpuenv.environment.distributions import Distribution, all_records, normalise, read_distributions
from gpuenv.environment.emptied import emptied_files
from gpuenv.errors import GpuenvError
from gpuenv.journal.obstacles import refuse_if_too_long
from gpuenv.journal.stamps import files_below
from gpuenv.journal.transaction import Transaction
from gpuenv.model.prefix import Prefix
from gpuenv.progress import Progress
from gpuenv.wording import counted, some_of


def swap_wheels(changes: Transaction, prefix: Prefix, wheels: Staged, conda: Conda, progress: Progress) -> list[str]:
    """Returns warnings."""
    if not wheels.incoming and not wheels.outgoing:
        return []
    _refuse_if_overtaken(prefix, wheels)
    _refuse_if_another_package(wheels)
    refuse_if_too_long(prefix.path, (file.removeprefix("./") for file in files_below(wheels.folder, ["."])))
    # What the user installed stays theirs, also at the version that gpuenv moves it to.
    brought = read_brought(prefix) | (wheels.incoming.keys() - wheels.seen.keys())
    warnings = _remove_outgoing(changes, prefix, wheels, conda, progress)
    _remove_develop_links(changes, prefix, wheels.incoming)
    changes.merge(wheels.folder, prefix.path)
    changes.write(prefix.own / BROUGHT_FILE, brought_record(prefix, brought))
    return [*warnings, *(f"{text}, which is no longer met" for text in wheels.newly_unmet)]


def _remove_outgoing(
    changes: Transaction, prefix: Prefix, wheels: Staged, conda: Conda, progress: Progress
) -> list[str]:
    packages = read_conda_packages(prefix.path)
    owners = {dist.name: owner for dist in wheels.outgoing if (owner := owner_of(dist.info, prefix.path, packages))}
    warnings = _remove_through_conda(conda, list(owners.values()), packages) if owners else []
    removing = f", removing {len(wheels.outgoing)}" if wheels.outgoing else ""
    progress.step(f"Installing {counted(len(wheels.incoming), 'package')}{removing}")
    leaving = {dist.name for dist in wheels.outgoing} - owners.keys()
    remove_distributions(changes, prefix, [dist for dist in all_records(prefix.site) if dist.name in leaving])
    return warnings


def _refuse_if_overtaken(prefix: Prefix, wheels: Staged) -> None:
    now, names = read_distributions(prefix.site), {*wheels.incoming, *(dist.name for dist in wheels.outgoing)}
    if moved := sorted(name for name in names if now.get(name) != wheels.seen.get(name)):
        raise GpuenvError(
            f"another program changed {some_of(moved)} while gpuenv was downloading",
            "gpuenv changed nothing. Run the command again once that program has finished.",
        )


def _refuse_if_another_package(wheels: Staged) -> None:
    """A damaged package may be from an index that gpuenv does not know, and a stranger's may have its name."""
    for name in emptied_files(wheels.seen.values(), wheels.incoming):
        old, new = wheels.seen[name], wheels.incoming[name]
        digests = {_metadata_digest(old), _metadata_digest(new)} - {""}
        if old.version == new.version and len(digests) > 1:
            raise GpuenvError(
                f"the index serves another {name} {new.version} than the one that is installed",
                "Nothing was changed. Install it again from where it came, or uninstall it first.",
            )


def _metadata_digest(dist: Distribution) -> str:
    start = f"{dist.info.name}/METADATA,"
    return next((line.removeprefix(start).strip(",") for line in dist.record if line.startswith(start)), "")


def _remove_develop_links(changes: Transaction, prefix: Prefix, incoming: Container[str]) -> None:
    """What `setup.py develop` left for a package that is now installed anew. Its source folder stays."""
    assert prefix.site
    listing = prefix.site / "easy-install.pth"
    for link in (link for link in prefix.site.glob("*.egg-link") if normalise(link.stem) in incoming):
        folder = link.read_text(errors="surrogateescape").partition("\n")[0]
        if listing.exists():
            lines = listing.read_text(errors="surrogateescape").splitlines()
            changes.write(listing, "".join(f"{line}\n" for line in lines if line != folder))
        changes.remove([link])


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
