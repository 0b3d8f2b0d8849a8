"""install.sh, the release that carries it, and gpuenv installed outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.machines import files_of
from support.tools import CHECKOUT, check, from_conda_forge, program, run
from support.wheels import Quiet, Server

pytestmark = pytest.mark.downloads
MAIN_JOB = ("install", "--arch", "sm_86", "--driver", "595", "--no-torch", "--no-launch")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    check(sys.executable, CHECKOUT / "scripts/release", folder)
    return folder


@pytest.fixture
def user(tmp_path):
    """The variables of a user with an empty home, whose download caches are the developer's."""
    (tmp_path / "a home").mkdir()
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    yield os.environ | {"HOME": str(tmp_path / "a home"), "XDG_CACHE_HOME": cache, "GPUENV_PYTHON": sys.executable}
    shutil.rmtree(tmp_path)


def test_the_release_piped_from_curl_installs_upgrades_and_uninstalls(release, user, tmp_path):
    with Server(release) as server:
        piped = f'{program("curl")} -fsSL {server.url}install.sh | dash -s -- "$@"'
        first = run("sh", "-c", piped, "sh", *MAIN_JOB, env=user, cwd=tmp_path)
        assert "load     passed" in first.stdout and "export PATH" in first.stderr, first.output
        home = tmp_path / "a home/.local"
        (home / "share/gpuenv/env.yml").write_text("the user's own")
        old = (home / "bin/gpuenv").resolve()
        assert check("sh", "-c", piped, env=user).startswith("gpuenv ") and not old.exists()
        check("sh", "-c", piped, "sh", "--uninstall", env=user)
    assert sorted(files_of(home)) == ["bin", "share", "share/gpuenv", "share/gpuenv/env.yml"]


def test_every_truncation_does_nothing(release, user, tmp_path):
    script = (release / "install.sh").read_bytes()
    start, end = script.index(b"<<'END-OF-WHEEL'") + 200, script.rindex(b"END-OF-WHEEL") - 200
    # Every byte of the code is a place to cut; within the wheel's text one place is like another.
    for length in (*range(start), *range(start, end, 997), *range(end, len(script))):
        subprocess.run(["dash"], input=script[:length], env=user, cwd=tmp_path, capture_output=True)
    assert list(files_of(tmp_path)) == ["a home"]


def test_a_wrong_checksum_stops_it(release, user, tmp_path):
    (tmp_path / "install.sh").write_text((release / "install.sh").read_text().replace("\nUEsDB", "\nUEsDC", 1))
    result = run("dash", tmp_path / "install.sh", env=user)
    assert result.returncode == 1 and "checksum" in result.stderr and not files_of(tmp_path / "a home")


@pytest.mark.parametrize("arguments", [(), ("--from", "gpuenv"), ("--from",)])
def test_it_never_installs_by_name(user, tmp_path, arguments):
    result = subprocess.run(
        ["dash", "-s", "--", *arguments],
        input=(CHECKOUT / "install.sh").read_text(),
        env=user,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2 and "--from" in result.stderr and not files_of(tmp_path / "a home")


def git_url(release, folder):
    shutil.unpack_archive(next(release.glob("*.tar.gz")), folder)
    source = next(folder.glob("gpuenv-*"))
    check(
        "sh",
        "-ec",
        "git init -q; git add -A; git -c user.name=test -c user.email=test@example.invalid commit -qm all",
        cwd=source,
    )
    return f"file://{source}"


@pytest.mark.parametrize(
    ("source", "python"), [("wheel", "3.10"), ("sdist", "3.13"), ("git", "3.10"), ("clone", "3.13")]
)
def test_the_main_job_runs_outside_the_checkout(release, user, tmp_path, source, python):
    files = {"wheel": "*.whl", "sdist": "*.tar.gz"}
    origin = (
        next(release.glob(files[source]))
        if source in files
        else git_url(release, tmp_path)
        if source == "git"
        else None
    )
    user["GPUENV_PYTHON"] = str(from_conda_forge(f"python={python}") / "bin/python")
    output = check(
        "dash", CHECKOUT / "install.sh", *(("--from", origin) if origin else ()), *MAIN_JOB, env=user, cwd=tmp_path
    )
    assert f"(Python {python}." in output and "load     passed" in output


def test_uv_stands_in_for_a_python_that_is_too_old(release, user, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in (
        "uname",
        "dirname",
        "mktemp",
        "cat",
        "base64",
        "sha256sum",
        "mkdir",
        "cp",
        "chmod",
        "ln",
        "rm",
        "tail",
        "realpath",
    ):
        (tools / name).symlink_to(shutil.which(name))
    (tools / "uv").symlink_to(find_uv_bin())
    (tools / "python3").symlink_to(from_conda_forge("python=3.8") / "bin/python")
    del user["GPUENV_PYTHON"]
    # Only uv knows to look here. It may not download, since that address cannot be tested.
    user |= {
        "PATH": str(tools),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_PYTHON_SEARCH_PATH": f"{from_conda_forge('python=3.13')}/bin",
    }
    assert check(shutil.which("dash"), release / "install.sh", env=user).startswith("gpuenv ")


def test_check_recipes_lists_missing_files_and_newer_releases(index, tmp_path):
    (tmp_path / "gpuenv/recipes").mkdir(parents=True)
    (tmp_path / "gpuenv/recipes/mirror.toml").write_text(f'[cuda_build.cu134]\nindex = "{index.url}"\n')
    command = (sys.executable, CHECKOUT / "scripts/check-recipes", "--only", index.url)
    variables = os.environ | {"XDG_CONFIG_HOME": str(tmp_path)}
    index.add("torch", "2.15.0+cu134"), index.add("torch", "2.17.0+cu134"), index.add("torchvision", "0.29.2+cu134")
    result = run(*command, env=variables)
    assert result.returncode == 1 and result.stdout.splitlines()[1:3] == [
        "  newer: torch 2.17.0+cu134",
        "  missing: torchaudio 2.11.1+cu134",
    ]
    index.add("torchaudio", "2.11.1+cu134")
    assert "0 faults" in check(*command, env=variables)


def test_a_command_that_is_running_outlives_an_update(release, user, tmp_path):
    check("dash", release / "install.sh", env=user)
    gpuenv, home = tmp_path / "a home/.local/bin/gpuenv", tmp_path / "a home/.local/share/gpuenv"
    os.mkfifo(pipe := tmp_path / "requirements.txt")
    command = [gpuenv, "install", "--cpu", "--dry-run", "-r", pipe]
    with subprocess.Popen(command, env=user, cwd=tmp_path, stdout=subprocess.PIPE) as running:
        with pipe.open("w") as stream:  # It opens once the command has begun to read.
            check(gpuenv, "self", "update", env=user)
            stream.write("torch\n")
        assert b"+cpu" in running.stdout.read() and running.wait() == 0
    check(gpuenv, "self", "update", env=user)
    assert len(os.listdir(home)) == 1


class Guarded(Quiet):
    """Serves only those who bring a login or a query."""

    def do_GET(self):
        if "Authorization" in self.headers or "?" in self.path:
            return super().do_GET()
        return self.send_error(403)


@pytest.mark.parametrize("url", ["http://s3cret@{}", "http://me:s3cret@{}", "http://{}?token=s3cret"])
def test_no_credential_is_stored_or_shown_and_an_update_asks_for_it(release, user, tmp_path, url):
    gpuenv = tmp_path / "a home/.local/bin/gpuenv"
    with Server(release, Guarded) as server:
        url = url.format(server.url.removeprefix("http://") + next(release.glob("*.whl")).name)
        failed = run("dash", CHECKOUT / "install.sh", "--from", url.replace("gpuenv-", "absent-"), env=user)
        installed = run("dash", CHECKOUT / "install.sh", "--from", url, env=user)
        refused = run(gpuenv, "self", "update", env=user)
        updated = run(gpuenv, "self", "update", "--from", url, env=user)
    assert failed.returncode and not installed.returncode and not updated.returncode, installed.output
    assert refused.returncode and "gpuenv self update --from" in " ".join(refused.stderr.split())
    assert "s3cret" not in failed.output + installed.output + refused.output + updated.output
    assert run("grep", "-rl", "s3cret", tmp_path / "a home").stdout == ""
