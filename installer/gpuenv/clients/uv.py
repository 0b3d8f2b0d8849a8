"""Running uv, and turning its failures into one clear error."""

import contextlib
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from gpuenv import processes
from gpuenv.clients.index_settings import (
    has_uv_settings,
    project_variables,
    users_options,
    users_variables,
    uv_variables,
)
from gpuenv.clients.pypi_caching import pypi_address, pypi_caching
from gpuenv.environment.prefix import read_prefix
from gpuenv.errors import GpuenvError
from gpuenv.journal.transaction import disk_full
from gpuenv.model.lock import Locked
from gpuenv.model.requested import DEFAULT_INDEX, RequirementSet
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.platform import PLATFORM
from gpuenv.privacy import expanded, revealed, with_addresses_revealed, without_credentials, without_login
from gpuenv.progress import ALL_WHEELS, Progress
from gpuenv.wording import some_of

_DOWNLOAD = re.compile(r"\s*Download(ing|ed) (\S+)(?: \(([\d.]+)([KMG])iB\))?")
_BUILD_FAILED = re.compile("Failed to build|The build backend returned an error")
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_UNREACHABLE = re.compile(
    r"Failed to (fetch|download)|error sending request|timed out|Network connectivity|could not be queried"
)
_TURNED_AWAY = re.compile(r"401 Unauthorized|403 Forbidden|[Mm]issing credentials|valid authentication credentials")
_COMPILER_ERROR = re.compile(r"#error|\b(?:fatal )?error\b[ :]|nvcc fatal|CMake Error|^\w+Error\b")


class Unreachable(GpuenvError):
    """An index or a file could not be fetched."""


class Uv:
    """With `sources`, uv reads the user's own settings. Without, it sees one index: `index`, or else PyPI."""

    def __init__(
        self,
        prefix: Path,
        environ: Mapping[str, str],
        progress: Progress,
        index: str | None = None,
        sources: RequirementSet | None = None,
        folder: Path | None = None,
    ) -> None:
        """`folder` is where uv runs, and so finds a project's settings."""
        self._prefix, self._progress, self._index, self._folder = prefix, progress, index, folder
        sources = None if sources is None or sources.pypi_alone else sources
        self._isolated = sources is None
        self._options: list[str] = []
        self._sizes: dict[str, int] = {}
        self._fetched = 0
        # Addresses may hold passwords, so they stay off the command line.
        if sources is None:
            self.variables = uv_variables(prefix, environ) | _only_index(index)
            return
        self._options = users_options(prefix, environ)
        spelt_out = sources.with_addresses(lambda url: default_index(prefix, environ) if url == DEFAULT_INDEX else url)
        self.variables = users_variables(prefix, environ, spelt_out, folder or Path())
        if sources.fallback_indexes:
            self._search_in_order(
                [self.variables.get("UV_INDEX", ""), revealed(sources.index) or default_index(prefix, environ)],
                list(map(revealed, spelt_out.fallback_indexes)),
            )

    @classmethod
    def in_project(cls, prefix: Path, environ: Mapping[str, str], progress: Progress, folder: Path) -> "Uv":
        """As the user's own uv would run in this project."""
        uv = cls(prefix, environ, progress, folder=folder)
        uv._isolated, uv.variables = False, project_variables(prefix, environ, folder)
        return uv

    def _search_in_order(self, first: Sequence[str], fallbacks: Sequence[str]) -> None:
        """uv asks its default index last, so the last fallback takes that place."""
        self.variables["UV_INDEX"] = " ".join([*first, *fallbacks[:-1]]).strip()
        self.variables["UV_DEFAULT_INDEX"] = fallbacks[-1]
        self.variables["UV_INDEX_STRATEGY"] = "unsafe-first-match"

    def run(self, *arguments: str | Path, links: Sequence[str] = ()) -> processes.Outcome:
        """`links` come on top of the user's own."""
        from uv import find_uv_bin

        places = ",".join(filter(None, (*links, self.variables.get("UV_FIND_LINKS"))))
        variables = {
            name: value
            for name, value in (self.variables | {"UV_FIND_LINKS": places}).items()
            if value or name[:3] != "UV_"
        }
        own = [option for option in self._options if option not in arguments]
        with self._settings_for(arguments) as settings:
            command = [find_uv_bin(), *settings, "--color=never", "--no-python-downloads"]
            return processes.run(
                [*command, *arguments[:2], *own, *arguments[2:]],
                timeout=None,
                environ=variables,
                cwd=self._folder,
                on_stderr_line=self._report,
            )

    def _settings_for(self, arguments: Sequence[str | Path]) -> contextlib.AbstractContextManager[list[str]]:
        """The options that say which settings files uv reads."""
        asks_pypi = arguments[0] == "pip" and not self.variables.get("UV_DEFAULT_INDEX") and not self._index
        if asks_pypi and (self._isolated or not has_uv_settings(self.variables, self._folder or Path())):
            return pypi_caching(self.variables)
        return contextlib.nullcontext(["--no-config"] if self._isolated else [])

    def _report(self, line: str) -> None:
        if found := _DOWNLOAD.match(line):
            if found[3]:
                self._sizes[found[2]] = int(float(found[3]) * _UNITS[found[4]])
            size = self._sizes.get(found[2], 1)
            # uv tells only when each download starts and ends, so their sum is what has a rate.
            self._fetched += size if found[1] == "ed" else 0
            self._progress.transfer(ALL_WHEELS, self._fetched, sum(self._sizes.values()))
            self._progress.transfer(found[2], 0 if found[1] == "ing" else size, size)

    def only_index(self) -> str:
        """The one server that it takes packages from. Empty where there may be others."""
        links, further = self.variables.get("UV_FIND_LINKS", ""), ("UV_INDEX", "UV_EXTRA_INDEX_URL")
        if "http" in links or any(map(self.variables.get, further)):
            return ""
        if not self._isolated and has_uv_settings(self.variables, self._folder or Path()):
            return ""
        return self.variables.get("UV_DEFAULT_INDEX") or pypi_address(self.variables)

    def cache_folder(self) -> Path:
        return Path(
            self.variables.get("UV_CACHE_DIR") or platformdirs.user_cache_path("uv", appauthor=False)
        ).absolute()

    def find_python(self, version: str) -> str | None:
        outcome = self.run("python", "find", "--system", "--no-project", f"cpython@{version}")
        return outcome.stdout.strip() if outcome.ok else None

    def make_venv(self, python: str) -> None:
        outcome = self.run("venv", "--no-project", "--allow-existing", "--python", python, self._prefix)
        if not outcome.ok:
            raise self._failure(outcome, f"cannot make a venv from {python}")

    def install(
        self,
        stage: Path,
        requirements: Sequence[str],
        constraints: Path,
        options: Sequence[str] = (),
        links: Sequence[str] = (),
    ) -> str:
        """Install lines of a requirements file into `stage`, for the environment's Python. Returns uv's report."""
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="gpuenv-", suffix=".txt") as file:
            file.writelines(f"{with_addresses_revealed(line)}\n" for line in requirements)
            file.flush()
            outcome = self.run(
                *(
                    "pip",
                    "install",
                    "--python",
                    read_prefix(self._prefix).interpreter,
                    "--prefix",
                    stage,
                    "--requirements",
                    file.name,
                ),
                *("--constraints", constraints.as_uri(), *options),
                links=links,
            )
        if outcome.ok:
            return outcome.stderr
        raise self.explain(
            outcome, f"cannot install {some_of([line.partition(' --hash')[0] for line in requirements], most=8)}"
        )

    def unpack(self, requirement: str, site: Path, target: WheelTarget) -> None:
        """Put one wheel's files into a folder, to be read. If that fails, the folder stays empty."""
        platform = (f"--python-version={target.python}", f"--python-platform={target.uv_platform}")
        options = ("--no-deps", "--only-binary=:all:", "--python", sys.executable, "--target", site)
        self.run("pip", "install", *options, *platform, "--", requirement)

    def install_files(self, stage: Path, packages: Sequence[Locked], options: Sequence[str] = ()) -> str:
        """Install exactly these files into `stage`. No index is asked. Returns uv's report."""
        import tomlkit  # It is slow to import.

        lock = {"lock-version": "1.0", "created-by": "gpuenv", "packages": list(map(_lock_entry, packages))}
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
            (file := Path(folder, "pylock.toml")).write_text(tomlkit.dumps(lock), encoding="utf-8")
            python = read_prefix(self._prefix).interpreter
            outcome = self.run("pip", "install", "--python", python, "--prefix", stage, "-r", file, *options)
        if outcome.ok:
            return outcome.stderr
        raise self.explain(outcome, f"cannot install {some_of([package.name for package in packages], most=8)}")

    @staticmethod
    def was_turned_away(outcome: processes.Outcome) -> bool:
        """Whether an index asked for a login."""
        return bool(_TURNED_AWAY.search(outcome.stderr))

    def explain(self, outcome: processes.Outcome, summary: str) -> GpuenvError:
        """`summary` serves where the cause is none of the usual ones."""
        where = self._index or self.variables.get("UV_DEFAULT_INDEX") or "PyPI"
        if re.search("No space left|quota exceeded|os error 112", outcome.stderr):
            return disk_full(f"{self._prefix} or uv's cache {self.cache_folder()}")
        if _BUILD_FAILED.search(outcome.stderr):
            return build_failure(outcome.stderr)
        if "Hash mismatch" in outcome.stderr:
            return self._failure(outcome, "a download does not have the expected hash", "Check the hash and the index.")
        if self.was_turned_away(outcome):
            return self._failure(
                outcome,
                "an index refuses the login, or asks for one",
                "Give or correct its credentials, in ~/.netrc for example.",
            )
        if _UNREACHABLE.search(outcome.stderr):
            way_out = (
                "name a mirror with --index-url" if self._index else "correct the mirror in pip's or uv's settings"
            )
            return self._failure(
                outcome, f"cannot download from {where}", f"Check the network and proxy, or {way_out}.", Unreachable
            )
        return self._failure(
            outcome,
            f"{summary} from {where}",
            "Check the names and versions, and that the index answers with packages and not with a login page. "
            "--torch or a recipe (docs/recipes.md) chooses other builds.",
        )

    def _failure(
        self, outcome: processes.Outcome, summary: str, hint: str = "", kind: type[GpuenvError] = GpuenvError
    ) -> GpuenvError:
        said = outcome.stderr[max(outcome.stderr.find("error: "), 0) :].removeprefix("error: ")
        lines = [line.strip().removeprefix("cause: ") for line in said.splitlines() if line.strip()]
        lines = lines if len(lines) <= 12 else [*lines[:4], "...", *lines[-7:]]
        message = without_credentials(f"{summary}:" + "".join(f"\n  {line}" for line in lines))
        return kind(message, f"The environment is as it was. {hint}".strip(), outcome.stderr)


def _only_index(index: str | None) -> dict[str, str]:
    if not index or index.endswith(".whl"):
        return {}
    return {"UV_FIND_LINKS" if index.endswith(".html") else "UV_DEFAULT_INDEX": revealed(index)}


def default_index(prefix: Path, environ: Mapping[str, str]) -> str:
    """The URL of the user's mirror of PyPI, or else the one that uv has for PyPI."""
    variables = uv_variables(prefix, environ)
    return variables.get("UV_DEFAULT_INDEX") or pypi_address(variables)


def _lock_entry(package: Locked) -> dict[str, object]:
    """With its index, uv finds the file in its cache."""
    url = revealed(package.url)
    place = {"path": PLATFORM.path_of_url(url)} if url.startswith("file:") else {"url": url}
    file = {**place, "hashes": dict(digest.split(":", 1) for digest in package.hashes)}
    entry = {"name": package.name, "version": package.version}
    if "://" in expanded(package.index):
        entry["index"] = without_login(revealed(package.index))
    return {**entry, "sdist": file} if package.from_source else {**entry, "wheels": [file]}


def build_failure(said: str) -> GpuenvError:
    """The compiler's own first errors, and a log that outlives the change."""
    folder = platformdirs.user_cache_path("gpuenv") / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    handle, log = tempfile.mkstemp(dir=folder, prefix="build-", suffix=".log")
    with open(handle, "w", encoding="utf-8") as stream:
        stream.write(without_credentials(said))
    subject = re.search(r"Failed to (?:download and )?build `([^`]+)`", said)
    lines = [line.strip() for line in said[subject.end() if subject else 0 :].splitlines() if line.strip()]
    errors = [line for line in dict.fromkeys(lines) if _COMPILER_ERROR.search(line) and "build backend" not in line]
    detail = "".join(f"\n  {line[:300]}" for line in errors[:6] or lines[-8:])
    return GpuenvError(
        without_credentials(f"{subject[1] if subject else 'a source package'} does not build:{detail}"),
        f"The environment is as it was. The whole log is {log}",
        said,
    )
