"""Changes, kills, undo and the user's own work in any order. GPUENV_TEST_SEQUENCES sets how many sequences run."""

import collections
import contextlib
import importlib
import io
import itertools
import os
import random
import shutil
import signal

import pytest
from uv import find_uv_bin

from gpuenv.cli.main import main
from gpuenv.environment.distributions import all_records
from gpuenv.journal import history, log
from support.tools import from_pypi, plain_venv, run, site_of

pytestmark = [pytest.mark.slow, pytest.mark.downloads]
SEQUENCES = int(os.environ.get("GPUENV_TEST_SEQUENCES", "12"))
NAMES = ("toya", "toyb")


def gpuenv_in_a_fork(machine, arguments, kill_at):
    """A fork spares each step the imports. Returns the exit status, and what was said."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        with open(reading) as stream:
            said = stream.read()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), said
    status, said = 99, io.StringIO()
    try:
        os.environ.update(machine.environ)
        die_at(kill_at)
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            status = main(list(map(str, arguments)))
    except BaseException as error:
        said.write(repr(error))
    finally:
        os.write(writing, said.getvalue().encode())
        os._exit(status)


def die_at(step):
    counter = itertools.count(1)

    def guarded(function):
        return lambda *given: os.kill(os.getpid(), signal.SIGKILL) if next(counter) == step else function(*given)

    for name in ("append", "perform", "_reverse"):
        setattr(log, name, guarded(getattr(log, name)))


class World:
    def __init__(self, machine, env, dice):
        self.machine, self.env, self.dice = machine, env, dice
        self.saved, self.trail, self.seen = [], [], collections.Counter()

    def toy(self):
        return f"{self.dice.choice(NAMES)}=={self.dice.randint(1, 3)}"

    def gpuenv(self):
        arguments = self.dice.choice(
            [["add", self.toy()]] * 4
            + [
                ["install", "--cpu", "--no-torch", self.toy()],
                ["fix", "--yes"],
                ["undo"],
                ["undo"],
                ["undo", "--force"],
                ["undo", "--force"],
            ]
        )
        if arguments[0] == "fix":
            (self.env / "etc/gpuenv/activate.fish").unlink(missing_ok=True)
        kill_at = self.dice.choice([0, self.dice.randint(1, 26)])
        status, said = gpuenv_in_a_fork(self.machine, [*arguments, "--env", self.env], kill_at)
        self.trail.append((arguments, kill_at, status, said))
        self.seen[status] += 1
        assert status in (0, 1, 2, -signal.SIGKILL), self.trail

    def own_installer(self):
        python = self.env / "bin/python"
        action = self.dice.choice(
            [["install", self.toy()], ["install", self.toy()], ["uninstall", self.dice.choice(NAMES)]]
        )
        command = [find_uv_bin(), "pip", *action, "--python", python]
        if self.dice.random() < 0.15:
            command = [python, "-m", "pip", *action, *["--yes"] * (action[0] == "uninstall")]
        before = self.mismatches()
        self.trail.append(
            (command, run(*command, env=self.machine.environ | {"PYTHONPATH": str(from_pypi("pip"))}).returncode)
        )
        assert not self.mismatches() or before or history.is_half_applied(self.env), self.trail

    def save_a_file(self):
        folders = [self.env, site_of(self.env), *(site_of(self.env) / name for name in NAMES)]
        name = f"mine-{len(self.saved)}.txt"
        (self.dice.choice([folder for folder in folders if folder.is_dir()]) / name).write_text(name)
        self.saved.append(name)
        self.trail.append(name)

    def mismatches(self):
        records = [dist for dist in all_records(site_of(self.env)) if dist.name in NAMES and dist.header]
        code = {dist: site_of(self.env) / dist.name / "__init__.py" for dist in records}
        return [dist for dist, file in code.items() if not file.exists() or repr(dist.version) not in file.read_text()]

    def check(self):
        present = {path.name for path in self.env.rglob("mine-*") if not {"history", "pending"} & set(path.parts)}
        assert present == set(self.saved), self.trail
        assert history.is_half_applied(self.env) or not self.mismatches(), self.trail


@pytest.mark.parametrize("half", [0, 1])
def test_no_file_is_lost_and_code_matches_metadata(machine, env, pypi, tmp_path, half):
    for name, version in itertools.product(NAMES, "123"):
        pypi.add(name, version, {f"{name}/__init__.py": f"VERSION = {version!r}\n", f"{name}/only{version}.py": ""})
    machine.environ |= {"PIP_INDEX_URL": pypi.url, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", plain_venv(env), "toya==1")
    shutil.copytree(env, tmp_path / "start", symlinks=True)
    for command in ("add", "install", "fix", "undo"):
        importlib.import_module(f"gpuenv.cli.{command}")
    seen = collections.Counter()
    for number in range(half, SEQUENCES, 2):
        shutil.rmtree(env)
        shutil.copytree(tmp_path / "start", env, symlinks=True)
        world = World(machine, env, random.Random(number))
        for _ in range(6):
            world.dice.choice([world.gpuenv] * 3 + [world.own_installer, world.save_a_file])()
            world.check()
        seen += world.seen
    assert seen[0] and seen[-signal.SIGKILL], seen
