"""What gpuenv recorded about an environment."""

import json
import re
from dataclasses import replace
from pathlib import Path

from gpuenv.environment.conda_variables import with_conda_values
from gpuenv.environment.state_file import read_record, require_record
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.privacy import admitted
from gpuenv.records import as_data, decode


def read_state(prefix: Prefix) -> State | None:
    state = read_record(prefix, State)
    return state and _completed(state, prefix)


def require_state(prefix: Prefix) -> State:
    return _completed(require_record(prefix, State), prefix)


def _completed(state: State, prefix: Prefix) -> State:
    """A stored address may still hold a token, which must not be written again."""
    return replace(
        state,
        activation=with_conda_values(state.activation, prefix.path),
        index_url=state.index_url and admitted(state.index_url),
        intent=state.intent and state.intent.admitted(),
    )


def relocated(state: State, here: Path) -> State:
    """The state as it would have been recorded here."""
    old, new = (json.dumps(path)[1:-1] for path in (state.activation.prefix, str(here)))
    text = re.sub(rf"{re.escape(old)}(?![\w.-])", lambda _: new, json.dumps(as_data(state)))
    return decode(State, json.loads(text))
