"""Bytecode that is compiled once on a machine: whom it serves, and what never gets into it."""

import base64
import hashlib
import json
import os
import zipfile

import pytest

from support.machines import files_of
from support.tools import check, plain_venv, site_of, uv_install
from support.wheels import torch_files

SOURCE = "def where():\n    return where.__code__.co_filename\nANSWER = 1\n"


def with_hashes(wheel):
    """Toy wheels list none in their RECORD."""
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    record = next(name for name in files if name.endswith("/RECORD"))
    digests = {name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode() for name, data in files.items()}
    rows = [f"{name},sha256={digests[name][:-1]},{len(data)}\n" for name, data in files.items() if name != record]
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in (files | {record: "".join([*rows, f"{record},,\n"])}).items():
            archive.writestr(name, data)
    return wheel


class Setting:
    def __init__(self, machine, index, pypi, folder):
        self.machine, self.index, self.folder = machine, index, folder
        machine.environ |= {"XDG_CACHE_HOME": str(folder / "cache"), "UV_CACHE_DIR": str(folder / "uv")}
        self.wheel = with_hashes(pypi.add("app", "1", {"app/__init__.py": SOURCE, "app/lazy.py": "LAZY = 1\n"}))

    def install(self, name, **variables):
        flags = ("--cpu", "--no-torch", "--env", self.folder / name)
        self.machine.gpuenv("install", *flags, "app", **variables)
        return self.folder / name

    def by_uv(self, name):
        env = plain_venv(self.folder / name)
        uv_install(env / "bin/python", "--no-cache", "--offline", self.wheel)
        return env

    def alarms(self, env, **variables):
        result = self.machine.gpuenv("doctor", "--json", "--env", env, status=None, **variables)
        return [finding for finding in json.loads(result.stdout)["findings"] if finding["severity"] != "info"]

    def entries(self, name="app"):
        return sorted(self.folder.glob(f"cache/gpuenv/bytecode/*/{name}-*/*"))


@pytest.fixture
def setting(machine, index, pypi, tmp_path):
    return Setting(machine, index, pypi, tmp_path)


def imported(env):
    """The answer and the file name of `app`, and whether Python had to compile it."""
    code = (
        "import sys; seen = []; sys.addaudithook(lambda event, told: event == 'compile' and seen.append(told[1]))\n"
        "import app; print(app.ANSWER, app.where(), app.__file__ in seen)"
    )
    return check(env / "bin/python", "-B", "-c", code).split()


def rewrite(file, text):
    """In place and unseen by its size and time, so also in uv's cache."""
    status = file.stat()
    file.write_text(text)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_second_environment_gets_the_firsts_bytecode_under_its_own_file_names(setting):
    first, second = setting.install("first"), setting.install("second")
    (entry,) = setting.entries()
    for env in (first, second):
        assert imported(env) == ["1", str(site_of(env) / "app/__init__.py"), "False"]
        assert next(site_of(env).glob("app/__pycache__/*")).samefile(entry)
    setting.machine.gpuenv("undo", "--env", second)
    assert not list(second.rglob("*.pyc"))
    setting.machine.gpuenv("clean", "--env", first, "--yes")
    assert not setting.entries() and imported(first)[2] == "False"


def test_a_source_with_another_time_gets_bytecode_only_while_it_is_unedited(setting):
    source = site_of(setting.install("first")) / "app/__init__.py"
    os.utime(source, (1e9, 1e9))  # It is a link into uv's cache, so the next environment has this time too.
    assert imported(setting.install("second"))[::2] == ["1", "False"]
    source.write_text(SOURCE.replace("1", "2"))
    os.utime(source, (2e9, 2e9))
    assert imported(setting.install("third"))[0] == "2" and len(setting.entries()) == 1


def test_what_verification_compiled_is_kept_unless_its_source_was_edited(setting):
    version = "2.16.0+cpu"
    files = torch_files(version) | {"torch/edited.py": "A = 1\n"}
    files["torch/__init__.py"] += "from torch import edited\n"
    with_hashes(setting.index.add("torch", version, files))
    flags = ("--cpu", "--index-url", setting.index.url)
    setting.machine.gpuenv("install", *flags, "--env", setting.folder / "first", "torch")
    assert len(setting.entries("torch")) == 3
    setting.machine.gpuenv("clean", "--env", setting.folder / "first", "--yes")
    rewrite(site_of(setting.folder / "first") / "torch/edited.py", "A = 2\n")
    setting.machine.gpuenv("install", *flags, "--env", setting.folder / "second", "torch")
    assert list(site_of(setting.folder / "second").glob("torch/__pycache__/edited.*"))
    assert len(setting.entries("torch")) == 2


def test_doctor_fills_and_reads_the_cache_and_it_hides_no_fault(setting):
    first, second = setting.by_uv("first"), setting.by_uv("second")
    rewrite(site_of(second) / "app/__init__.py", SOURCE.replace("ANSWER = 1", "ANSWER = 2"))
    assert setting.alarms(second) == [] and not setting.entries()
    before = files_of(first)
    assert setting.alarms(first) == [] and files_of(first) == before
    (entry,) = setting.entries()
    rewrite(site_of(second) / "app/__init__.py", SOURCE.replace("ANSWER = 1", "ANSWER = ("))
    (finding,) = setting.alarms(second, ANOTHER="run")
    assert finding["summary"] == "`import app` fails in app 1" and "SyntaxError" in finding["evidence"][-1]
    entry.write_bytes(entry.read_bytes().replace(b"ANSWER", b"CACHED"))
    asking = with_hashes(setting.index.add("asks", "1", {"asks.py": "from app import CACHED"}, ["app"]))
    uv_install(first / "bin/python", "--no-cache", "--offline", asking)
    assert setting.alarms(first) == []
    entry.write_bytes(entry.read_bytes()[:40])
    assert "cannot import name 'CACHED'" in str(setting.alarms(first, ANOTHER="run"))


def test_an_entry_that_was_cut_short_is_not_lent(setting):
    setting.install("first")
    os.truncate(setting.entries()[0], 40)
    assert imported(setting.install("second"))[::2] == ["1", "False"]


def test_a_cache_that_cannot_be_written_only_costs_time(setting):
    (setting.folder / "cache/gpuenv").mkdir(parents=True)
    (setting.folder / "cache/gpuenv/bytecode").write_text("in the way")
    assert imported(setting.install("first"))[::2] == ["1", "True"]
