"""Packages that may come from one index, or be one file, and no other."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import default_index
from gpuenv.environment.distributions import Distribution
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Locked
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.model.wishes import DEFAULT_INDEX, Wish
from gpuenv.plan.model import Plan, Workload
from gpuenv.plan.options import is_vendors
from gpuenv.privacy import revealed
from gpuenv.resolve.compiling import Binding
from gpuenv.rules.ranges import within
from gpuenv.urls import file_name


class Bound:
    """Those that are asked for now, and those that are installed and could move with something else."""

    def __init__(self, situation: Situation, plan: Plan, target: WheelTarget, besides: Collection[str]) -> None:
        assert plan.workload
        self._situation, self._workload = situation, plan.workload
        self._installed = {n: d for n, d in situation.environment.visible.items() if n not in plan.packages.replace}
        present = {*(wish.name for wish in plan.workload.roots), *self._installed} - {*FRAMEWORK.family, *besides}
        self.wishes = {
            wish.name: wish
            for wish in reversed(situation.intent.wanted.wishes)
            if wish.name in present and self._is_bound(wish) and target.meets(wish.marker)
        }

    def _is_bound(self, wish: Wish) -> bool:
        place = wish.file or wish.index
        return bool(place) and not wish.location and not is_vendors(place, self._situation.recipes)

    def staying(self) -> set[str]:
        """Those whose installed release will do, so that their index need not be asked, nor its login known."""
        return {name for name, wish in self.wishes.items() if _can_stay(wish, self._installed, self._workload)}

    def bindings(self, stand_ins: StandIns, staying: Collection[str]) -> dict[str, Binding]:
        return {name: self._binding(wish, stand_ins, name in staying) for name, wish in self.wishes.items()}

    def _binding(self, wish: Wish, stand_ins: StandIns, stays: bool) -> Binding:
        folder, page = stand_ins.places()
        if stays:
            return Binding(folder, flat=True)
        if not self._is_that_file(wish):
            return binding_to(wish.index, self._situation)
        if any(root.name == wish.name and root.extras for root in self._workload.roots):  # Only the file tells these.
            stand_ins.link(revealed(wish.file))
            return Binding(page, flat=True)
        stand_ins.add(wish.name, wish.specifier.removeprefix("=="))  # A lock lists the dependencies itself.
        return Binding(folder, flat=True)

    def _is_that_file(self, wish: Wish) -> bool:
        """An earlier lock's package may move on within its index."""
        is_root = any(root.name == wish.name for root in self._workload.roots)
        return bool(wish.file) and (is_root or not wish.index)

    def exactly(self, packages: Iterable[Locked]) -> dict[str, Locked]:
        """The bound ones among uv's answer, each as the file to install."""
        return {p.name: self._exactly(self.wishes[p.name], p) for p in packages if p.name in self.wishes}

    def _exactly(self, wish: Wish, package: Locked) -> Locked:
        index = "" if wish.index == DEFAULT_INDEX else wish.index
        if not self._is_that_file(wish):
            return replace(package, index=index, exact=True, hashes=wish.hashes[:1] or package.hashes)
        is_source = not file_name(wish.file).endswith(".whl")
        return Locked(
            wish.name, package.version, wish.file, from_source=is_source, hashes=wish.hashes, index=index, exact=True
        )


def binding_to(index: str, situation: Situation) -> Binding:
    if index == DEFAULT_INDEX:
        return Binding(default_index(situation.environment.prefix.path, situation.environ))
    return Binding(revealed(index), flat=index in situation.intent.wanted.links)


def _can_stay(wish: Wish, installed: Mapping[str, Distribution], workload: Workload) -> bool:
    dist = installed.get(wish.name)
    if not dist or not within(dist.version, wish.specifier):
        return False
    return workload.preferences.get(wish.name) == dist.version
