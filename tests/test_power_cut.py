"""A change is on the disk before it counts, and a file that lost its content is found and cured."""

import base64
import hashlib
import os
import zipfile

import pytest

from gpuenv.environment.distributions import read_distributions
from gpuenv.environment.emptied import emptied_files
from gpuenv.journal import history, transaction
from gpuenv.platform import PLATFORM
from support.tools import check, site_of, uv_install
from support.wheels import Index, torch_files

pytestmark = pytest.mark.slow


def with_sizes(wheel):
    """The same wheel with a RECORD as real ones have it."""
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    record = next(name for name in members if name.endswith("/RECORD"))
    del members[record]
    digests = {name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode() for name, data in members.items()}
    rows = [f"{name},sha256={digests[name].rstrip('=')},{len(data)}\n" for name, data in members.items()]
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in {**members, record: "".join([*rows, f"{record},,\n"])}.items():
            archive.writestr(name, data)
    return wheel


@pytest.fixture
def site(machine, env, index, pypi):
    index.add_torch("2.16.0+cpu")
    with_sizes(index.add("torch", "2.16.0+cpu", torch_files("2.16.0+cpu")))
    with_sizes(pypi.add("six", "1"))
    with_sizes(pypi.add("app", "1", requires=["six"]))
    machine.gpuenv("install", "--cpu", "--env", env, "--index-url", index.url)
    machine.gpuenv("add", "--env", env, "six")
    return site_of(env)


def test_the_disk_is_synced_once_after_the_last_rename_and_before_the_commit(env, monkeypatch):
    seen, really_sync = [], PLATFORM.sync_file_system

    def sync(folder):
        really_sync(folder)
        seen.append(((env / "b").exists(), history.changes_in(env)))

    monkeypatch.setattr(PLATFORM, "sync_file_system", sync)
    with transaction.transaction(env, "install") as changes:
        changes.write(env / "a", "1")
        changes.write(env / "b", "2")
    assert seen == [(True, [])] and len(history.changes_in(env)) == 1


@pytest.mark.parametrize(
    "file", ["six/__init__.py", "six-1.dist-info/METADATA", "six-1.dist-info/RECORD", "torch/__init__.py"]
)
def test_doctor_finds_an_emptied_file_and_fix_cures_it_though_uvs_cache_shares_it(machine, env, site, file):
    os.truncate(site / file, 0)
    (finding,) = machine.json("doctor", "--env", env, status=1)["findings"]
    assert finding["id"] == "package-damaged" and file in finding["evidence"][0]
    assert "Repaired" in machine.gpuenv("fix", "--yes", "--env", env).stdout
    assert (
        check(env / "bin/python", "-c", "import six, torch; print(six.VERSION, torch.__version__)") == "1 2.16.0+cpu\n"
    )


def test_add_does_not_build_on_an_emptied_file(machine, env, site, pypi):
    os.truncate(site / "six/__init__.py", 0)
    for name in ("six", "app"):
        assert "six/__init__.py" in machine.gpuenv("add", "--env", env, name, status=1).stderr
    pypi.add("six", "2")
    assert machine.json("add", "--env", env, "six==2")["added"] == {"six": "2"}


def test_fix_puts_no_public_package_in_the_place_of_a_private_one(machine, env, site, pypi, tmp_path):
    with_sizes(pypi.add("corp", "1", {"corp.py": "origin = 'public'"}))
    with Index(tmp_path / "private") as private:
        with_sizes(private.add("corp", "1", {"corp.py": "origin = 'ours'"}, requires=["six"]))
        uv_install(env / "bin/python", "--no-cache", "--default-index", private.url, "corp")
    os.truncate(site / "corp.py", 0)
    assert "another corp 1" in machine.gpuenv("fix", "--yes", "--env", env, status=1).stderr
    assert (site / "corp.py").read_text() == ""


def test_edited_shared_and_deleted_files_are_no_damage(tmp_path):
    records = {"a": 'edited,h,90\nshared,h,9\ngone,h,9\nblank,h,0\n"cut,short",h,9000\nodd\n', "b": "shared,h,0\n"}
    for name, record in records.items():
        (tmp_path / f"{name}-1.dist-info").mkdir()
        (tmp_path / f"{name}-1.dist-info/RECORD").write_text(record)
    for name, size in {"edited": 50, "shared": 0, "blank": 0, "cut,short": 4096}.items():
        (tmp_path / name).write_bytes(b"x" * size)
    assert emptied_files(read_distributions(tmp_path).values()) == {"a": [tmp_path / "cut,short"]}
