"""Real compilers, shells and consumers, fetched once from PyPI and conda-forge into .test-cache."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from gpuenv.clients.conda import Conda
from gpuenv.environment.distributions import read_distributions
from gpuenv.host.system import System
from gpuenv.journal.transaction import Transaction
from gpuenv.progress import Progress

CHECKOUT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("GPUENV_TEST_CACHE") or CHECKOUT / ".test-cache")


def run(*command, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    result.output = result.stdout + result.stderr
    return result


def check(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.output
    return result.stdout


def cached(key, make):
    assert "GPUENV_TEST_OFFLINE" not in os.environ, "mark this test with `downloads`"
    folder = CACHE / hashlib.sha256(key.encode()).hexdigest()[:12]
    CACHE.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not os.path.exists(f"{folder}.done"):
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            Path(f"{folder}.done").write_text(key)
    return folder


def from_conda_forge(*specs):
    def make(folder):
        Conda(Transaction(folder, "test"), System().glibc(), {}, os.environ, Progress())._rattler(
            folder, folder, specs, ()
        )

    return cached(f"conda-forge {specs}", make)


def from_pypi(*arguments):
    return cached(
        f"PyPI {sys.version} {arguments}", lambda folder: uv_install(sys.executable, "--target", folder, *arguments)
    )


def uv_install(python, *arguments):
    check(find_uv_bin(), "pip", "install", "--quiet", "--python", python, *arguments)


def program(name):
    return shutil.which(name) or str(from_conda_forge(name) / "bin" / name)


def plain_venv(path):
    check(sys.executable, "-m", "venv", "--without-pip", path)
    return path


def site_of(env):
    return next(path for path in env.glob("lib/python3.*/site-packages") if not path.parent.is_symlink())


def activated(env, script, /, **options):
    """Run a script in bash after nothing but the environment's own activation."""
    return run("bash", "-euc", f'. "$0/bin/activate"\n{script}', env, **options)


def versions(env):
    return {name: dist.version for name, dist in read_distributions(site_of(env)).items()}


def path_without_compilers(folder):
    folder.mkdir()
    for tool in Path("/usr/bin").iterdir():
        if not any(word in tool.name for word in ("gcc", "++", "clang", "-linux-gnu-")) and tool.name not in (
            "cc",
            "cpp",
            "as",
            "ld",
        ):
            (folder / tool.name).symlink_to(tool)
    return str(folder)
