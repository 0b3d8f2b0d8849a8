"""The target that kernels are built for, and scopes that change it."""

import os
import shlex
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field

from gpuenv.api import machine
from gpuenv.api.target_text import parse_target
from gpuenv.backends import backend_named
from gpuenv.errors import Refusal
from gpuenv.model.archs import CANONICAL, backend_of
from gpuenv.model.vendors import BackendName
from gpuenv.plan.variables import fill_variables
from gpuenv.solve.arch_flag import ArchList


@dataclass(frozen=True)
class Target:
    """One or more GPU architectures. As a context manager, it is the current target inside its block."""

    archs: tuple[str, ...]
    model: str | None = field(default=None, compare=False)
    ptx: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        names = self.archs if isinstance(self.archs, tuple) else ()
        if not names or not all(map(CANONICAL.fullmatch, names)) or len(set(map(backend_of, names))) > 1:
            raise Refusal(
                f"{self.archs!r} is not a tuple of one vendor's archs", 'Use Target.parse("cuda -arch=sm_86").'
            )

    @classmethod
    def parse(cls, text: str) -> "Target":
        listed, model = parse_target(text, machine.recipes())
        return cls(listed.names, model, listed.ptx)

    @property
    def backend(self) -> BackendName:
        return backend_of(self.archs[0])

    def __str__(self) -> str:
        model = f" -model={shlex.quote(self.model)}" if self.model else ""

        return f"{self.backend}{model} -{backend_named(self.backend).arch_option}={ArchList(self.archs, self.ptx)}"

    def __enter__(self) -> "Target":
        scope = _Scope(self, _variables_for(self))
        _own_scopes.set((*_own_scopes.get(), scope))
        with _lock:
            _open_scopes.append(scope)
            _publish()
        return self

    def __exit__(self, *_: object) -> None:
        scopes = _own_scopes.get()
        scope = next(scope for scope in reversed(scopes) if scope.target is self)
        _own_scopes.set(tuple(other for other in scopes if other is not scope))
        with _lock:
            _open_scopes.remove(scope)
            _publish()


@dataclass(eq=False)
class _Scope:
    target: Target
    variables: dict[str, str]


_own_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("gpuenv_scopes", default=())
_lock = threading.RLock()
_open_scopes: list[_Scope] = []
"""Those of every thread and task. They may close in any order, so none restores the variables by itself."""
_originals: dict[str, str | None] = {}
_explicit: Target | None = None


def _variables_for(target: Target) -> dict[str, str]:
    table = backend_named(target.backend).variables(machine.recipes())
    variables = fill_variables(table, {}, ArchList(target.archs, target.ptx))
    for name in (name for name in variables if table[name].prepend):
        flags = [
            word for word in variables_outside_scopes().get(name, "").split() if not word.startswith("--offload-arch")
        ]
        variables[name] = " ".join([variables[name], *flags])
    return variables


def _publish() -> None:
    """Make the process's variables those of the scope that was entered last, or the original ones."""
    wanted = _open_scopes[-1].variables if _open_scopes else {}
    for name in _originals.keys() - wanted.keys():
        if (original := _originals.pop(name)) is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = original
    for name, value in wanted.items():
        _originals.setdefault(name, os.environ.get(name))
        os.environ[name] = value


def variables_outside_scopes() -> dict[str, str]:
    with _lock:
        return {name: value for name, value in {**os.environ, **_originals}.items() if value is not None}


def is_set_by_a_scope(name: str) -> bool:
    return name in _originals


def set_target(target: Target | str | None) -> None:
    """Set the target for every thread and task that is outside a scope. None takes it back."""
    global _explicit
    _explicit = Target.parse(target) if isinstance(target, str) else target


def chosen_target() -> Target | None:
    scopes = _own_scopes.get()
    return scopes[-1].target if scopes else _explicit
