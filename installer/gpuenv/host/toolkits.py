"""Every GPU toolkit on the machine and in the environment, with its layout."""

import os
import re
import time
from collections.abc import Iterator

from gpuenv.host.amd_toolkits import ROCM_TOOLKITS
from gpuenv.host.nvidia_toolkits import CUDA_TOOLKITS
from gpuenv.host.system import System
from gpuenv.host.toolkit_kind import ToolkitKind
from gpuenv.model.host import IN_ENVIRONMENT, IN_STATE, ON_PATH, USUAL_PLACE, Layout, Toolkit
from gpuenv.model.prefix import OWN_FOLDER

TOOLKIT_KINDS = {kind.backend: kind for kind in (CUDA_TOOLKITS, ROCM_TOOLKITS)}
DEADLINE_S = 30.0
_Places = Iterator[tuple[str, str]]


def detect_toolkits(system: System, prefix: str | None, known: str | None = None) -> tuple[Toolkit, ...]:
    """`prefix` is the environment to look in too. A toolkit found twice is listed once, with both sources."""
    deadline = time.monotonic() + DEADLINE_S
    toolkits = []
    for kind in TOOLKIT_KINDS.values():
        found = [*_named(system, kind), *_on_the_machine(system, kind, deadline)]
        if prefix:
            found += _in_environment(system, kind, prefix, deadline)
        if known and system.exists(f"{known}/bin/{kind.compiler}"):
            found.append((known, IN_STATE))
        places: dict[str, tuple[str, list[str]]] = {}
        for path, source in found:
            places.setdefault(system.resolve(path), (path, []))[1].append(source)
        for path, sources in places.values():
            toolkits.append(describe_toolkit(system, kind, path, ", ".join(dict.fromkeys(sources)), deadline))
    return tuple(toolkits)


def _named(system: System, kind: ToolkitKind) -> _Places:
    for variable, tail in {**dict.fromkeys(kind.home_variables, ""), **kind.other_variables}.items():
        if (value := system.environ.get(variable)) and system.exists(value):
            yield re.sub(f"{tail}$", "", os.path.normpath(value)), variable


def _on_the_machine(system: System, kind: ToolkitKind, deadline: float) -> _Places:
    for folder in system.search_path():
        if system.is_program(f"{folder}/{kind.compiler}"):
            yield kind.root_of(system, f"{folder}/{kind.compiler}", deadline), ON_PATH
    for pattern in kind.usual_places:
        for path in system.find(*os.path.split(pattern)):
            yield path, USUAL_PLACE
    if system.is_program(f"/usr/bin/{kind.compiler}"):
        yield kind.root_of(system, f"/usr/bin/{kind.compiler}", deadline), USUAL_PLACE


def _in_environment(system: System, kind: ToolkitKind, prefix: str, deadline: float) -> _Places:
    if system.exists(f"{prefix}/conda-meta") and system.is_program(f"{prefix}/bin/{kind.compiler}"):
        yield kind.root_of(system, f"{prefix}/bin/{kind.compiler}", deadline), IN_ENVIRONMENT
    for pattern in kind.wheel_folders:
        for path in system.find(prefix, f"lib/python3*/site-packages/{pattern}"):
            # An archive that is still packed stands for its folder.
            yield os.path.dirname(path) if ".tar" in pattern else path, IN_ENVIRONMENT


def describe_toolkit(system: System, kind: ToolkitKind, path: str, source: str, deadline: float) -> Toolkit:
    """What lies at `path`, which may turn out to be no toolkit at all."""
    compiler = system.which(f"{path}/bin/{kind.compiler}")
    found = kind.inspect(system, Toolkit(kind.backend, "stray", path, compiler=compiler, source=source), deadline)
    return found._replace(layout=_layout(system, found))


def _layout(system: System, toolkit: Toolkit) -> Layout:
    path = toolkit.path
    if toolkit.layout not in ("stray", "system"):
        return toolkit.layout
    if "/site-packages/" in path:
        return "pip"
    if toolkit.layout == "stray" and not toolkit.compiler and not toolkit.version:
        return "stray"
    if f"/{OWN_FOLDER}/" in path:
        return "gpuenv"
    if system.exists(f"{path}/conda-meta"):
        return "conda"
    return "distribution" if path == "/usr" or path.startswith(("/usr/lib/", "/usr/lib64/")) else "system"
