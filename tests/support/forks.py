"""Run the launcher in a fork of a Python that has imported gpuenv, which spares most of a short command's time."""

import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["support.imported"])
# Python reads these only as it starts.
AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_PRELOAD")


def run(command, environ, cwd):
    """As subprocess.run does, with no input and the output as text."""
    if _needs_its_own_python(environ):
        return subprocess.run(command, env=environ, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        fork = FORKS.Process(target=_launch, args=(list(map(str, command[1:])), environ, cwd, outputs))
        _start_server()
        fork.start()
        fork.join()
        return subprocess.CompletedProcess(command, fork.exitcode, *(output.read_text() for output in outputs))


def _needs_its_own_python(environ):
    """Two threads that wait for forks can take each other's exit status."""
    differing = (name for name, _ in environ.items() ^ os.environ.items())
    return any(name.startswith(AT_START) for name in differing) or threading.current_thread() != threading.main_thread()


def _start_server():
    """It does not get this process's import path in every release of Python."""
    with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1])):
        multiprocessing.forkserver.ensure_running()


def _launch(words, environ, cwd, outputs):
    import launcher

    for descriptor, output in enumerate(outputs, 1):
        os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update({name: os.fspath(value) for name, value in environ.items()})
    os.chdir(cwd)
    sys.argv, tempfile.tempdir = words, None
    sys.exit(launcher.launch())
