"""The conda packages that come before any wheel: an environment.yml's, and the framework where conda is to own it."""

import re
from dataclasses import replace

from gpuenv.backends import backend_named
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.plan.model import Plan
from gpuenv.solve.solution import Packages
from gpuenv.versions import major_of


def lacks_conda_packages(situation: Situation) -> bool:
    """False once the same specs have been installed, so that a second run needs no network."""
    intent, environment = situation.intent, situation.environment
    if intent.conda_framework and not (situation.installed and situation.installed.conda_owned):
        return True
    done = environment.state.intent.conda_specs if environment.state and environment.state.intent else ()
    names = {re.split(r"[^\w.-]", spec.rpartition("::")[2])[0].lower() for spec in intent.conda_specs}
    return not set(intent.conda_specs) <= set(done) or not names <= environment.conda_packages.keys()


def with_conda_first(plan: Plan, situation: Situation) -> Plan:
    """With --conda-torch, the wheels of the framework give way to conda-forge's packages."""
    intent = situation.intent
    if plan.prefix.kind != "conda":
        raise Refusal(
            f"{plan.prefix.path} is a venv, and conda packages were asked for", "Name a conda environment with -n."
        )
    if not intent.conda_framework:
        return replace(plan, conda_first=intent.conda_specs)
    backend, sets = backend_named(plan.state.backend), situation.recipes.package_set
    if f"conda-framework-{backend.name}" not in sets:
        raise Refusal(
            f"conda-forge has no {RUNTIME_TITLES[backend.name]} build of {FRAMEWORK.name}", "Leave out --conda-torch."
        )
    if situation.installed:
        raise Refusal(
            f"pip installed {situation.installed}, and conda would write over it",
            f"Uninstall {' '.join(FRAMEWORK.family)} first, or name a new environment.",
        )
    requirements = {
        requested.name: requested.releases
        for requested in intent.wanted.requirements
        if requested.name in FRAMEWORK.family
    }
    release = f"={intent.release.partition('+')[0]}" if intent.release else requirements.get(FRAMEWORK.name, "")
    specs = [name.format(release=release) for name in sets[f"conda-framework-{backend.name}"].names]
    specs += (name + releases for name, releases in requirements.items() if name != FRAMEWORK.name)
    if backend.conda_pin and plan.runtime:  # conda-forge may have only an earlier major, which the driver runs too.
        specs.append(f"{backend.conda_pin}<{major_of(plan.runtime) + 1}")
    reasons = [reason for reason in plan.notes.reasons if not reason.startswith(FRAMEWORK.name)]
    notes = plan.notes._replace(
        reasons=(*reasons, f"{FRAMEWORK.name}: from conda-forge; the compiler follows the build that conda takes")
    )
    return replace(
        plan,
        conda_first=(*intent.conda_specs, *specs),
        packages=Packages(),
        notes=notes,
        state=replace(plan.state, build=None),
    )
