"""An environment.yml. Its GPU pins join the one solve, and the rest is left to conda."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches
from gpuenv.environment.interpreters import python_within
from gpuenv.errors import Refusal
from gpuenv.inputs.conda_selectors import holds, selected_lines
from gpuenv.inputs.conda_versions import as_specifier, newest_runtime
from gpuenv.model.vendors import CPU, BackendName
from gpuenv.textfiles import read_user_text

if TYPE_CHECKING:  # It is slow to import, and every install comes through this module.
    from rattler import MatchSpec

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass
class CondaFile:
    name: str | None = None
    prefix: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    backend: BackendName | None = None
    runtime: str = ""
    channels: list[str] = field(default_factory=list)
    specs: list[str] = field(default_factory=list)
    pip_lines: list[str] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)


def is_conda_file(name: str) -> bool:
    """Whether a file that was given to -r is an environment.yml, going by its ending."""
    return name.lower().endswith((".yml", ".yaml"))


def read_conda_file(path: Path, recipes: Recipes) -> CondaFile:
    """Read an environment.yml of up to 1 MB, as it applies to this platform."""
    import yaml

    try:
        # Every value as text: `python=3.10` must not become 3.1, nor a name such as `no` false.
        data = yaml.load(selected_lines(read_user_text(path, limit_mb=1)), yaml.BaseLoader)
        return _read_document(data, path, recipes)
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise Refusal(
            f"{path} is not a conda environment file: {cause}", "It needs a list of `dependencies`."
        ) from None


def _read_document(data: dict[str, Any], path: Path, recipes: Recipes) -> CondaFile:
    found = CondaFile(_text(data.get("name")), _text(data.get("prefix")), _variables(data, path))
    listed, vendors = _items(data.get("channels")), recipes.names("conda-vendor-channels")
    dropped = [channel for channel in listed if matches(channel.rpartition("anaconda.org/")[2], vendors)]
    found.channels = [channel for channel in listed if channel not in dropped] or ["conda-forge"]
    for entry in _selected(data["dependencies"], path):
        if isinstance(entry, dict):
            found.pip_lines += (line.strip() for line in _items(entry["pip"]))
        else:
            _read_spec(found, entry.strip(), path, recipes)
    if dropped:
        found.specs = list(map(_without_build, found.specs))
        found.readings.append(f"channels {', '.join(dropped)}: left out, with any pins of builds; wheels replace them")
    return found


def _text(value: Any) -> str | None:
    if value is None or value in _NULLS:
        return None
    return str(value.strip())


def _items(value: Any) -> list[Any]:
    """The entries of a list, without the empty ones. A lone value counts as a list of one."""
    entries = value if isinstance(value, list) else [value]
    return [entry for entry in entries if entry is not None and entry not in _NULLS]


def _selected(entries: Any, path: Path) -> Iterator[Any]:
    """The entries, with what each `sel(PLATFORM):` holds in its place if it means this platform."""
    for entry in _items(entries):
        if not isinstance(entry, dict) or "pip" in entry:
            yield entry
            continue
        for key, value in entry.items():
            applies = holds(key.removeprefix("sel")) if key.startswith("sel(") else None
            if applies is None:
                raise Refusal(
                    f"{path}: `{key}:` cannot stand among the dependencies",
                    "Write a conda package, `pip:`, or a selector such as `sel(linux):`.",
                )
            if applies:
                yield from _selected(value, path)


def _variables(data: dict[str, Any], path: Path) -> dict[str, str]:
    variables = {name: value.strip() for table in _items(data.get("variables")) for name, value in table.items()}
    if wrong := [name for name in variables if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)]:
        raise Refusal(f"{path}: {wrong[0]!r} is not the name of a variable", "Use letters, digits and underscores.")
    return variables


def _read_spec(found: CondaFile, text: str, path: Path, recipes: Recipes) -> None:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    try:
        _place_spec(found, text, MatchSpec(text), recipes)
    except (InvalidMatchSpecError, ValueError) as error:
        raise Refusal(
            f"{path}: cannot read the package {text[:200]!r}: {str(error)[:200]}",
            "Write it as `name=1.2` or `name>=1.2,<2`.",
        ) from None


def _place_spec(found: CondaFile, text: str, spec: "MatchSpec", recipes: Recipes) -> None:
    """Decide whether a spec is for conda, for the wheels, or says something about the environment."""
    name = str(spec.name.normalized)
    if name == "python":
        found.python = _python_within(as_specifier(spec.version))
    elif name in recipes.conda_name:
        _place_known_spec(found, text, spec, recipes)
    elif name in recipes.packages_by_name:
        _leave_to_wheel(found, text, name + as_specifier(spec.version))
    elif matches(name, recipes.names("conda-replaced")):
        found.readings.append(f"{text}: left to the wheels and to gpuenv's compiler")
    else:
        found.specs.append(text)


def _place_known_spec(found: CondaFile, text: str, spec: "MatchSpec", recipes: Recipes) -> None:
    entry = recipes.conda_name[str(spec.name.normalized)]
    if entry.package:
        _leave_to_wheel(found, text, entry.package + as_specifier(spec.version))
        if CPU in (spec.build or ""):
            found.backend = CPU
    elif entry.runtime:
        found.runtime = newest_runtime(spec.version) or found.runtime
        found.readings.append(f"{text}: read as a preference for that runtime, which the wheels bring")
    if entry.backend:
        found.backend = entry.backend
        found.readings.append(f"{text}: read as --{entry.backend}")


def _leave_to_wheel(found: CondaFile, text: str, requirement: str) -> None:
    found.pip_lines.append(requirement)
    found.readings.append(f"{text}: read as {requirement}")


def _without_build(text: str) -> str:
    """A build that `conda env export` has pinned may exist only in a channel that was left out."""
    from rattler import MatchSpec

    spec = MatchSpec(text)
    version = spec.version or ""
    if spec.build and not spec.channel and version.startswith("=="):
        return f"{spec.name.normalized}={version.removeprefix('==')}"
    return text


def _python_within(specifier: str) -> str | None:
    """The version that a range names, else one that lies in it, or None if the Python at hand will do."""
    version = specifier.removeprefix("==").removesuffix(".*")
    if "." in version and version.replace(".", "").isdigit():
        return version
    return python_within(specifier)
