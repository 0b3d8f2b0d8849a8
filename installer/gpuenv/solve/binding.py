"""Packages that may come from one index, or be one file, and no other."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import default_index
from gpuenv.environment.distributions import Distribution
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Locked
from gpuenv.model.requested import DEFAULT_INDEX, Requested
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.privacy import revealed
from gpuenv.rules.indexes import is_vendors
from gpuenv.rules.ranges import within
from gpuenv.solve.compiling import Binding
from gpuenv.solve.solution import Solution, Workload
from gpuenv.urls import file_name


class Bound:
    """Those that are asked for now, and those that are installed and could move with something else."""

    def __init__(self, situation: Situation, solution: Solution, target: WheelTarget, besides: Collection[str]) -> None:
        self._situation, self._workload = situation, solution.workload
        self._installed = {n: d for n, d in situation.environment.visible.items() if n not in solution.packages.replace}
        present = {*(requested.name for requested in self._workload.roots), *self._installed} - {
            *FRAMEWORK.family,
            *besides,
        }
        self.requirements = {
            requested.name: requested
            for requested in reversed(situation.intent.wanted.requirements)
            if requested.name in present and self._is_bound(requested) and target.meets(requested.marker)
        }

    def _is_bound(self, requested: Requested) -> bool:
        place = requested.file or requested.index
        return bool(place) and not requested.location and not is_vendors(place, self._situation.recipes)

    def staying(self) -> set[str]:
        """Those whose installed release will do, so that their index need not be asked, nor its login known."""
        return {
            name
            for name, requested in self.requirements.items()
            if _can_stay(requested, self._installed, self._workload)
        }

    def bindings(self, stand_ins: StandIns, staying: Collection[str]) -> dict[str, Binding]:
        return {
            name: self._binding(requested, stand_ins, name in staying) for name, requested in self.requirements.items()
        }

    def _binding(self, requested: Requested, stand_ins: StandIns, stays: bool) -> Binding:
        folder, page = stand_ins.places()
        if stays:
            return Binding(folder, flat=True)
        if not self._is_that_file(requested):
            return binding_to(requested.index, self._situation)
        if any(
            root.name == requested.name and root.extras for root in self._workload.roots
        ):  # Only the file tells these.
            stand_ins.link(revealed(requested.file))
            return Binding(page, flat=True)
        stand_ins.add(requested.name, requested.specifier.removeprefix("=="))  # A lock lists the dependencies itself.
        return Binding(folder, flat=True)

    def _is_that_file(self, requested: Requested) -> bool:
        """An earlier lock's package may move on within its index."""
        is_root = any(root.name == requested.name for root in self._workload.roots)
        return bool(requested.file) and (is_root or not requested.index)

    def exactly(self, packages: Iterable[Locked]) -> dict[str, Locked]:
        """The bound ones among uv's answer, each as the file to install."""
        return {p.name: self._exactly(self.requirements[p.name], p) for p in packages if p.name in self.requirements}

    def _exactly(self, requested: Requested, package: Locked) -> Locked:
        index = "" if requested.index == DEFAULT_INDEX else requested.index
        if not self._is_that_file(requested):
            return replace(package, index=index, exact=True, hashes=requested.hashes[:1] or package.hashes)
        is_source = not file_name(requested.file).endswith(".whl")
        return Locked(
            requested.name,
            package.version,
            requested.file,
            from_source=is_source,
            hashes=requested.hashes,
            index=index,
            exact=True,
        )


def binding_to(index: str, situation: Situation) -> Binding:
    if index == DEFAULT_INDEX:
        return Binding(default_index(situation.environment.prefix.path, situation.environ))
    return Binding(revealed(index), flat=index in situation.intent.wanted.links)


def _can_stay(requested: Requested, installed: Mapping[str, Distribution], workload: Workload) -> bool:
    dist = installed.get(requested.name)
    if not dist or not within(dist.version, requested.specifier):
        return False
    return workload.preferences.get(requested.name) == dist.version
