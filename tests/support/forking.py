"""Run many command lines quickly: one process imports gpuenv, and forks for each of them."""

import atexit
import functools
import importlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

import gpuenv

# Python reads these only as it starts.
AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_PRELOAD")


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Commands:
    def __init__(self, module):
        """That module puts a simulated system in place when it is imported. Its `launch` runs `sys.argv`."""
        self._server = subprocess.Popen(
            [sys.executable, "-m", "support.forking", module],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.communicate()

    def run(self, words, folder, environ, **options):
        """`words` become `sys.argv`, and `launch` gets the options."""
        job = {"words": words, "folder": folder, "environ": environ, "options": options}
        print(json.dumps(job, default=os.fspath), file=self._server.stdin, flush=True)
        return Result(*json.loads(self._server.stdout.readline()))


def run_launcher(command, folder, environ):
    """As subprocess.run does, with no input and the output as text."""
    differing = (name for name, _ in environ.items() ^ os.environ.items())
    if any(name.startswith(AT_START) for name in differing) or threading.current_thread() != threading.main_thread():
        return subprocess.run(
            command, env=environ, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    return subprocess.CompletedProcess(command, *_launchers().run(command[1:], folder, environ))


@functools.cache
def _launchers():
    commands = Commands("launcher")
    atexit.register(commands.__exit__)
    return commands


def _import_everything():
    for module in pkgutil.walk_packages(gpuenv.__path__, "gpuenv."):
        if (
            not module.name.endswith(("__main__", "_child", "_probe", ".testing"))
            and "platform.windows" not in module.name
        ):
            importlib.import_module(module.name)
    loader = importlib.import_module("gpuenv.catalog.loader")
    loader._shipped = functools.cache(loader._shipped)  # Parsing the recipes takes longer than most commands.
    loader._shipped()


def _become(launch, job, stdout, stderr):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(stdout.fileno(), 1)
    os.dup2(stderr.fileno(), 2)
    os.chdir(job["folder"])
    os.environ.clear()
    os.environ.update(job["environ"])
    sys.argv, tempfile.tempdir = job["words"], None
    try:
        return launch(**job["options"])
    except SystemExit as stop:
        return stop.code
    except BaseException:
        traceback.print_exc()
        return 70


def _answer(launch, job):
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        if not (child := os.fork()):
            status = _become(launch, job, stdout, stderr)
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        stdout.seek(0)
        stderr.seek(0)
        return Result(status, stdout.read(), stderr.read())


if __name__ == "__main__":
    launch = importlib.import_module(sys.argv[1]).launch
    _import_everything()
    for line in sys.stdin:
        print(json.dumps(_answer(launch, json.loads(line))), flush=True)
