"""The GPU packages in a solve, and the variant that each gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuenv.catalog.package_entries import Package, Variant
from gpuenv.environment.distributions import matches
from gpuenv.facts.packages import Present
from gpuenv.model.requested import Requested
from gpuenv.rules.ranges import joined, within


@dataclass(frozen=True)
class GpuRequirement:
    """A GPU package that has a say in the stack."""

    name: str
    package: Package
    requested: Requested
    named: bool
    """The user asked for it. Otherwise it is installed, or a dependency."""
    present: Present | None = None

    @property
    def settled(self) -> bool:
        """Whether it is installed as a GPU build that meets the requirement."""
        found = self.present
        if not found or not found.variant or not within(found.dist.version, self.requested.specifier):
            return False
        return found.variant in self.allowed()

    @property
    def has_source(self) -> bool:
        """Whether it can be compiled here."""
        return any(variant.compiled for variant in self.package.variants)

    def allowed(self) -> list[Variant]:
        """The variants that are asked for by their own name or extra, or else all that the plain name may mean."""
        variants, requested = self._from_allowed_places(), self.requested
        if requested.name not in (self.name, *self.package.aliases):
            return [variant for variant in variants if variant.distribution_of(self.name) == requested.name]
        by_extra = [variant for variant in variants if self._names_by_extra(variant)]
        return by_extra or [variant for variant in variants if self._may_come_unasked(variant)]

    def _from_allowed_places(self) -> Sequence[Variant]:
        """Nobody else's wheel may stand in for a package that is bound to an index or a file."""
        if not (self.requested.index or self.requested.file):
            return self.package.variants
        return [variant for variant in self.package.variants if not variant.index] or self.package.variants

    def _names_by_extra(self, variant: Variant) -> bool:
        return any(matches(extra, variant.asked_as) for extra in self.requested.extras)

    def _may_come_unasked(self, variant: Variant) -> bool:
        return not variant.only_if_asked or bool(self.present and variant is self.present.variant)


@dataclass(frozen=True)
class VariantChoice:
    requirement: GpuRequirement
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
        return self.variant.distribution_of(self.requirement.name)

    @property
    def bound(self) -> tuple[str, ...]:
        """The distributions that come from `index`."""
        return (self.variant.from_index or (self.distribution,)) if self.index else ()

    @property
    def compiles(self) -> bool:
        return self.variant.compiled and not self.kept

    def root(self, gpus: Sequence[str]) -> Requested:
        """What the resolver is asked for."""
        asked = self.requirement.requested
        theirs = asked.specifier if self.index or self.kept else asked.releases
        specifier = joined(theirs, self.versions)
        root = Requested(self.distribution, self._extras(gpus), specifier, reason=self._provenance())
        if asked.name != self.distribution or self.index:
            return root
        return replace(root, hashes=asked.hashes, index=asked.index)

    def _extras(self, gpus: Sequence[str]) -> tuple[str, ...]:
        """The variant's own take the place of those with which the user chose a variant."""
        choosing = [
            name for variant in self.requirement.package.variants for name in (*variant.asked_as, *variant.extras)
        ]
        extras = [extra for extra in self.requirement.requested.extras if not matches(extra, choosing)]
        for extra in () if self.served else self.variant.extras:
            extras += (extra.replace("{arch}", gpu) for gpu in gpus or [""])
        return tuple(dict.fromkeys(extras))

    def _provenance(self) -> str:
        requirement = self.requirement
        if requirement.named:
            return f"gpuenv's choice for {requirement.requested}, from {requirement.requested.provenance}"
        return f"gpuenv's choice for {requirement.name}, which is {'installed' if self.kept else 'a dependency'}"
