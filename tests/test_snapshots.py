"""Whole plans and refusals, as text and as JSON, so that a change of behaviour shows as a diff.

snapshots/table.py lists the commands. GPUENV_TEST_UPDATE=1 rewrites the recorded files.
"""

import difflib
import json
import os
import platform
import re
import shlex
import sys
import zipfile
from pathlib import Path

import pytest

from snapshots import world
from snapshots.table import TABLE
from support.forking import Commands
from support.machines import Machine
from support.tools import plain_venv, site_of
from support.wheels import Index, build_wheel

pytestmark = pytest.mark.slow
RECORDED = Path(__file__).with_name("snapshots")
PYTHON_AT_HAND = "3.12.3"
# A real venv has the Python that runs the tests. The recipes treat these alike for the table's packages.
ALIKE_PYTHONS = ("3.11", "3.12")
THIS_PYTHON = "{}.{}".format(*sys.version_info)
# These follow from the backend and the targets, so the file of hosts alone records them.
ACTIVATION_KEYS = ("variables", "cleared")


class Stage:
    """Makes each machine and environment once, and runs the table's rows among them."""

    def __init__(self, folder, commands, pypi, vendor):
        self.folder, self.commands, self.pypi, self.vendor = folder, commands, pypi, vendor
        self.work = folder / "work"
        for name, text in world.FILES.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text)
        world.fill_pypi(pypi)
        world.fill_vendor(vendor)

    def machine(self, name):
        if not (root := self.folder / name).exists():
            world.both(world.linux(), world.HOSTS[name])(Machine(root))
        return root

    def environment(self, name):
        path = self.folder / "envs" / (name or "new")
        if not name or path.exists():
            return path
        site = site_of(plain_venv(path))
        for package in world.ENVIRONMENTS[name]:
            with zipfile.ZipFile(self.wheel(*package)) as wheel:
                wheel.extractall(site)
        if name in world.MANAGED:
            host, command = world.MANAGED[name]
            result = self.run(host, self.words(command, path))
            assert (path / "etc/gpuenv/state.json").exists(), result
        return path

    def wheel(self, name, version, *content):
        if content:
            return build_wheel(self.folder / "wheels", name, version, *content)
        return next((self.pypi.folder / name).glob(f"*-{version}-*.whl"))

    def words(self, command, env):
        return [*shlex.split(command.replace("VENDOR", self.vendor.url)), "--env", str(env)]

    def run(self, host, arguments, python=None):
        root = self.machine(host)
        environ = {
            "HOME": str(self.folder / "home"),
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "LD_LIBRARY_PATH": str(root / "lib"),
            "GPUENV_DEBUG": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_DEFAULT_INDEX": self.pypi.url,
            # The toy index is no proxy, so a request for any other host ends here.
            "HTTPS_PROXY": self.pypi.url,
            "NO_PROXY": "127.0.0.1",
        }
        return self.commands.run(["gpuenv", root, *arguments], self.work, environ, python=python)

    def record(self, row, omitted):
        place, command = row.split(": ", 1)
        host, _, name = place.partition(", ")
        if name and THIS_PYTHON not in ALIKE_PYTHONS:
            pytest.skip(f"the environments are recorded for Python {' and '.join(ALIKE_PYTHONS)}")
        env = self.environment(name)
        arguments = self.words(command, env)
        python = None if name else PYTHON_AT_HAND
        text, data = self.run(host, arguments, python), self.run(host, [*arguments, "--json"], python)
        assert "Traceback" not in text.stderr + data.stderr and text.status == data.status, (row, text, data)
        lines = [
            *text.stdout.splitlines(),
            *(f"! {line}" for line in text.stderr.splitlines()),
            f"--- exit {text.status}; with --json:",
            *json_lines(json.loads(data.stdout), omitted),
        ]
        output = self.normalised("\n".join(line.rstrip() for line in lines), env)
        return f"=== {row}\n{without_this_python(output) if name else output}\n"

    def normalised(self, text, env):
        places = {env: "ENV", self.work: "WORK", self.folder: "TMP", self.pypi.url: "PYPI/", self.vendor.url: "VENDOR/"}
        for place, word in places.items():
            text = text.replace(str(place), word)
        text = text.replace(self.pypi.url[:-1], "PYPI").replace(self.vendor.url[:-1], "VENDOR")
        # A toy wheel's size depends on the library that packed it.
        return re.sub(r'(size"?: )[1-9]\d*', r"\1N", text)


def without_this_python(text):
    text = text.replace(platform.python_version(), "3.X.Y")
    return re.sub(rf"(?i)(python ?){re.escape(THIS_PYTHON)}\b", r"\g<1>3.X", text)


def json_lines(data, omitted):
    """A line for each key, and for each item of a long list of sentences or objects."""
    for key, value in data.items():
        if key in omitted:
            continue
        text = json.dumps(value)
        if isinstance(value, list) and len(text) > 100 and any(" " in str(item) for item in value):
            yield f"{key}:"
            yield from (f"  {json.dumps(item)}" for item in value)
        else:
            yield f"{key}: {text}"


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots").resolve()
    with Commands("support.sealed") as commands, Index(folder / "pypi") as pypi, Index(folder / "vendor") as vendor:
        yield Stage(folder, commands, pypi, vendor)


@pytest.mark.parametrize("name", TABLE)
def test_the_output_is_as_recorded(stage, name):
    omitted = () if name == "hosts" else ACTIVATION_KEYS
    path, now = RECORDED / f"{name}.txt", "\n".join(stage.record(row, omitted) for row in TABLE[name])
    if os.environ.get("GPUENV_TEST_UPDATE"):
        path.write_text(now)
    diff = "\n".join(difflib.unified_diff(path.read_text().split("\n"), now.split("\n"), path.name, "now", lineterm=""))
    if diff:
        pytest.fail(f"{diff}\n\nIf the change is meant, record it with GPUENV_TEST_UPDATE=1.", pytrace=False)


def test_every_recorded_file_belongs_to_the_table():
    assert {path.stem for path in RECORDED.glob("*.txt")} == TABLE.keys()
