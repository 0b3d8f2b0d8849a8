"""The GPU packages in a solve, and the variant that each gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuenv.catalog.package_entries import Package, Variant
from gpuenv.environment.distributions import matches
from gpuenv.facts.packages import Present
from gpuenv.model.builds import Build
from gpuenv.model.wishes import Wish
from gpuenv.rules.ranges import within


@dataclass(frozen=True)
class Learnt:
    """What resolving has found out so far."""

    arriving: frozenset[str] = frozenset()
    """The GPU packages, the framework and its companions, where something depends on them."""
    absent: frozenset[tuple[str, str, str]] = frozenset()
    """(package, index, stack) for which that index has no wheel."""
    unreachable: frozenset[str] = frozenset()
    """Hosts."""
    builds: tuple[Build, ...] = ()
    """The framework's releases that are newer than the recipes."""
    floors: tuple[str, ...] = ()
    """The newest releases of wanted packages that the best stack held back."""


@dataclass(frozen=True)
class Ask:
    """A GPU package that has a say in the stack."""

    name: str
    package: Package
    wish: Wish
    named: bool
    """The user asked for it. Otherwise it is installed, or a dependency."""
    present: Present | None = None

    @property
    def settled(self) -> bool:
        """It is installed as a GPU build that meets the wish."""
        found = self.present
        if not found or not found.variant or not within(found.dist.version, self.wish.specifier):
            return False
        return found.variant in self.allowed()

    def allowed(self) -> list[Variant]:
        """The variants that the wish names by their own name or extra, or else all that a plain name may mean."""
        variants, wish = self.package.variants, self.wish
        if wish.index or wish.file:  # Nobody else's wheel may stand in for it.
            variants = tuple(variant for variant in variants if not variant.index) or variants
        if wish.name not in (self.name, *self.package.aliases):
            return [v for v in variants if v.distribution_of(self.name) == wish.name]
        if by_extra := [v for v in variants if any(matches(extra, v.asked_as) for extra in wish.extras)]:
            return by_extra
        return [v for v in variants if not v.only_if_asked or (self.present and v is self.present.variant)]


@dataclass(frozen=True)
class Pick:
    ask: Ask
    variant: Variant
    versions: str
    """The releases that fit, as a specifier."""
    index: str = ""
    """Where its prebuilt wheels are, if not on PyPI."""
    kept: bool = False
    """The installed build stays."""
    served: bool = False
    """The framework's wheels hold the libraries that its extras and `requires` would bring, at other versions."""

    @property
    def distribution(self) -> str:
        return self.variant.distribution_of(self.ask.name)

    @property
    def bound(self) -> tuple[str, ...]:
        """The distributions that come from `index`."""
        return (self.variant.from_index or (self.distribution,)) if self.index else ()

    @property
    def compiles(self) -> bool:
        return self.variant.compiled and not self.kept

    def root(self, gpus: Sequence[str]) -> Wish:
        """What the resolver is asked for."""
        wish, chooses = (
            self.ask.wish,
            [pattern for v in self.ask.package.variants for pattern in (*v.asked_as, *v.extras)],
        )
        extras = [extra for extra in wish.extras if not matches(extra, chooses)]
        extras += (
            extra.replace("{arch}", gpu) for extra in self.variant.extras for gpu in gpus or [""] if not self.served
        )
        specifier = ",".join(
            filter(None, (wish.specifier if self.index or self.kept else wish.releases, self.versions))
        )
        root = Wish(self.distribution, tuple(dict.fromkeys(extras)), specifier)
        is_as_wished = wish.name == self.distribution and not self.index
        return replace(root, hashes=wish.hashes, index=wish.index) if is_as_wished else root
