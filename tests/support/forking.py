"""Run many command lines quickly: one process imports gpuenv, and forks for each of them.

The commands see the same Linux everywhere: x86-64, with no program or library but those of the simulated machine.
"""

import functools
import importlib
import json
import os
import pkgutil
import platform
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import gpuenv.host.system
from support.machines import SIMULATED, SimulatedSystem

GLIBC_FILE = "/etc/glibc-version"


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Commands:
    def __enter__(self):
        self._server = subprocess.Popen(
            [sys.executable, "-m", "support.forking"],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self

    def __exit__(self, *_):
        self._server.communicate()

    def run(self, arguments, root, folder, environ, python=None):
        """`root` is the simulated machine's, and `python` the version that gpuenv takes its own Python for."""
        job = {"arguments": arguments, "root": str(root), "folder": str(folder), "environ": environ, "python": python}
        print(json.dumps(job), file=self._server.stdin, flush=True)
        return Result(*json.loads(self._server.stdout.readline()))


class SealedSystem(SimulatedSystem):
    default_root = ""

    def __init__(self, environ=os.environ, root=None):
        super().__init__(environ, root or self.default_root)

    def locate(self, path):
        return self.root + path if path.startswith((*SIMULATED, "/usr", "/bin", "/sbin", "/lib", "/etc")) else path

    def platform(self):
        return "Linux", "x86_64"

    def glibc(self):
        return self.read(GLIBC_FILE)


def _import_everything():
    gpuenv.host.system.System = SealedSystem
    for module in pkgutil.walk_packages(gpuenv.__path__, "gpuenv."):
        if (
            not module.name.endswith(("__main__", "_child", "_probe", ".testing"))
            and "platform.windows" not in module.name
        ):
            importlib.import_module(module.name)
    loader = importlib.import_module("gpuenv.catalog.loader")
    loader._shipped = functools.cache(loader._shipped)  # Parsing the recipes takes longer than most commands.
    loader._shipped()
    importlib.import_module("gpuenv.toolchain.loader")._loaders_cache = bytes  # This machine's libraries do not count.


def _become(job, stdout, stderr):
    from gpuenv.cli.main import main

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(stdout.fileno(), 1)
    os.dup2(stderr.fileno(), 2)
    os.chdir(job["folder"])
    os.environ.clear()
    os.environ.update(job["environ"])
    SealedSystem.default_root = job["root"]
    if job["python"]:
        platform.python_version = lambda: job["python"]
    try:
        return main(job["arguments"])
    except SystemExit as stop:
        return stop.code
    except BaseException:
        traceback.print_exc()
        return 70


def _answer(job):
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        if not (child := os.fork()):
            status = _become(job, stdout, stderr)
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        stdout.seek(0)
        stderr.seek(0)
        return Result(status, stdout.read(), stderr.read())


if __name__ == "__main__":
    _import_everything()
    for line in sys.stdin:
        print(json.dumps(_answer(json.loads(line))), flush=True)
