"""The variables that conda itself sets at activation. Their values may be secrets, and are kept nowhere else."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gpuenv.errors import GpuenvError
from gpuenv.model.activation import CONDA_STATE, CONDA_TABLES, CONDA_UNSET, Activation

T = TypeVar("T")
# The only value that a repair has ever stored as a cure.
_REPAIRS_OWN = ("PYTHONNOUSERSITE", "1")


def read_conda_state(prefix: Path) -> dict[str, Any]:
    """The whole of conda-meta/state, with both tables of variables."""
    path, empty = prefix / CONDA_STATE, {table: dict[str, str]() for table in CONDA_TABLES}
    try:
        data = json.loads(path.read_bytes().strip() or "{}")
        if not isinstance(data, dict) or not all(isinstance(data.get(table, {}), dict) for table in CONDA_TABLES):
            raise ValueError("it holds no table of `env_vars`")
    except FileNotFoundError:
        return empty
    except (ValueError, RecursionError) as error:
        raise GpuenvError(
            f"{path}, which holds conda's variables, is damaged: {error}",
            "Correct it, or move it away and set the variables again with `conda env config vars set`.",
        ) from None
    return empty | data


def variables_in(data: Mapping[str, Any]) -> dict[str, str]:
    """All that such a file sets."""
    merged = {name: str(value) for table in CONDA_TABLES for name, value in data[table].items()}
    return {name: value for name, value in merged.items() if value != CONDA_UNSET}


def with_conda_values(activation: Activation, prefix: Path) -> Activation:
    """A stored activation, completed from conda's file."""
    if activation.kind != "conda":
        return activation
    activation = separated(activation)
    return activation._replace(conda_values={**activation.conda_values, **variables_in(read_conda_state(prefix))})


def separated(activation: Activation) -> Activation:
    """Move the environment.yml variables that earlier releases stored among the cures to `conda_values`."""
    theirs = {name: value for name, value in activation.cures.items() if value and (name, value) != _REPAIRS_OWN}
    if activation.kind != "conda" or not theirs:
        return activation
    # Where gpuenv had a value of its own for the name, that one was set.
    applied = [name for name, value in theirs.items() if activation.values.get(name) == value]
    return activation._replace(
        values=_without(activation.values, applied),
        clears=tuple(_without(dict.fromkeys(activation.clears), theirs)),
        stale=_without(activation.stale, theirs),
        cures=_without(activation.cures, theirs),
        declared=tuple(sorted(theirs)),
        conda_values=theirs,
    )


def _without(table: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: value for name, value in table.items() if name not in names}
