"""The plan that reproduces a pack here, or the reason why this machine cannot take it."""

from dataclasses import replace
from pathlib import Path

from gpuenv.environment.conda_variables import separated
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.notes import Notebook
from gpuenv.model.packs import PackSource
from gpuenv.model.state import State
from gpuenv.packs.manifest import Manifest, variables_advice
from gpuenv.packs.reproducing import Original, misfits_here, reproduction
from gpuenv.plan.model import Plan
from gpuenv.solve.solution import Packages


def plan_from_pack(situation: Situation, pack: Manifest, folder: Path) -> Plan:
    original, notes = Original(pack.state, pack.python, pack.machine, pack.glibc), Notebook()
    if problems := misfits_here(situation, original):
        raise Refusal(
            "\n  ".join(["the pack does not fit this machine:", *problems]),
            "Make a pack for it: profile it with `gpuenv detect --json`, then `gpuenv install "
            "--host FILE` and `gpuenv pack`.",
        )
    notes.reasons.append(f"the pack {folder}: {original.in_words()}")
    plan = reproduction(situation, original, notes)
    notes.warnings += _unset_variables(pack, plan.state)
    source = PackSource(folder, pack.links, pack.bundles)
    packages = _packages(situation, pack, folder)
    return replace(plan, packages=packages, notes=notes.closed(), pack=source, exact_conda=pack.conda)


def _packages(situation: Situation, pack: Manifest, folder: Path) -> Packages:
    build, installed = pack.state.build, situation.environment.distributions
    other_build = situation.installed and build and situation.installed.version != build
    return Packages(
        pypi=pack.requirements,
        replace=tuple(name for name in FRAMEWORK.family if other_build and name in installed),
        size_mb=sum(file.stat().st_size for file in (folder / "wheels").glob("*")) >> 20,
    )


def _unset_variables(pack: Manifest, state: State) -> list[str]:
    """A warning, if the packed environment had variables of conda's that this one lacks."""
    names = {*pack.variables, *separated(pack.state.activation).conda_values} - state.activation.conda_values.keys()
    return [variables_advice(sorted(names))] if names else []
