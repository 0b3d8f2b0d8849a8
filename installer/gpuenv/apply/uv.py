"""Running uv, and turning its failures into one clear error."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from gpuenv import processes
from gpuenv.apply.index_settings import uv_variables
from gpuenv.errors import GpuenvError
from gpuenv.journal.transaction import disk_full
from gpuenv.privacy import without_credentials
from gpuenv.progress import Progress

_DOWNLOAD = re.compile(r"\s*Download(ing|ed) (\S+)(?: \(([\d.]+)([KMG])iB\))?")
BUILD_FAILED = re.compile("Failed to build|The build backend returned an error")
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_UNREACHABLE = re.compile(
    r"Failed to (fetch|download)|error sending request|timed out|Network connectivity|could not be queried"
)


class Uv:
    def __init__(self, prefix: Path, environ: Mapping[str, str], progress: Progress) -> None:
        self._prefix = prefix
        self.variables = uv_variables(prefix, environ)
        self._progress = progress
        self._sizes: dict[str, int] = {}

    def _run(self, *arguments: str | Path, index: str | None = None) -> processes.Outcome:
        from uv import find_uv_bin

        # The address may hold a password, so it stays off the command line.
        variables = self.variables | ({"UV_DEFAULT_INDEX": index} if index else {})
        command = [find_uv_bin(), "--no-config", "--color=never", "--no-python-downloads", *arguments]
        return processes.run(command, timeout=None, environ=variables, on_stderr_line=self._report)

    def _report(self, line: str) -> None:
        if found := _DOWNLOAD.match(line):
            if found[3]:
                self._sizes[found[2]] = int(float(found[3]) * _UNITS[found[4]])
            size = self._sizes.get(found[2], 1)
            self._progress.transfer(found[2], 0 if found[1] == "ing" else size, size)

    def cache_folder(self) -> Path:
        default = platformdirs.user_cache_path("uv")
        return Path(self.variables.get("UV_CACHE_DIR") or default).absolute()

    def find_python(self, version: str) -> str | None:
        outcome = self._run("python", "find", "--system", "--no-project", f"cpython@{version}")
        return outcome.stdout.strip() if outcome.ok else None

    def make_venv(self, python: str) -> None:
        outcome = self._run("venv", "--no-project", "--allow-existing", "--python", python, self._prefix)
        if not outcome.ok:
            raise self._failure(outcome, f"cannot make a venv from {python}")

    def install(
        self,
        stage: Path,
        requirements: Sequence[str],
        constraints: Path,
        index: str | None,
        options: Sequence[str] = (),
    ) -> str:
        """Install into `stage` for the environment's Python, from `index` alone or else PyPI. Returns uv's report."""
        outcome = self._run(
            *("pip", "install", "--python", self._prefix / "bin/python", "--prefix", stage),
            *("--constraints", constraints.as_uri(), *options, "--", *requirements),
            index=index,
        )
        if outcome.ok:
            return outcome.stderr
        where = without_credentials(index or self.variables.get("UV_DEFAULT_INDEX") or "PyPI")
        if BUILD_FAILED.search(outcome.stderr):
            raise self._failure(outcome, "a source package does not build", "See its own build instructions.")
        if "Hash mismatch" in outcome.stderr:
            raise self._failure(outcome, "a download does not have the expected hash", "Check the hash and the index.")
        if _UNREACHABLE.search(outcome.stderr):
            way_out = "name a mirror with --index-url" if index else "correct the mirror in pip's or uv's settings"
            raise self._failure(outcome, f"cannot download from {where}", f"Check the network and proxy, or {way_out}.")
        raise self._failure(
            outcome,
            f"cannot install {', '.join(requirements[:8]) or 'the requirements'} from {where}",
            "Check the names and versions; --torch or a recipe (docs/recipes.md) chooses other builds.",
        )

    def _failure(self, outcome: processes.Outcome, summary: str, hint: str = "") -> GpuenvError:
        if re.search("No space left|quota exceeded", outcome.stderr):
            return disk_full(f"{self._prefix} or uv's cache {self.cache_folder()}")
        said = outcome.stderr[max(outcome.stderr.find("error: "), 0) :].removeprefix("error: ")
        lines = [line.strip().removeprefix("cause: ") for line in said.splitlines() if line.strip()]
        lines = lines if len(lines) <= 12 else [*lines[:4], "...", *lines[-7:]]
        detail = without_credentials("".join(f"\n  {line}" for line in lines))
        return GpuenvError(f"{summary}:{detail}", f"The environment is as it was. {hint}".strip(), outcome.stderr)
