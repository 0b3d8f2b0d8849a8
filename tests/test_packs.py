import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.machines import Machine, files_of, statuses
from support.releases import publish
from support.tools import activated, check, plain_venv, run, uv_install, versions

pytestmark = pytest.mark.slow


def offline(machine, folder, *arguments):
    """With an empty home and cache, and where namespaces are available, with no network at all."""
    sealed = ["unshare", "--net", "--map-root-user"]
    variables = machine.environ | {
        "HOME": str(folder),
        "XDG_CACHE_HOME": f"{folder}/cache",
        "UV_CACHE_DIR": f"{folder}/uv",
        "UV_OFFLINE": "1",
    }
    return check(*([] if run(*sealed, "true").returncode else sealed), *machine.command(*arguments), env=variables)


@pytest.fixture
def pack(machine, env, index, pypi, tmp_path):
    index.add_torch("2.16.0+cpu", requires=["tool"])
    files = {
        "tool.py": "def main(): print('entry point')",
        "tool-1.data/scripts/plain": "#!python\nprint('script')\n",
        "tool-1.data/data/share/tool/notes": "kept",
    }
    index.add("tool", "1", files, scripts="tool = tool:main")
    machine.gpuenv("install", "--cpu", "--env", env, "--index-url", index.url)
    machine.gpuenv("pack", "--env", env, tmp_path / "my pack")
    return tmp_path / "my pack"


def test_a_pack_reproduces_the_environment_elsewhere(machine, env, pack, tmp_path):
    expected, copy = versions(env), tmp_path / "the copy"
    shutil.rmtree(env)
    assert "torch    passed" in offline(machine, tmp_path, "install", "--from-pack", pack, "--env", copy)
    assert (
        versions(copy) == expected
        and activated(copy, 'tool; plain; cat "$VIRTUAL_ENV/share/tool/notes"').stdout == "entry point\nscript\nkept"
    )
    assert not machine.json("install", "--from-pack", pack, "--env", copy)["changed"]


def test_other_installers_read_its_pylock_and_checksums(env, pack, tmp_path):
    uv_install(plain_venv(tmp_path / "other") / "bin/python", "--offline", "--no-cache", "-r", pack / "pylock.toml")
    assert versions(tmp_path / "other") == versions(env)
    check("sha256sum", "--check", "SHA256SUMS", cwd=pack)


def test_one_changed_byte_in_any_file_is_refused(machine, pack, tmp_path):
    for file in (path for path in pack.rglob("*") if path.is_file()):
        original = file.read_bytes()
        file.write_bytes(original[:20] + bytes([original[20] ^ 1]) + original[21:])
        assert "checksum" in machine.json("install", "--from-pack", pack, "--env", tmp_path / "copy", status=1)["error"]
        file.write_bytes(original)
    assert not (tmp_path / "copy").exists()


def test_a_pack_never_overwrites_a_folder(machine, env, pack):
    before = files_of(pack)
    assert "exists already" in machine.gpuenv("pack", "--env", env, pack, status=2).stderr and files_of(pack) == before


@pytest.mark.parametrize("kind", [(), ("--conda",)])
@pytest.mark.downloads
def test_a_conda_compiler_and_a_bundle_travel_too(machine, env, tmp_path, kind):
    machine.gpuenv("install", "--arch", "sm_70", "--no-torch", "--env", env, *kind)
    (tmp_path / "release").mkdir()
    publish(
        tmp_path / "release", entry={"install_kind": "linux-cuda", "runtime_line": "cuda12", "supported_sms": ["70"]}
    )
    machine.gpuenv("add", "--env", env, "--bundle-url", tmp_path / "release", "llama.cpp")
    machine.gpuenv("pack", "--env", env, tmp_path / "pack")
    shutil.rmtree(env)
    command = ("install", "--from-pack", tmp_path / "pack", "--env", tmp_path / "copy")
    for name, sm, driver, cause in (
        ("a", 120, "595.45", "not for card (sm_120)"),
        ("b", 70, "470.82", "needs driver 525"),
    ):
        other = Machine(tmp_path / name).add_nvidia("card", 0x7777, sm).nvidia_driver(driver)
        assert cause in other.json(*command, status=2)["error"]
    assert "load     passed" in offline(machine, tmp_path, *command) and check(
        tmp_path / "copy/bin/llama-cli"
    ).startswith("version 1")

    before = files_of(tmp_path / "copy")
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda _: statuses(machine.stages("verify", "--env", tmp_path / "copy")), range(3))
    assert set(results) == {"passed passed skipped skipped"} and files_of(tmp_path / "copy") == before
    shutil.rmtree(tmp_path)
