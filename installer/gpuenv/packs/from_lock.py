"""The plan that reproduces the environment in one of gpuenv's locks. Nothing is solved."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuenv.environment.distributions import Distribution, location_of
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.pylock import locked_requirements, parse_lock
from gpuenv.model.lock import Lock, Locked
from gpuenv.model.notes import Decision, Notebook
from gpuenv.model.project import Selection
from gpuenv.model.requested import Requested
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.packs.lock_table import LockTable
from gpuenv.packs.reproducing import Original, misfits_here, reproduction
from gpuenv.plan.model import Plan
from gpuenv.privacy import admitted, without_credentials
from gpuenv.rules.indexes import is_vendors
from gpuenv.rules.ranges import within
from gpuenv.solve.solution import Packages, Workload
from gpuenv.solve.variants import GpuRequirement, VariantChoice
from gpuenv.urls import file_name

_MOST_TYPED = 8


def plan_from_lock(situation: Situation, data: Mapping[str, Any], table: LockTable, path: Path) -> Plan:
    original = Original(table.state, table.python, table.machine, glibc="")
    if problems := misfits_here(situation, original):
        raise _refusal(path, problems, table)
    notes = Notebook()
    notes.reasons.append(f"the lock {path}: {original.in_words()}")
    plan = reproduction(situation, original, notes)
    pins = _pins(situation, data, table, path, plan)
    installed = situation.environment.distributions
    packages = {pin.name: _locked(pin, installed.get(pin.name), situation, table) for pin in pins}
    decisions = tuple(Decision(name, f"it is locked in {path}") for name in packages)
    return replace(
        plan,
        packages=Packages(replace=tuple(n for n, package in packages.items() if n in installed and not package.stays)),
        notes=plan.notes._replace(decisions=decisions),
        workload=Workload((*table.roots, *pins), tuple(_compiled(packages, situation, table))),
        lock=Lock(packages),
        exact_conda={("" if name == "environment" else name): specs for name, specs in table.conda.items()},
    )


def _pins(situation: Situation, data: Mapping[str, Any], table: LockTable, path: Path, plan: Plan) -> list[Requested]:
    host = situation.host
    target = WheelTarget(plan.prefix.python or "", host.machine, host.glibc or "", host.platform)
    lock = parse_lock(data, path)
    try:
        pins = [pin.with_addresses(admitted) for pin in locked_requirements(lock, path, target, Selection())]
    except Refusal as refusal:
        raise _refusal(path, [refusal.message.removeprefix(f"{path} ")], table) from None
    vendors = [pin.name for pin in pins if is_vendors(pin.file, situation.recipes)]
    if vendors and situation.intent.pypi_only:
        raise _refusal(path, [f"it takes {vendors[0]} from a vendor's index, and --pypi-only was given"], table)
    return pins


def _locked(pin: Requested, installed: Distribution | None, situation: Situation, table: LockTable) -> Locked:
    if pin.location:
        stays = bool(installed and pin.location.removeprefix("git+").startswith(location_of(installed) or "?"))
        is_source = not file_name(pin.location).endswith(".whl")
        stays = stays and not pin.location.startswith("git+")
        return Locked(pin.name, "", pin.location, None, None, is_source, True, stays, pin.hashes, editable=pin.editable)
    version = pin.specifier.removeprefix("==")
    package = Locked(pin.name, version, pin.file, hashes=pin.hashes, index=pin.index, exact=True)
    package = replace(package, from_source=not file_name(pin.file).endswith(".whl"))
    package = replace(package, stays=bool(installed and within(installed.version, f"==={version}")))
    if not pin.index or not (pin.index == table.intent.index_url or is_vendors(pin.index, situation.recipes)):
        return package
    mirror = situation.intent.index_url  # It is asked by name there, and the hash still holds.
    return replace(package, origin=mirror or pin.index, exact=not mirror)


def _compiled(packages: Mapping[str, Locked], situation: Situation, table: LockTable) -> Iterator[VariantChoice]:
    """The GPU packages that are built here, which need their recipes' variables."""
    for package in packages.values():
        name, entry = situation.recipes.packages_by_name.get(package.name, ("", None))
        if not entry or not package.from_source:
            continue
        for variant in entry.variants:
            if variant.compiled and variant.backend == table.backend and within(package.version, variant.versions):
                yield VariantChoice(GpuRequirement(name, entry, Requested(package.name), named=True), variant, "")
                break


def _refusal(path: Path, problems: Sequence[str], table: LockTable) -> Refusal:
    return Refusal(
        "\n  ".join([f"the lock {path} does not fit this machine:", *problems]),
        f"Nothing was changed. To solve anew for this machine, run `{_solving_anew(table)}`",
    )


def _solving_anew(table: LockTable) -> str:
    """The command that the lock's environment was made with, less its flags."""
    requirements = table.intent.wanted.requirements
    if len(requirements) <= _MOST_TYPED:
        words = [str(requested) for requested in requirements]
    else:
        files = dict.fromkeys(requested.origin for requested in requirements if requested.origin)
        words = [*(str(found) for found in requirements if not found.origin), *(w for f in files for w in ("-r", f))]
    if not table.build and all(requested.added for requested in requirements):
        words.append(f"--no-{FRAMEWORK.name}")
    return without_credentials(shlex.join(["gpuenv", "install", *words]))
