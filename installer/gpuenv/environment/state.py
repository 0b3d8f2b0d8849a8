"""What gpuenv recorded about an environment."""

import json
import re
from pathlib import Path

from gpuenv.environment.state_file import read_record, require_record
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.records import as_data, decode


def read_state(prefix: Prefix) -> State | None:
    return read_record(prefix, State)


def require_state(prefix: Prefix) -> State:
    return require_record(prefix, State)


def relocated(state: State, here: Path) -> State:
    """The state as it would have been recorded here."""
    old, new = (json.dumps(path)[1:-1] for path in (state.activation.prefix, str(here)))
    text = re.sub(rf"{re.escape(old)}(?![\w.-])", lambda _: new, json.dumps(as_data(state)))
    return decode(State, json.loads(text))
