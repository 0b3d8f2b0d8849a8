"""One run of uv's resolver, for the Python and the platform that the plan is for."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from packaging.tags import Tag, compatible_tags, cpython_tags

from gpuenv import processes
from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import Uv
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Locked
from gpuenv.plan.planner import Setting
from gpuenv.privacy import without_credentials
from gpuenv.rules.ranges import within
from gpuenv.textfiles import read_toml
from gpuenv.urls import file_name
from gpuenv.versions import major_minor, numbers

_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
_FAILED_NAMELESS = re.compile(r"^error: (The build backend returned|Failed to \w+ requirements from)", re.MULTILINE)


class Unsolved(GpuenvError):
    """uv found no solution. The message is its explanation."""


class Unbuilt(GpuenvError):
    """A source package could not tell its needs. The message is uv's name for it, or empty if it has none yet."""


@dataclass(frozen=True)
class Question:
    roots: Sequence[str]
    constraints: Sequence[str] = ()
    excludes: Sequence[str] = ()
    preferences: Mapping[str, str] = field(default_factory=dict)
    links: Sequence[str] = ()
    options: Sequence[str] = ()
    python: str | None = None


class Resolution(NamedTuple):
    packages: dict[str, Locked]
    urls: dict[str, list[str]]
    """Every file of each package that would do."""
    dropped_extras: list[tuple[str, str]]


class Resolver:
    def __init__(self, setting: Setting, folder: Path) -> None:
        self._folder, self._python = folder, setting.python.version
        prefix, machine, minor = (
            setting.situation.environment.prefix,
            setting.needs.machine,
            numbers(setting.needs.glibc)[1],
        )
        self._interpreter = str(prefix.interpreter) if prefix.python else sys.executable
        # uv names only these.
        self._glibc_minor = max(known for known in (17, 28, *range(31, 41)) if known <= max(minor, 17))
        self._machine, self._abi = machine, "cp" + major_minor(self._python).replace(".", "")

    def stand_ins(self) -> StandIns:
        """An empty set of them."""
        return StandIns(self._folder, f"{self._abi}-{self._abi}-manylinux_2_{self._glibc_minor}_{self._machine}")

    def accepts(self, tags: Iterable[Tag]) -> bool:
        """Whether a wheel with these tags installs there."""
        names = [f"manylinux_2_{minor}" for minor in range(5, self._glibc_minor + 1)] + [
            "manylinux1",
            "manylinux2014",
            "linux",
        ]
        platforms, version = [f"{name}_{self._machine}" for name in names], numbers(self._python)[:2]
        own = {*cpython_tags(version, [self._abi], platforms), *compatible_tags(version, self._abi, platforms)}
        return not own.isdisjoint(tags)

    def ask(self, uv: Uv, question: Question) -> Resolution:
        """Raises Unsolved or Unbuilt, or a GpuenvError where the network fails."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        files = {
            "requirements": question.roots,
            "constraints": question.constraints,
            "excludes": question.excludes,
            # A source package that builds with the framework must fail at once, and not download a second one.
            "build-constraints": [f"{FRAMEWORK.name}<0"],
        }
        for name, lines in files.items():
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        (folder / "pylock.toml").write_text(_preferred(question.preferences), encoding="utf-8")
        outcome = uv.run(
            *("pip", "compile", folder / "requirements", "--output-file", folder / "pylock.toml", "--no-header"),
            *(
                f"--{name}={(folder / name).as_uri()}"
                for name, lines in files.items()
                if lines and name != "requirements"
            ),
            *("--python", self._interpreter, "--python-version", question.python or self._python),
            *("--python-platform", f"{self._machine}-manylinux_2_{self._glibc_minor}", *question.options),
            links=question.links,
        )
        if not outcome.ok:
            raise _failure(uv, outcome)
        return _answer(read_toml(folder / "pylock.toml", limit_mb=64), outcome.stderr, folder)


def _preferred(versions: Mapping[str, str]) -> str:
    """uv keeps the versions in the file that it is about to write."""
    valid = {name: version for name, version in versions.items() if within(version, ">=0.dev0")}
    entries = (f"[[packages]]\nname = {json.dumps(name)}\nversion = {json.dumps(v)}\n" for name, v in valid.items())
    return 'lock-version = "1.0"\ncreated-by = "gpuenv"\n' + ("".join(entries) or "packages = []\n")


def _failure(uv: Uv, outcome: processes.Outcome) -> GpuenvError:
    if failed := _FAILED_BUILD.search(outcome.stderr):
        return Unbuilt(failed[1], output=outcome.stderr)
    if _FAILED_NAMELESS.search(outcome.stderr):
        return Unbuilt("", output=outcome.stderr)
    if "No solution found" in outcome.stderr and not uv.was_turned_away(outcome):
        said = re.sub(r"\{[^{}]*\}", "", outcome.stderr.partition("No solution found")[2].partition("\n")[2])
        return Unsolved(without_credentials(" ".join(said.split()).removeprefix("cause: ")), output=outcome.stderr)
    return uv.explain(outcome, "cannot resolve the packages")


def _answer(lock: Mapping[str, Any], said: str, folder: Path) -> Resolution:
    packages, urls = {}, {}
    for entry in lock.get("packages", ()):
        direct = entry.get("archive") or entry.get("directory") or entry.get("vcs")
        files = entry.get("wheels") or [entry.get("sdist") or direct or {}]
        name = entry["name"]
        urls[name] = [
            file.get("url") or Path(os.path.normpath(folder / file.get("path", ""))).as_uri() for file in files
        ]
        url, size = urls[name][-1], files[-1].get("size")
        from_source = not file_name(url).endswith(".whl")
        packages[name] = Locked(name, entry.get("version", ""), url, size, from_source=from_source, direct=bool(direct))
    dropped = re.findall(r"package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`", said)
    return Resolution(packages, urls, dropped)
