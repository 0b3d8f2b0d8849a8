"""conda packages: in private prefixes through py-rattler, and in a conda environment through its own tool."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv import processes
from gpuenv.clients.conda_settings import CondaSettings, conda_settings
from gpuenv.clients.disk import check_space
from gpuenv.errors import GpuenvError
from gpuenv.journal.transaction import Transaction, disk_full
from gpuenv.model.packs import PackSource
from gpuenv.platform import PLATFORM
from gpuenv.privacy import concealed, revealed, without_credentials
from gpuenv.progress import Progress
from gpuenv.wording import some_of

_CHILD = Path(__file__).with_name("rattler_child.py")
_SPECS_FILE = "conda-meta/gpuenv-specs"


class Conda:
    def __init__(
        self,
        changes: Transaction,
        glibc: str,
        virtual: Mapping[str, str],
        environ: Mapping[str, str],
        progress: Progress,
        pack: PackSource | None = None,
        exact: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`exact` has, by the folder of a private prefix, the very packages to take in place of a solve."""
        self._changes, self._environ, self._progress = changes, environ, progress
        self._pack, self._exact = pack, exact or {}
        # They describe the target, so that a machine with no GPU solves as the target would.
        kernel = re.split(r"[^\d.]", PLATFORM.release())[0].strip(".") or "0"
        self._virtual = {"__unix": "0", "__linux": kernel, "__glibc": glibc, **virtual}

    def stage_private(self, folder: Path, specs: Sequence[str], size_mb: int, anew: bool = False) -> Path | None:
        """Prepare a prefix for `folder`, or return None if it holds these specs already."""
        wanted, record = "".join(f"{spec}\n" for spec in specs), folder / _SPECS_FILE
        if not anew and record.is_file() and record.read_text() == wanted:
            return None
        self._progress.step(f"{'Unpacking' if self._pack else 'Downloading'} {', '.join(specs)}")
        check_space(folder, folder, size_mb, False, self._environ)
        draft = self._changes.scratch()
        self._rattler(draft, folder, self._exact.get(folder.name, specs), ())
        _conceal_records(draft)
        (draft / _SPECS_FILE).write_text(wanted)
        return draft

    def change_environment(
        self, install: Sequence[str] = (), remove: Sequence[str] = (), channels: Sequence[str] = ()
    ) -> None:
        """`channels` are the user's, in their order. conda-forge comes last unless it is among them."""
        prefix, tool = self._changes.prefix, None if self._pack else self._users_tool()
        doing = f"Installing {some_of(install)}" if install else f"Removing {some_of(remove)}"
        self._progress.step(f"{doing} with {os.path.basename(tool) if tool else 'py-rattler'}")
        with self._changes.watch(prefix, shared=any(prefix.glob("conda-meta/*.json"))):
            (prefix / "conda-meta").mkdir(exist_ok=True)
            if not (prefix / "conda-meta/history").exists():
                (prefix / "conda-meta/history").touch()  # Its presence is what makes a folder a conda environment.
            if not tool:
                self._rattler(prefix, prefix, install, remove, channels)
            else:
                self._with_tool(tool, install, remove, channels)
            _conceal_records(prefix)

    def _with_tool(self, tool: str, install: Sequence[str], remove: Sequence[str], channels: Sequence[str]) -> None:
        prefix = self._changes.prefix
        settings = conda_settings(prefix, self._environ)
        variables = settings.variables | {
            f"CONDA_OVERRIDE_{n[2:].upper()}": v for n, v in self._virtual.items() if n not in ("__unix", "__linux")
        }
        # --force leaves the packages that depend on these alone.
        action = (
            ["install", *_channel_option(settings.among(channels), variables), *map(revealed, install)]
            if install
            else ["remove", "--force", *remove]
        )
        outcome = processes.run([tool, *action, "-y", "-p", prefix], timeout=None, environ=variables)
        if not outcome.ok:
            # The solver's explanation is a tree, of which only the first line says "error".
            said = re.sub(r"(?m)^warning.*", "", outcome.stderr).strip()
            raise self._failure(said or outcome.complaint(lines=10), install, remove, settings)

    def _users_tool(self) -> str | None:
        named = (self._environ.get(name) for name in ("CONDA_EXE", "MAMBA_EXE"))
        programs = (*filter(None, named), "micromamba", "mamba", "conda")
        return next(filter(None, (shutil.which(name, path=self._environ.get("PATH")) for name in programs)), None)

    def _rattler(
        self,
        prefix: Path,
        final_prefix: Path,
        specs: Sequence[str],
        remove: Sequence[str],
        channels: Sequence[str] = (),
    ) -> None:
        settings = conda_settings(self._changes.prefix, self._environ)
        if self._pack:
            settings = CondaSettings((self._pack.folder / "conda").as_uri(), settings.variables)
        job = {
            "prefix": str(prefix),
            "final_prefix": str(final_prefix),
            "specs": list(map(revealed, specs)),
            "remove": remove,
            "virtual": self._virtual,
        }
        outcome = processes.run(
            [
                sys.executable,
                "-c",
                f"import runpy; runpy.run_path({str(_CHILD)!r}, run_name='__main__')",
                json.dumps(job),
            ],
            timeout=None,
            environ=settings.variables
            | {"GPUENV_CONDA_CHANNEL": "\n".join(settings.among([c for c in channels if c != "defaults"]))},
            cwd=Path("/"),
            on_stderr_line=self._report,
        )
        if not outcome.ok:
            raise self._failure(outcome.stdout.strip() or outcome.complaint(), specs, remove, settings)

    def _report(self, line: str) -> None:
        if (found := re.fullmatch(r"transfer (\S+) (\d+) (\d+)", line)) and int(found[3]) >= 1 << 20:
            self._progress.transfer(found[1], int(found[2]), int(found[3]))

    def _failure(self, said: str, specs: Sequence[str], remove: Sequence[str], settings: CondaSettings) -> GpuenvError:
        if re.search("No space left|quota exceeded", said):
            return disk_full(f"{self._changes.prefix} or conda's package cache")
        what = f"install {', '.join(specs[:8])} from {settings.channel}" if specs else f"remove {', '.join(remove)}"
        detail = "".join(f"\n  {line}" for line in said.splitlines()[:12] if line.strip())
        return GpuenvError(
            without_credentials(f"cannot {what}:{detail}"),
            "The environment is as it was. Check the names and versions, the network, and your .condarc.",
        )


def scratch_python(folder: Path, version: str, glibc: str, environ: Mapping[str, str]) -> str:
    """conda-forge's Python in a folder that is thrown away. Its download stays in the cache."""
    home = folder / "python"
    Conda(Transaction(home, "plan"), glibc, {}, environ, Progress())._rattler(home, home, [f"python={version}"], ())
    return str(home / "bin/python")


def _conceal_records(prefix: Path) -> None:
    """conda's tools write a channel's address into their records, with some of the secrets that it may hold."""
    for file in (*prefix.glob("conda-meta/*.json"), *prefix.glob("conda-meta/history")):
        text = file.read_text(errors="surrogateescape")
        if (cleaned := concealed(text)) != text:
            file.unlink()  # The snapshot may hold a link to it.
            file.write_text(cleaned, errors="surrogateescape")


def _channel_option(channels: Sequence[str], variables: dict[str, str]) -> list[str]:
    """Channels whose address holds a secret go into `variables`, where other users cannot read it."""
    if all(without_credentials(channel) == channel for channel in channels):
        return ["--override-channels", *(word for channel in channels for word in ("-c", channel))]
    variables.update(dict.fromkeys(("CONDA_CHANNELS", "MAMBA_CHANNELS"), ",".join(channels)))
    return []
