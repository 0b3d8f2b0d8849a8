"""Read ENV/etc/gpuenv/state.json, whole or only its activation, which is all that `run` and `env` need."""

import json
import os
import re
from typing import NamedTuple, Protocol, TypeVar

from gpuenv.environment.conda_variables import with_conda_values
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.model.activation import CONSTRAINTS_FILE, GUARD_VARIABLES, Activation
from gpuenv.model.prefix import Prefix
from gpuenv.platform import PLATFORM
from gpuenv.records import SCHEMA, decode

STATE_FILE = "state.json"


class _Record(Protocol):
    @property
    def activation(self) -> Activation: ...


class _OnlyActivation(NamedTuple):
    activation: Activation


R = TypeVar("R", bound=_Record)


def read_record(prefix: Prefix, kind: type[R]) -> R | None:
    path = prefix.own / STATE_FILE
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and data.get("schema") != SCHEMA:
            if not isinstance(data.get("schema"), int):
                raise ValueError("it has no schema number")
            raise GpuenvError(
                f"{path} has schema {data['schema']}, and this gpuenv reads schema {SCHEMA}",
                "Upgrade gpuenv. The file was left as it is.",
            )
        return decode(kind, data)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError) as error:
        raise GpuenvError(
            f"{path} is damaged: {error}",
            "It was left as it is. Move it away and run `gpuenv install` to record the environment anew.",
        ) from None


def require_record(prefix: Prefix, kind: type[R]) -> R:
    """The state of an environment that gpuenv has set up, and that still is where it was then."""
    if prefix.kind is None:
        raise Refusal(
            f"{prefix.path} is not an environment", "Create it with `gpuenv install`, or name one with --env."
        )
    state = read_record(prefix, kind)
    if state is None:
        raise Refusal(f"gpuenv has not set up {prefix.path}", "Run `gpuenv install` there first.")
    _refuse_if_moved(prefix, state)
    return state


def moved_from(prefix: Prefix, state: _Record | None) -> str | None:
    """Where the environment was set up, if that is not here."""
    origin = state.activation.prefix if state else _made_at(prefix)
    # Another machine may mount the same folder under another name.
    return origin if origin and not (os.path.exists(origin) and prefix.path.samefile(origin)) else None


def _made_at(prefix: Prefix) -> str | None:
    """By the activate script of a venv that gpuenv has not set up."""
    script = prefix.path / "bin/activate"
    text = script.read_text(errors="replace") if os.path.isfile(script) else ""
    found = re.search(r"""(?m)^\s*(?:export )?VIRTUAL_ENV=["']?(/[^"'$`\\\n]+)["']?$""", text)
    return found[1] if found else None


def _refuse_if_moved(prefix: Prefix, state: _Record | None) -> None:
    """Its scripts would act on another environment, or on none."""
    if origin := moved_from(prefix, state):
        raise Refusal(
            f"{prefix.path} was moved or copied from {origin}, and its scripts still point there",
            f"Run `gpuenv fix --env {PLATFORM.join_command([str(prefix.path)])}`, or move it back.",
        )


def activation_to_use(prefix: Prefix) -> Activation:
    """For `run` and `env`. A guard variable whose file is gone would only break pip and uv."""
    activation = with_conda_values(require_record(prefix, _OnlyActivation).activation, prefix.path)
    if (prefix.own / CONSTRAINTS_FILE).exists():
        return activation
    return activation._replace(prepends={n: v for n, v in activation.prepends.items() if n not in GUARD_VARIABLES})
