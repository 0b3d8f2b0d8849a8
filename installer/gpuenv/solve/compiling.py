"""One run of uv's resolver, for the Python and the platform that the plan is for."""

import json
import os
import re
import sys
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuenv import processes
from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import Uv
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Locked
from gpuenv.model.prefix import Prefix
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.privacy import with_addresses_revealed, without_credentials, without_login
from gpuenv.rules.ranges import within
from gpuenv.textfiles import read_toml

_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
_FAILED_NAMELESS = re.compile(r"^error: (The build backend returned|Failed to \w+ requirements from)", re.MULTILINE)
_ANNOTATED = re.compile(r"(?m)^([\w.-]+)(?:==| @ ).*\n((?: +#.*\n)*)")
_REQUIRER = re.compile(r"(?m)# (?:via |  )([\w.-]+)(?: \(.*\))?$")


class Unsolved(GpuenvError):
    """uv found no solution. The message is its explanation."""

    @property
    def neutral(self) -> str:
        """uv calls all that it is asked for the user's, and some of it is gpuenv's."""
        text = self.message.replace("you require", "the list has").replace("your requirements", "these")
        return textwrap.shorten(text, 900)


class Unbuilt(GpuenvError):
    """A source package could not tell its needs. The message is uv's name for it, or empty if it has none yet."""


class Binding(NamedTuple):
    """The one place that a package may come from."""

    url: str
    flat: bool = False
    """It is a list of files, as for --find-links."""


@dataclass(frozen=True)
class Question:
    roots: Sequence[str]
    constraints: Sequence[str] = ()
    excludes: Sequence[str] = ()
    preferences: Mapping[str, str] = field(default_factory=dict)
    links: Sequence[str] = ()
    options: Sequence[str | Path] = ()
    python: str | None = None
    bindings: Mapping[str, Binding] = field(default_factory=dict)
    """Each of these packages is a root too."""
    anywhere: bool = False
    """It is for every system and Python, and not for the environment's."""
    tells_indexes: bool = False
    """The answer is to say which index each package comes from, which takes a second run."""
    tells_requirers: bool = False
    """The same for who requires it."""


class Resolution(NamedTuple):
    packages: dict[str, Locked]
    dropped_extras: list[tuple[str, str]]


class Resolver:
    def __init__(self, target: WheelTarget, prefix: Prefix, folder: Path) -> None:
        self.target, self.folder = target, folder
        self._interpreter = str(prefix.interpreter) if prefix.python else sys.executable

    def stand_ins(self) -> StandIns:
        """An empty set of them."""
        return StandIns(self.folder, str(self.target.tags[0]))

    def ask(self, uv: Uv, question: Question) -> Resolution:
        """Raises Unsolved or Unbuilt, or a GpuenvError where the network fails."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "pylock.toml").write_text(_preferred(question), encoding="utf-8")
        outcome = self._compile(uv, question, folder, "--output-file", folder / "pylock.toml")
        entries = read_toml(folder / "pylock.toml", limit_mb=64).get("packages", ())
        packages = {entry["name"]: _locked(entry, folder, self.target) for entry in entries}
        if question.anywhere:
            packages = {entry["name"]: _with_all_files(packages[entry["name"]], entry, folder) for entry in entries}
        if question.tells_indexes or question.tells_requirers:
            packages = self._annotated(uv, question, folder, packages)
        return Resolution(packages, dropped_extras(outcome))

    def _annotated(self, uv: Uv, question: Question, folder: Path, packages: dict[str, Locked]) -> dict[str, Locked]:
        """A pylock.toml of uv's names neither the indexes nor who requires whom. Its other format does."""
        pins = [f"{package.name}==={package.version}" for package in packages.values() if not package.direct]
        pinned = replace(question, constraints=[*question.constraints, *pins])
        style = ("--emit-index-annotation", "--annotation-style=split")
        try:  # All that it needs has just been cached, unless the user's settings forbid that.
            listing = self._compile(uv, pinned, folder, *style, "--offline").stdout
        except GpuenvError:
            listing = self._compile(uv, pinned, folder, *style).stdout
        annotated = dict(packages)
        for name, remarks in _ANNOTATED.findall(listing):
            index = re.search(r"# from (\S+)", remarks) if question.tells_indexes else None
            requirers = tuple(word for word in _REQUIRER.findall(remarks) if word in packages)
            annotated[name] = replace(packages[name], index=index[1] if index else "", required_by=requirers)
        return annotated

    def _compile(self, uv: Uv, question: Question, folder: Path, *options: str | Path) -> processes.Outcome:
        outcome = uv.run(
            *("pip", "compile", *_write_inputs(question, folder), "--no-header", *options),
            *("--python", self._interpreter, *self._platform_options(question), *question.options),
            links=question.links,
        )
        if not outcome.ok:
            raise failure_of(uv, outcome)
        return outcome

    def _platform_options(self, question: Question) -> list[str]:
        if question.anywhere:
            return ["--universal", "--python-version=3.6"]
        return [
            f"--python-version={question.python or self.target.python}",
            f"--python-platform={self.target.uv_platform}",
        ]


def _write_inputs(question: Question, folder: Path) -> list[str | Path]:
    """Returns the arguments that name the files."""
    files = {
        "requirements": question.roots,
        "constraints": question.constraints,
        "excludes": question.excludes,
        # A source package that builds with the framework must fail at once, and not download a second one.
        "build-constraints": [f"{FRAMEWORK.name}<0"],
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{with_addresses_revealed(line)}\n" for line in lines), encoding="utf-8")
    arguments: list[str | Path] = [folder / "requirements"]
    if question.bindings:
        (folder / "pyproject.toml").write_text(_binding_project(question.bindings), encoding="utf-8")
        arguments.append(folder / "pyproject.toml")
    return arguments + [f"--{n}={(folder / n).as_uri()}" for n, lines in files.items() if lines and n != "requirements"]


def _binding_project(bindings: Mapping[str, Binding]) -> str:
    """Only a project's file can bind a package to an index."""
    import tomlkit  # It is slow to import.

    names = {binding: f"bound-{number}" for number, binding in enumerate(dict.fromkeys(bindings.values()))}
    indexes = [
        {"name": name, "url": binding.url, "explicit": True, "format": "flat" if binding.flat else "simple"}
        for binding, name in names.items()
    ]
    sources = {package: {"index": names[binding]} for package, binding in bindings.items()}
    project = {"name": "your-files", "version": "0", "dependencies": list(bindings)}
    return tomlkit.dumps({"project": project, "tool": {"uv": {"index": indexes, "sources": sources}}})


def _preferred(question: Question) -> str:
    """uv keeps the versions in the file that it is about to write, and a bound package's only if the index is named."""
    entries = []
    for name, version in question.preferences.items():
        keys = {"name": name, "version": version}
        if name in question.bindings:
            keys["index"] = without_login(question.bindings[name].url)
        if within(version, ">=0.dev0"):
            entries.append("[[packages]]\n" + "".join(f"{key} = {json.dumps(text)}\n" for key, text in keys.items()))
    return 'lock-version = "1.0"\ncreated-by = "gpuenv"\n' + ("".join(entries) or "packages = []\n")


def failure_of(uv: Uv, outcome: processes.Outcome) -> GpuenvError:
    """The error for a run of uv's resolver that failed."""
    if failed := _FAILED_BUILD.search(outcome.stderr):
        return Unbuilt(failed[1], output=outcome.stderr)
    if _FAILED_NAMELESS.search(outcome.stderr):
        return Unbuilt("", output=outcome.stderr)
    if "No solution found" in outcome.stderr and not uv.was_turned_away(outcome):
        said = outcome.stderr.partition("No solution found")[2].partition("\n")[2]
        said = re.sub(r"\{[^{}]*\}", "", without_credentials(said))
        return Unsolved(" ".join(said.split()).removeprefix("cause: "), output=outcome.stderr)
    return uv.explain(outcome, "cannot resolve the packages")


def dropped_extras(outcome: processes.Outcome) -> list[tuple[str, str]]:
    """Each package that lacks an extra which was asked of it, with that extra."""
    return re.findall(r"package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`", outcome.stderr)


def _locked(entry: Mapping[str, Any], folder: Path, target: WheelTarget) -> Locked:
    name, version = entry["name"], entry.get("version", "")
    if vcs := entry.get("vcs"):
        url = f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{_inside(vcs)}"
        return Locked(name, version, url, from_source=True, direct=True)
    direct = entry.get("archive") or entry.get("directory")
    files = {_url_of(file, folder): file for file in entry.get("wheels") or [entry.get("sdist") or direct or {}]}
    wheel = target.best_wheel(files)
    url = wheel or list(files)[-1]
    return Locked(
        name,
        version,
        url + _inside(files[url]),
        files[url].get("size"),
        from_source=not wheel and not entry.get("wheels"),
        direct=bool(direct),
        hashes=tuple(f"{algorithm}:{digest}" for algorithm, digest in files[url].get("hashes", {}).items()),
        editable=bool(files[url].get("editable")),
        uploaded=str(files[url].get("upload-time", ""))[:10],
    )


def _with_all_files(package: Locked, entry: Mapping[str, Any], folder: Path) -> Locked:
    wheels = tuple(_url_of(file, folder) for file in entry.get("wheels", ()))
    return replace(package, wheels=wheels, has_source="sdist" in entry)


def _url_of(file: Mapping[str, Any], folder: Path) -> str:
    return str(file.get("url") or Path(os.path.normpath(folder / file.get("path", ""))).as_uri())


def _inside(place: Mapping[str, Any]) -> str:
    return f"#subdirectory={place['subdirectory']}" if place.get("subdirectory") else ""
