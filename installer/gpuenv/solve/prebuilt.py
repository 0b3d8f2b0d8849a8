"""The wheels that a candidate counts on from its variants' own indexes."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from gpuenv.errors import GpuenvError
from gpuenv.facts.situation import Situation
from gpuenv.model.requested import Requested
from gpuenv.solve.candidates import Candidate
from gpuenv.solve.context import Discoveries
from gpuenv.solve.listed_builds import with_listing
from gpuenv.solve.listings import Listings, PrebuiltWheel
from gpuenv.solve.solution import Solution
from gpuenv.solve.variants import VariantChoice


class PrebuiltWheels:
    def __init__(self, situation: Situation, folder: Path) -> None:
        self._listings = Listings(situation.environment.prefix.path, situation.environ, folder)

    def find(
        self, candidate: Candidate, solution: Solution, discoveries: Discoveries
    ) -> tuple[dict[str, PrebuiltWheel], Discoveries]:
        """The wheels by name. The discoveries gain the first that is missing, or whose index cannot be reached."""
        if (listed := with_listing(solution, discoveries, self._listings)) != discoveries:
            return {}, listed
        wheels: dict[str, PrebuiltWheel] = {}
        for choice in candidate.variants:
            try:
                own = {name: self._best(choice.index, _asked(choice, name), solution) for name in choice.bound}
            except GpuenvError:
                return {}, replace(discoveries, unreachable=discoveries.unreachable | {urlsplit(choice.index).netloc})
            if not all(own.values()):
                lacking = (choice.requirement.name, choice.index, candidate.stack.label)
                return {}, replace(discoveries, absent=discoveries.absent | {lacking})
            own |= self._of_the_sdk(choice, solution)
            wheels |= {name: wheel for name, wheel in own.items() if wheel}
        return wheels, discoveries

    def _of_the_sdk(self, choice: VariantChoice, solution: Solution) -> dict[str, PrebuiltWheel | None]:
        """What the variant takes from the runtime's own index, as far as that has it."""
        index, sdk = solution.packages.index, choice.variant.sdk
        if not index or not sdk or choice.kept:
            return {}
        return {name: self._best(index, Requested(name), solution) for name in sdk.wheels}

    def _best(self, index: str, requested: Requested, solution: Solution) -> PrebuiltWheel | None:
        return self._listings.best(index, requested, solution.stack, solution.context.wheel_target)


def _asked(choice: VariantChoice, name: str) -> Requested:
    return choice.root(()) if name == choice.distribution else Requested(name)
