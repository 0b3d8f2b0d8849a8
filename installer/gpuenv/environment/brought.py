"""Which of the installed distributions gpuenv itself brought, and so may take away again."""

import json
from collections.abc import Container

from gpuenv.environment.distributions import Distribution, read_distributions
from gpuenv.model.prefix import Prefix
from gpuenv.records import SCHEMA

BROUGHT_FILE = "brought.json"


def read_brought(prefix: Prefix) -> set[str]:
    """Their names. One that another installer has installed again since is the user's, and so is any in doubt."""
    try:
        data = json.loads((prefix.own / BROUGHT_FILE).read_bytes())
        stamps = dict(data["distributions"]) if data["schema"] == SCHEMA else {}
    except (OSError, ValueError, LookupError, TypeError):
        return set()
    installed = read_distributions(prefix.site)
    return {name for name in stamps.keys() & installed.keys() if stamps[name] == _stamp(installed[name])}


def brought_record(prefix: Prefix, names: Container[str]) -> str:
    """The text which records that these are now gpuenv's, as far as they are installed."""
    stamps = {dist.name: _stamp(dist) for dist in read_distributions(prefix.site).values() if dist.name in names}
    return json.dumps({"schema": SCHEMA, "distributions": stamps}, indent=2) + "\n"


def _stamp(dist: Distribution) -> str:
    """Every installer writes RECORD anew. Its time counts to the second, which archives and image layers keep."""
    record = dist.info / "RECORD"
    return f"{dist.version} {int(record.stat().st_mtime) if record.exists() else 0}"
