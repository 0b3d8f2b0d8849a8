"""Packages that a project's file binds to one index."""

from collections.abc import Iterable
from dataclasses import replace

from gpuenv.clients.uv import Uv
from gpuenv.facts.situation import Situation
from gpuenv.model.lock import Locked
from gpuenv.model.wishes import Wish
from gpuenv.plan.options import is_vendors
from gpuenv.progress import Progress
from gpuenv.resolve.compiling import Question, Resolver
from gpuenv.rules.ranges import within


def bind(roots: Iterable[Wish], situation: Situation, resolver: Resolver) -> dict[str, Locked]:
    """For each, the installed release if that will do, and else the newest on its index, asked alone."""
    bound: dict[str, Locked] = {}
    asked: dict[str, list[str]] = {}
    for wish in (wish for wish in roots if wish.index and not is_vendors(wish.index, situation.recipes)):
        installed = situation.environment.visible.get(wish.name)
        if installed and within(installed.version, wish.specifier) and not situation.request.upgrade:
            bound[wish.name] = Locked(wish.name, installed.version, stays=True)
        else:
            asked.setdefault(wish.index, []).append(wish.name + wish.specifier)
    for index, requirements in asked.items():
        uv = Uv(situation.environment.prefix.path, situation.environ, Progress(), index=index)
        answer = resolver.ask(uv, Question(requirements, options=["--no-deps"]))
        bound |= {name: replace(package, origin=index) for name, package in answer.packages.items()}
    return bound
