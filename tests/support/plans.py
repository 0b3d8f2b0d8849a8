"""Plan from facts made up on the spot."""

import os
import re
from pathlib import Path

from gpuenv.catalog.loader import load_recipes
from gpuenv.environment.facts import Environment
from gpuenv.environment.prefix import site_for
from gpuenv.facts.situation import Situation
from gpuenv.model.builds import InstalledBuild
from gpuenv.model.goal import Goal
from gpuenv.model.host import Gpu, Host, HostCompiler, NvidiaDriver
from gpuenv.model.intent import Intent
from gpuenv.model.prefix import Interpreter, Prefix
from gpuenv.model.vendors import VENDORS
from gpuenv.plan.intent import recall
from gpuenv.workflows.planning import plan_install

RECIPES = load_recipes(Path(os.devnull))
FLAGS = {"torch": "release", "no_torch": "no_framework", "profiles": "machines"}
ENV = Path("/envs/demo")
GCC = HostCompiler("gcc", "11.4", "/usr/bin/g++", default=True)


def gpu(arch, **facts):
    entry = RECIPES.arch(arch or "")
    vendor = next(vendor.name for vendor in VENDORS if not arch or re.fullmatch(vendor.arch_pattern, arch))
    return Gpu(vendor, f"card {arch}", arch, **{"integrated": bool(entry and entry.integrated), **facts})


def host(*gpus, driver=None, **facts):
    cards = tuple(gpu(card) if isinstance(card, str) else card for card in gpus)
    driver = NvidiaDriver("fine", driver) if isinstance(driver, str) else driver
    return Host(cards, driver, **{"glibc": "2.36", "compilers": (GCC,), "libstdcxx": "6.0.30", **facts})


def existing(python="3.12.3", kind="venv", **facts):
    return Environment(Prefix(ENV, kind, python, site_for(ENV, python)), **facts)


def installed(*facts, **more):
    return InstalledBuild("torch", *facts, **more)


def situation(machine, environment=None, environ=None, at_hand="3.12.3", installed=None, demands=None, **flags):
    """Flags have the command line's names. What the environment's state remembers is recalled."""
    python, conda = flags.pop("python", None), flags.pop("conda", False)
    intent = Intent(**{FLAGS.get(name, name): value for name, value in flags.items()}).admitted()
    environment = environment or (existing() if installed else Environment(Prefix(ENV)))
    facts = (machine, environment, RECIPES, environ or {}, Interpreter(at_hand, "/bin/python"))
    return recall(Situation(Goal(intent, python=python, conda=conda), *facts, installed, demands or {}))


def plan(*facts, **request):
    return plan_install(situation(*facts, **request))
