"""What people do around a change: nothing is lost, and nothing leaks."""

import base64
import errno
import fcntl
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from uv import find_uv_bin

from gpuenv.errors import GpuenvError
from gpuenv.journal import history, report
from gpuenv.journal.transaction import transaction
from gpuenv.packs.manifest import write_checksums
from support.machines import files_of
from support.tools import activated, check, from_pypi, plain_venv, run, site_of, versions
from support.wheels import Quiet, Server, torch_files

pytestmark = pytest.mark.slow


@pytest.fixture
def ready(machine, env, pypi):
    for version in "123":
        pypi.add("toy", version)
    pypi.add("user", "1", requires=["toy"])
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", env)
    return env


def own_uv(machine, env, *arguments):
    return check(find_uv_bin(), "pip", *arguments, "--python", env / "bin/python", env=machine.environ)


def killed(machine, env, step, *arguments):
    machine.gpuenv("add", "--env", env, *arguments, status=-signal.SIGKILL, GPUENV_TEST_BREAK=f"{step} SIGKILL")


def test_readers_work_beside_a_download_and_never_write(machine, ready, tmp_path):
    killed(machine, ready, 2, "toy")
    before = files_of(ready)
    for command in (["verify"], ["env"], ["doctor"], ["pack", tmp_path / "pack"], ["run", "--", "true"]):
        machine.gpuenv(command[0], "--env", ready, *command[1:])
    assert history.is_pending(ready) and files_of(ready) == before


def test_a_file_saved_after_a_kill_during_another_programs_step_is_rescued(machine, ready):
    script = f"with transaction(Path({str(ready)!r}), 'add') as t, t.watch(t.prefix): os.kill(os.getpid(), 9)"
    run(
        sys.executable,
        "-c",
        f"import os, pathlib\nfrom pathlib import Path\nfrom gpuenv.journal.transaction import *\n{script}",
    )
    (ready / "notes.txt").write_text("mine")
    before = files_of(ready)
    for command in ("verify", "env"):
        assert "gpuenv undo" in machine.gpuenv(command, "--env", ready, status=1).stderr
    assert files_of(ready) == before
    assert f"{ready}/etc/gpuenv/rescued/1" in machine.gpuenv("undo", "--env", ready).stderr
    assert (ready / "etc/gpuenv/rescued/1/notes.txt").read_text() == "mine"


def test_recovery_refuses_to_mix_with_a_repair_made_by_uv(machine, ready):
    own_uv(machine, ready, "install", "toy==3")
    own_uv(machine, ready, "install", "toy==1")
    killed(machine, ready, 12, "toy==2")
    own_uv(machine, ready, "install", "--reinstall", "toy==3")
    assert "toy/__init__.py" in machine.gpuenv("undo", "--env", ready, status=1).stderr
    machine.gpuenv("undo", "--env", ready, "--force")
    assert versions(ready)["toy"] == "1" and "'1'" in (site_of(ready) / "toy/__init__.py").read_text()


def test_a_rollback_finishes_under_held_ctrl_c(machine, ready, pypi):
    pypi.add("many", "1", {f"many{n}.py": "" for n in range(3000)})
    before = files_of(ready)
    child = subprocess.Popen(
        machine.command("add", "--env", ready, "many"), env=machine.environ, stderr=subprocess.PIPE, text=True
    )
    while not (site_of(ready) / "many0.py").exists() and child.poll() is None:
        pass
    while child.poll() is None:
        child.send_signal(signal.SIGINT)
    said = child.communicate()[1]
    assert "Traceback" not in said and ("many" in versions(ready) or ("reversed" in said and files_of(ready) == before))
    assert ("reversed" in said) != ("many" in versions(ready))


def test_an_interrupt_after_the_commit_does_not_claim_a_reversal(machine, env, pypi, index):
    files = torch_files("2.16.0+cpu") | {
        "torch/__init__.py": "import os, time\nos.kill(os.getppid(), 2)\ntime.sleep(5)"
    }
    index.add_torch("2.16.0+cpu")
    index.add("torch", "2.16.0+cpu", files)
    said = machine.gpuenv("install", "--cpu", "--env", env, "--index-url", index.url, status=130).stderr
    assert "stands" in said and "reversed" not in said and "torch" in versions(env)


@pytest.mark.downloads
def test_a_guard_holds_for_its_own_pip_only_and_never_breaks_it(machine, tmp_path, index, pypi):
    first, second, plain = (tmp_path / name for name in ("first", "second", "plain"))
    index.add_torch("2.16.0+cpu")
    index.add_torch("2.15.0+cpu")
    plain_venv(first)
    for env, release in ((first, "2.16"), (second, "2.15")):
        machine.gpuenv("install", "--cpu", "--env", env, "--index-url", index.url, "--torch", release)
    pypi.add("torch", "2.1.0")
    pypi.add("needy", "1", requires=["torch"])
    variables = machine.environ | {"PIP_INDEX_URL": pypi.url, "PYTHONPATH": str(from_pypi("pip"))}
    for env in (second, plain_venv(plain), first):
        assert activated(first, f"{env}/bin/python -m pip install needy", env=variables).returncode == 0
    assert [versions(env)["torch"] for env in (first, second, plain)] == ["2.16.0+cpu", "2.15.0+cpu", "2.1.0"]
    assert "constraint" in activated(first, "python -m pip install torch==2.1.0", env=variables).stdout
    both = f"python -m pip install torch==2.1.0 && {find_uv_bin()} pip install needy"
    undo = shlex.join(map(str, machine.command("undo", "--force")))
    assert activated(first, f"{undo} && {both}", env=variables).returncode == 0
    shutil.rmtree(second / "etc/gpuenv")
    assert activated(second, both, env=variables).returncode == 0


@pytest.mark.parametrize(
    "how", [shutil.move, lambda a, b: shutil.copytree(a, b, symlinks=True)], ids=["moved", "copied"]
)
def test_fix_repairs_a_moved_or_copied_venv(machine, ready, pypi, tmp_path, how):
    pypi.add("tool", "1", {"tool.py": "import sys\ndef main(): print(sys.prefix)"}, scripts="tool = tool:main")
    machine.gpuenv("add", "--env", ready, "tool")
    how(ready, new := tmp_path / "new place")
    assert check(new / "bin/python", "-c", "import os; print(os.environ.get('GPUENV_BACKEND'))") == "None\n"
    machine.gpuenv("fix", "--yes", "--env", new)
    assert activated(new, 'tool; echo "$GPUENV_ACTIVE"').stdout == f"{new}\n{new}\n"


def test_a_shared_environment_stays_shared_and_failed_tidying_is_a_warning(ready, monkeypatch):
    ready.chmod(0o2775)
    monkeypatch.setattr(
        shutil, "rmtree", lambda path, ignore_errors=False, real=shutil.rmtree: ignore_errors or real(path)
    )
    for number in range(4):
        with transaction(ready, "add") as changes:
            changes.write(ready / f"folder{number}/file", "x")
    assert (ready / "folder3").stat().st_mode & 0o020 and "could not be removed" in report.REMARKS.pop()


def test_a_package_that_pip_changes_meanwhile_is_noticed(machine, ready, pypi):
    class Meddling(Quiet):
        def do_GET(self):
            if (ready / history.PENDING).exists() and "toy" not in versions(ready):
                own_uv(machine, ready, "install", "--no-cache", "toy==1")
            super().do_GET()

    with Server(pypi.folder, Meddling) as server:
        said = machine.gpuenv("add", "--env", ready, "toy==2", status=1, UV_DEFAULT_INDEX=server.url).stderr
    assert "another program changed toy" in said and len(list(site_of(ready).glob("toy-*"))) == 1


def test_undo_names_the_packages_that_need_what_it_removes(machine, ready):
    machine.gpuenv("add", "--env", ready, "toy")
    own_uv(machine, ready, "install", "user")
    assert "user 1 needs toy" in machine.gpuenv("undo", "--env", ready, status=1).stderr and "toy" in versions(ready)
    assert "no longer met" in machine.gpuenv("undo", "--env", ready, "--force").stderr and "toy" not in versions(ready)


def test_undo_works_after_an_uninstall_and_a_tar_round_trip(machine, ready, tmp_path):
    machine.gpuenv("add", "--env", ready, "toy==1")
    machine.gpuenv("add", "--env", ready, "toy==2")
    own_uv(machine, ready, "uninstall", "toy")
    check("sh", "-ec", "tar cf e.tar env; rm -r env; tar xf e.tar", cwd=tmp_path)
    for left in ("1", None):
        machine.gpuenv("undo", "--env", ready)
        assert versions(ready).get("toy") == left


def test_requirements_come_through_standard_input(machine, ready):
    subprocess.run(
        machine.command("add", "--env", ready, "-r", "-"), input=b"toy==1 # caf\xe9\n", env=machine.environ, check=True
    )
    assert versions(ready)["toy"] == "1"


def test_uvs_own_settings_decide_where_packages_come_from(machine, ready, index, tmp_path):
    index.add("toy", "0.5")
    del machine.environ["UV_NO_CONFIG"]
    (machine.root / "uv.toml").write_text(f'[[index]]\nname = "mine"\nurl = "{index.url}"\n')
    (machine.root / "pyproject.toml").write_text("[broken")
    assert "toy 0.5" in machine.gpuenv("add", "--env", ready, "toy").stdout
    index.add_sdist("source", "1")
    for variable, name in (("PIP_NO_INDEX", "user"), ("UV_REQUIRE_HASHES", "user"), ("UV_NO_BUILD", "source")):
        machine.gpuenv("add", "--env", ready, name, status=1, **{variable: "1"})
    machine.gpuenv("add", "--env", ready, "user", status=1, UV_EXCLUDE_NEWER="2000-01-01")
    assert not {"user", "source"} & versions(ready).keys()


class NeedsLogin(Quiet):
    def do_GET(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:s3/cret").decode():
            return super().do_GET()
        return self.send_error(401)


def test_credentials_work_and_are_stored_and_shown_nowhere(machine, env, index, pypi, tmp_path):
    index.add_torch("2.16.0+cpu")
    index.add("private", "1")
    (tmp_path / "pip.conf").write_text("[global]\nconstraint = http://me:s3cret@127.0.0.1:9/c.txt?token=s3cret\n")
    machine.environ["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")
    with Server(index.folder, NeedsLogin) as server:
        url = server.url.replace("://", "://me:s3%2Fcret@")
        said = machine.gpuenv("install", "--cpu", "--env", env, "--index-url", server.url, status=1).output
        assert "refuses the login" in said
        (tmp_path / "r.txt").write_text(f"--extra-index-url {url}\nprivate\n")
        said += machine.gpuenv(
            "install", "--cpu", "--env", env, "--index-url", url, "-r", tmp_path / "r.txt", "--json"
        ).output
        index.add("named", "1")
        login = {"UV_INDEX": f"mine={server.url}", "UV_INDEX_MINE_USERNAME": "me", "UV_INDEX_MINE_PASSWORD": "s3/cret"}
        said += machine.gpuenv("add", "--env", env, "named", **login).output
    said += machine.gpuenv(
        "install", "--index-url", "http://me:s3/cret@127.0.0.1:9/", "--env", env, "--dry-run", status=None
    ).output
    said += machine.gpuenv("pack", "--env", env, tmp_path / "pack").output
    assert (
        not re.search("s3.{0,3}cret", said) and run("grep", "-rE", "s3.{0,3}cret", env, tmp_path / "pack").stdout == ""
    )


def test_what_pip_sees_as_installed_counts(machine, ready, tmp_path):
    site, source = site_of(ready), tmp_path / "source"
    (source / "toy.egg-info").mkdir(parents=True)
    (source / "toy.egg-info/PKG-INFO").write_text("Metadata-Version: 1.0\nName: toy\nVersion: 0.1\n")
    (site / "easy-install.pth").write_text(f"{source}\n")
    (site / "toy.egg-link").write_text(f"{source}\n.")
    (site / "odd-1.0_custom!.dist-info").mkdir()
    assert machine.gpuenv("add", "--env", ready, "user").stdout.endswith("\nAdded user 1.\n")
    machine.gpuenv("add", "--env", ready, "toy==1")
    assert not (site / "toy.egg-link").exists() and (source / "toy.egg-info").exists()
    (site / "toy-1.dist-info").rename(info := site / "toy-1-py3.11.egg-info")
    (info / "installed-files.txt").write_text("../toy/__init__.py\n../toy/old.py\n")
    (site / "toy/old.py").touch()
    machine.gpuenv("add", "--env", ready, "toy==2")
    assert not info.exists() and not (site / "toy/old.py").exists() and (site / "odd-1.0_custom!.dist-info").exists()


@pytest.mark.parametrize(
    "edit",
    [
        {"links": {"a": "../../../..", "a/outside": "x"}},
        {"links": {"a": "/etc"}},
        {"bundles": {"/tmp/b": {"asset": "", "sha256": "", "url": "", "targets": [], "programs": []}}},
    ],
)
def test_a_pack_cannot_write_outside(machine, ready, tmp_path, edit):
    machine.gpuenv("pack", "--env", ready, pack := tmp_path / "pack")
    (pack / "plan.json").write_text(json.dumps(json.loads((pack / "plan.json").read_text()) | edit))
    write_checksums(pack, {})
    (tmp_path / "outside").write_text("mine")
    machine.gpuenv("install", "--env", tmp_path / "copy", "--from-pack", pack, status=1)
    assert (tmp_path / "outside").read_text() == "mine" and not (tmp_path / "copy").exists()


def test_a_pack_is_whole_or_refused(machine, ready, tmp_path):
    own_uv(machine, ready, "install", "--link-mode=symlink", "toy")
    machine.gpuenv("pack", "--env", ready, pack := tmp_path / "pack")
    (pack / "wheels/._toy-3-py3-none-any.whl").write_text("junk")
    machine.gpuenv("install", "--env", tmp_path / "copy", "--from-pack", pack)
    assert not (site_of(tmp_path / "copy") / "toy/__init__.py").is_symlink()
    (site_of(ready) / "toy/__init__.py").unlink()
    assert "has lost" in machine.gpuenv("pack", "--env", ready, tmp_path / "second", status=1).stderr


def test_a_file_system_without_locks(env, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with transaction(env, "add") as changes:
        changes.write(env / "file", "x")
        with pytest.raises(GpuenvError, match="another gpuenv"), history.locked(env):
            pass
    assert (env / "file").read_text() == "x"


def test_a_profile_is_read_through_chatter_and_an_empty_arch_is_named(machine, env, tmp_path):
    for arch, status, said in (("sm_86", 0, "sm_86"), ("", 2, "architecture of card")):
        profile = json.dumps({"gpus": [{"vendor": "nvidia", "name": "card", "arch": arch}]}, indent=2)
        (tmp_path / "host").write_text(f"Loading module cuda/12\n  1) gcc/11\n{profile}\nslurmstepd: error: [x] done\n")
        assert (
            said
            in machine.gpuenv("install", "--env", env, "--host", tmp_path / "host", "--dry-run", status=status).output
        )
