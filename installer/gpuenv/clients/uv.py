"""Running uv, and turning its failures into one clear error."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from gpuenv import processes
from gpuenv.clients.index_settings import users_options, users_variables, uv_variables
from gpuenv.environment.prefix import read_prefix
from gpuenv.errors import GpuenvError
from gpuenv.journal.transaction import disk_full
from gpuenv.model.wishes import Wanted
from gpuenv.privacy import without_credentials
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
        sources: Wanted | None = None,
    ) -> None:
        self._prefix, self._progress, self._index = prefix, progress, index
        self._isolated = sources is None
        # Addresses may hold passwords, so they stay off the command line.
        self.variables = uv_variables(prefix, environ) if sources is None else users_variables(prefix, environ, sources)
        if index and index.endswith((".html", ".whl")):
            self.variables["UV_FIND_LINKS"] = index if index.endswith(".html") else ""
        elif index:
            self.variables["UV_DEFAULT_INDEX"] = index
        self._options = [] if sources is None else users_options(prefix, environ)
        self._sizes: dict[str, int] = {}
        self._fetched = 0

    def run(self, *arguments: str | Path, links: Sequence[str] = ()) -> processes.Outcome:
        """`links` come on top of the user's own."""
        from uv import find_uv_bin

        places = ",".join(filter(None, (*links, self.variables.get("UV_FIND_LINKS"))))
        variables = {
            name: value
            for name, value in (self.variables | {"UV_FIND_LINKS": places}).items()
            if value or name[:3] != "UV_"
        }
        command = [
            find_uv_bin(),
            *(["--no-config"] if self._isolated else []),
            "--color=never",
            "--no-python-downloads",
        ]
        own = [option for option in self._options if option not in arguments]
        return processes.run(
            [*command, *arguments[:2], *own, *arguments[2:]],
            timeout=None,
            environ=variables,
            on_stderr_line=self._report,
        )

    def _report(self, line: str) -> None:
        if found := _DOWNLOAD.match(line):
            if found[3]:
                self._sizes[found[2]] = int(float(found[3]) * _UNITS[found[4]])
            size = self._sizes.get(found[2], 1)
            # uv tells only when each download starts and ends, so their sum is what has a rate.
            self._fetched += size if found[1] == "ed" else 0
            self._progress.transfer(ALL_WHEELS, self._fetched, sum(self._sizes.values()))
            self._progress.transfer(found[2], 0 if found[1] == "ing" else size, size)

    def cache_folder(self) -> Path:
        return Path(self.variables.get("UV_CACHE_DIR") or platformdirs.user_cache_path("uv")).absolute()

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
            file.writelines(f"{line}\n" for line in requirements)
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

    @staticmethod
    def was_turned_away(outcome: processes.Outcome) -> bool:
        """Whether an index asked for a login."""
        return bool(_TURNED_AWAY.search(outcome.stderr))

    def explain(self, outcome: processes.Outcome, summary: str) -> GpuenvError:
        """`summary` serves where the cause is none of the usual ones."""
        where = self._index or self.variables.get("UV_DEFAULT_INDEX") or "PyPI"
        if re.search("No space left|quota exceeded", outcome.stderr):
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
