"""What is known of a package that no recipe describes, and what that asks of a stack."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpuenv.environment.distributions import name_of
from gpuenv.facts.declarations import Declared
from gpuenv.model.builds import Line, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.model.requested import Requested
from gpuenv.model.vendors import CPU
from gpuenv.rules.fit import BACKEND, misfits
from gpuenv.rules.gpu_libraries import first_unreadable_release, wheel_holding
from gpuenv.rules.gpu_names import extra_for, gpu_extras, line_in_name, lines_of
from gpuenv.rules.ranges import within
from gpuenv.rules.wheel_facts import WheelFacts
from gpuenv.solve.evidence.unrunnable import KEPT_OUT
from gpuenv.versions import major_of


@dataclass(frozen=True, kw_only=True)
class Study:
    """One release of a package: the newest that fits, where one does."""

    requested: Requested
    version: str
    declared: Declared
    facts: WheelFacts | None = None
    """None if its binaries were not read."""
    modules: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    """The other modules that it cannot be imported without."""
    is_typed: bool = False
    """The user named it on the command line. Otherwise a file lists it, or it is a dependency."""
    ceiling: str = ""
    """The specifier that keeps the later releases out."""
    passed_over: str = ""
    """The newest of those, and why."""
    is_insisted_on: bool = True
    """False once its ceiling or its GPU extra has proved not to go with the other packages."""
    rounds: int = 1

    @property
    def name(self) -> str:
        return self.requested.name

    @property
    def limit(self) -> str | None:
        """The constraint for the resolver."""
        return self.name + self.ceiling if self.ceiling and (self.is_insisted_on or self.is_typed) else None

    def limits(self, machines: Needs, stack: Stack) -> Iterator[str]:
        """Its own, and those that keep its compiler's output readable for the driver."""
        yield from filter(None, [self.limit])
        unreadable = first_unreadable_release(driver.version for driver in machines.drivers if driver.version)
        for soname, wheel in self.libraries_on(stack) if unreadable and self.is_insisted_on else ():
            if self.facts and soname in self.facts.ptx_compilers:
                yield f"{name_of(wheel)}<{unreadable}"

    @property
    def asks_more(self) -> bool:
        """Whether it limits a package that the user did not type."""
        is_capped = self.ceiling not in ("", KEPT_OUT) and not self.is_typed
        return is_capped or bool(self.facts and self.facts.ptx_compilers)

    def misfits(self, machines: Needs | None, stack: Stack | None) -> list[Misfit]:
        """By what it requires, and then by its binaries."""
        lines = lines_of(self.declared.with_extras(self.requested.extras))
        by_name = line_in_name(self.name)
        lines = lines or ((by_name,) if by_name and by_name.major else ())
        found = misfits(WheelFacts(sources=("metadata",), lines=lines), machines, stack)
        return found + (misfits(self.facts, machines, stack) if self.facts else [])

    def extra_on(self, stack: Stack) -> str | None:
        """The GPU extra that gpuenv adds."""
        return extra_for(self.declared.extras, line_of_stack(stack)) if self._leaves_the_extra_open() else None

    def _leaves_the_extra_open(self) -> bool:
        """A wheel with GPU code of its own, and a user who has chosen, need none."""
        choosing = {CPU, *gpu_extras(self.declared.extras)}
        has_code = bool(self.facts and self.facts.code == "gpu" and not self.facts.libraries + self.facts.opens)
        return self.is_typed and self.is_insisted_on and not has_code and choosing.isdisjoint(self.requested.extras)

    def suits(self, stack: Stack) -> bool:
        """Whether no other stack of this backend could serve it better."""
        if self.ceiling == KEPT_OUT:
            return True
        if any(misfit.constraint != BACKEND for misfit in self.misfits(None, stack)):
            return False
        offered = {line.backend for line in gpu_extras(self.declared.extras).values()}
        return stack.runtime.backend not in offered or not self._leaves_the_extra_open() or bool(self.extra_on(stack))

    def expects(self, stack: Stack) -> bool:
        """Whether the framework is the release that it was built against, as far as that is known."""
        return not (stack.build and self.facts) or within(stack.build.release, self.facts.likely_framework)

    def libraries_on(self, stack: Stack) -> Iterator[tuple[str, str]]:
        """Each library that it cannot load without, with the wheel that holds it."""
        if not self.facts or stack.runtime.backend not in self.facts.backends:
            return
        own = [line for line in self.facts.lines if line.backend == stack.runtime.backend and line.major]
        line = line_of_stack(stack) if line_of_stack(stack) in own or not own else own[-1]
        for soname in self.facts.libraries:
            if wheel := wheel_holding(soname, line):
                yield soname, wheel


def without_insisting(studies: Mapping[str, Study], stack: Stack) -> dict[str, Study]:
    """The same, without the extras that gpuenv adds and its ceilings on what the user did not type."""
    own = {n: s for n, s in studies.items() if s.extra_on(stack) or s.asks_more}
    return {**studies, **{name: replace(study, is_insisted_on=False) for name, study in own.items()}}


def line_of_stack(stack: Stack) -> Line:
    return Line(stack.runtime.backend, major_of(stack.runtime.version) if stack.runtime.version else None)
