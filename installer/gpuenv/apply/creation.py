"""Make a new environment, or give a conda environment its Python."""

from collections.abc import Mapping

from gpuenv.activation.shells import SHELLS
from gpuenv.activation.venv_scripts import own_script
from gpuenv.clients.conda import Conda
from gpuenv.clients.uv import Uv
from gpuenv.environment.prefix import read_prefix
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.journal.transaction import Transaction
from gpuenv.plan.model import Plan
from gpuenv.platform import PLATFORM
from gpuenv.progress import Progress


def create_environment(
    changes: Transaction,
    plan: Plan,
    conda: Conda,
    python_size_mb: int,
    environ: Mapping[str, str],
    progress: Progress,
) -> None:
    prefix, python, pack = plan.prefix, plan.new_python, plan.pack
    assert python
    changes.scratch()  # Takes the lock.
    if read_prefix(prefix.path).python:
        raise GpuenvError(f"another program has just created {prefix.path}", "Run the command again.")
    if prefix.kind == "conda":
        specs = plan.exact_conda.get("") or [f"python={python.version}", "pip"]
        conda.change_environment(install=specs, channels=() if pack else plan.channels)
        return
    uv = Uv(prefix.path, environ, progress)
    executable = python.executable or uv.find_python(python.version)
    if not executable and pack and "conda-python" not in plan.exact_conda:
        raise Refusal(
            f"the pack is for Python {python.version}, which is not installed", "Install it, or name it with --python."
        )
    if not executable and "conda" in PLATFORM.UNAVAILABLE:
        raise Refusal(
            f"Python {python.version} is not installed",
            f"Install it from python.org or with `uv python install {python.version}`, or name one with --python.",
        )
    if not executable:
        home = prefix.own / "conda-python"
        if draft := conda.stage_private(home, [f"python={python.version}"], python_size_mb):
            changes.place(draft, home)
        executable = str(home / "bin/python")
    progress.step(f"Creating {prefix.path} with Python {python.version}")
    with changes.watch(prefix.path):
        uv.make_venv(executable)
    for shell in SHELLS:
        changes.write(prefix.path / "bin" / shell.venv_script, own_script(prefix.path, shell))
