"""An environment.yml. Its GPU pins join the one solve, and the rest is left to conda."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches
from gpuenv.environment.interpreters import python_within
from gpuenv.errors import Refusal
from gpuenv.model.vendors import CPU, BackendName
from gpuenv.textfiles import read_user_text
from gpuenv.versions import major_minor, numbers

_SPEC = re.compile(
    r"(?:(?P<channel>[^:\s]+)::)?(?P<name>[\w.-]+)\s*(?P<version>[<>=!~]*\s*[^=\s]*(?:(?<=[<>!])=[^=\s]*)*)(?:[= ].*)?"
)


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
    """By its ending."""
    return name.lower().endswith((".yml", ".yaml"))


def read_conda_file(path: Path, recipes: Recipes) -> CondaFile:
    """Up to 1 MB."""
    import yaml

    try:
        # Every value as text: `python=3.10` must not become 3.1, nor a name such as `no` false.
        data = yaml.load(read_user_text(path, limit_mb=1), yaml.BaseLoader)
        found = CondaFile(data.get("name") or None, data.get("prefix") or None, _variables(data, path))
        listed, vendors = data.get("channels") or (), recipes.names("conda-vendor-channels")
        dropped = [channel for channel in listed if matches(channel.rpartition("anaconda.org/")[2], vendors)]
        found.channels = [channel for channel in listed if channel not in dropped] or ["conda-forge"]
        for entry in data["dependencies"]:
            if isinstance(entry, dict):
                found.pip_lines += (line.strip() for line in entry["pip"] or ())
            else:
                _read_spec(found, entry.strip(), recipes)
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise Refusal(
            f"{path} is not a conda environment file: {cause}", "It needs a list of `dependencies`."
        ) from None
    if dropped:
        # A build that `conda env export` has pinned may exist only there.
        found.specs = [re.sub(r"^([\w.-]+==?[^=]+)=.*", r"\1", spec) for spec in found.specs]
        found.readings.append(f"channels {', '.join(dropped)}: left out, with any pins of builds; wheels replace them")
    return found


def _variables(data: dict[str, Any], path: Path) -> dict[str, str]:
    variables = {name: value.strip() for name, value in (data.get("variables") or {}).items()}
    if wrong := [name for name in variables if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)]:
        raise Refusal(f"{path}: {wrong[0]!r} is not the name of a variable", "Use letters, digits and underscores.")
    return variables


def _read_spec(found: CondaFile, spec: str, recipes: Recipes) -> None:
    parts = _SPEC.fullmatch(re.sub(r"\s*([,|])\s*([<>=!~]*)\s*", r"\1\2", spec))
    name, version = (parts["name"].lower(), _as_specifier(parts["version"])) if parts else ("", "")
    entry = recipes.conda_name.get(name)
    package = entry.package if entry else name if name in recipes.packages_by_name else ""
    if name == "python":
        found.python = _python_within(version)
    elif package:
        found.pip_lines.append(f"{package}{version}")
        found.readings.append(f"{spec}: read as {package}{version}")
        if entry and re.search(rf"[= ][\w.*]*(?<![a-z]){CPU}[\w*]*$", spec):
            found.backend = CPU
    elif entry and entry.runtime:
        found.runtime = major_minor(version.lstrip("=")) or found.runtime
        found.readings.append(f"{spec}: read as a preference for that runtime, which the wheels bring")
    elif not entry and matches(name, recipes.names("conda-replaced")):
        found.readings.append(f"{spec}: left to the wheels and to gpuenv's compiler")
    elif not entry:
        found.specs.append(spec)
    if entry and entry.backend:
        found.backend = entry.backend
        found.readings.append(f"{spec}: read as --{entry.backend}")


def _as_specifier(version: str) -> str:
    """conda's `=2.1` and `2.1*` mean `==2.1.*`."""
    version = version.replace(" ", "").partition("|")[0]
    if version.startswith(("<", ">", "!", "~")) or not version.strip("=*"):
        return version.strip("*") if version.strip("=*") else ""
    number = version.strip("=*.")
    exact = len(numbers(number)) >= 3 or (version.startswith("==") and "*" not in version)
    return f"=={number}" if exact else f"=={number}.*"


def _python_within(specifier: str) -> str | None:
    if exact := re.fullmatch(r"==(3\.\d+(\.\d+)?)(\.\*)?", specifier):
        return exact[1]
    return python_within(specifier)
