"""Host profiles: the output of `gpuenv detect --json`, and reading it back for `--host`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuenv.account_names import without_user
from gpuenv.errors import Refusal
from gpuenv.model import archs
from gpuenv.model.host import Host
from gpuenv.model.platforms import LINUX
from gpuenv.model.vendors import VENDOR_TITLES
from gpuenv.records import SCHEMA, DataError, as_data, decode
from gpuenv.textfiles import read_user_text

LIMIT_MB = 64
_TASK_LABEL = re.compile(r"\s*(\d+): ?(.*)")
# What schedulers, `module load` and login scripts print in between. No line of a profile starts like this.
_CHATTER = re.compile(r"""\s*(?:[^\s{}\[\]"\d]|\[\w+[\s\]:@-]|\d+\))""")
_HINT = "Write it with `gpuenv detect --json > FILE` on the machine that has the GPU."


def profile_of(host: Host, environ: Mapping[str, str]) -> dict[str, Any]:
    profile = {"schema": SCHEMA, **as_data(host)}
    if host.platform == LINUX:
        del profile["platform"]  # A profile without it is Linux's.
    for item in (*profile["toolkits"], *profile["compilers"]):
        for key in ("path", "compiler"):
            if item.get(key):
                item[key] = without_user(item[key], environ)
    for toolkit in profile["toolkits"]:
        toolkit["parts"] = {name: without_user(path, environ) for name, path in toolkit["parts"].items()}
    return profile


def read_profiles(path: Path) -> list[Host]:
    """Every profile in a file: one, a list, or many in a row as `srun [--label]` writes them."""
    by_task: dict[str, list[str]] = {}
    for line in read_user_text(path, LIMIT_MB).split("\n"):
        labelled = _TASK_LABEL.fullmatch(line)
        text = labelled[2] if labelled else line
        if not _CHATTER.match(text):
            by_task.setdefault(labelled[1] if labelled else "", []).append(text)
    hosts: list[Host] = []
    try:
        for lines in by_task.values():
            hosts += [_host(item) for item in _objects("\n".join(lines))]
    except (ValueError, RecursionError) as error:
        where = f" (profile {len(hosts) + 1} or later)" if hosts else ""
        raise Refusal(f"{path} is not a host profile{where}: {error}", _HINT) from None
    if not hosts:
        raise Refusal(f"{path} is not a host profile: it holds no JSON object", _HINT)
    return hosts


def _objects(text: str) -> list[object]:
    decoder, gap = json.JSONDecoder(), re.compile(r"\S")
    objects: list[object] = []
    end = 0
    while start := gap.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        objects += value if isinstance(value, list) else [value]
    return objects


def _host(data: object) -> Host:
    if isinstance(data, dict) and data.get("schema", SCHEMA) != SCHEMA:
        raise DataError("schema", f"is {data['schema']!r}, and this gpuenv reads {SCHEMA}; upgrade gpuenv")
    host = decode(Host, data)
    for gpu in host.gpus:
        if gpu.arch and not (archs.CANONICAL.fullmatch(gpu.arch) and archs.backend_of(gpu.arch) == gpu.backend):
            raise DataError("gpus.arch", f"{gpu.arch!r} is not a target of {VENDOR_TITLES[gpu.vendor]}")
    return host._replace(gpus=tuple(gpu._replace(arch=gpu.arch or None) for gpu in host.gpus))
