"""Changes, the guard and activation with real Windows programs, under Wine."""

import json
import os
import random
import re

import pytest

from gpuenv.environment.distributions import read_distributions
from support.tools import CHECKOUT
from support.wheels import Index, build_wheel, torch_files
from support.wine import on_z

pytestmark = [pytest.mark.windows, pytest.mark.downloads]

WHEEL = "py3-none-win_amd64"
GPU_BUILD = "2.15.0+cu132"
AWKWARD = "Zoë's 環境 (x86) & co"
PRINT_VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"
# Microsoft's rule, which Wine does not keep: without the prefix, nothing works on a path of 260 characters.
SHORT_PATHS_ONLY = r"""
import builtins, io, os, sys
def strict(function):
    def checked(*arguments, **options):
        for path in (word for word in arguments[:2] if isinstance(word, (str, os.PathLike))):
            if len(os.path.abspath(path)) > 259 and not os.fspath(path).startswith("\\\\?\\"):
                raise FileNotFoundError(2, "The system cannot find the path specified", path, 3)
        return function(*arguments, **options)
    return checked
for name in "stat lstat open listdir scandir rename replace mkdir rmdir unlink link".split():
    setattr(os, name, strict(getattr(os, name)))
import genericpath
os.path.isdir, os.path.exists, os.path.isfile = genericpath.isdir, genericpath.exists, genericpath.isfile
builtins.open = io.open = strict(io.open)
from gpuenv.cli.main import main
sys.exit(main())
"""
KILLED_AFTER = """
import subprocess, sys, time
began = time.monotonic()
process = subprocess.Popen([sys._base_executable, *sys.argv[2:]], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
try:
    process.wait(float(sys.argv[1]))
except subprocess.TimeoutExpired:
    process.kill()
    process.wait()
print(time.monotonic() - began)
"""


@pytest.fixture
def pypi(windows, tmp_path):
    with Index(tmp_path / "pypi") as served:
        for name in ("pip", "ninja", "setuptools", "six"):
            served.add(name, "1.0")
        served.add("torch", "2.16.0", torch_files("2.16.0+cpu"), tag=WHEEL)
        windows.environ |= {"UV_DEFAULT_INDEX": served.url, "PIP_INDEX_URL": served.url}
        windows.environ |= {"UV_CACHE_DIR": on_z(tmp_path / "cache"), "PIP_NO_CACHE_DIR": "1"}
        yield served


@pytest.fixture
def place(windows, pypi, index, tmp_path):
    """A venv that gpuenv has made, for the CPU."""
    index.add_torch("2.15.0+cpu")
    windows.gpuenv("install", "--cpu", "--torch", "2.15", "--index-url", index.url, "--env", tmp_path / AWKWARD)
    return tmp_path / AWKWARD


def versions(env):
    return {name: dist.version for name, dist in read_distributions(env / "Lib/site-packages").items()}


def contents(env):
    files = (path for path in env.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(env)): path.read_bytes() for path in files if "history" not in path.parts}


@pytest.mark.parametrize("kind", ["venv", "embedded"])
def test_a_cpu_torch_is_replaced_and_held_until_undo(windows, pypi, index, tmp_path, kind):
    windows.add_nvidia()
    index.add_torch(GPU_BUILD)
    python = getattr(windows, kind)(env := tmp_path / AWKWARD)
    pypi.add("torch", "2.15.0", torch_files("2.15.0+cpu"), tag=WHEEL)
    windows.check(python, "-m", "pip", "install", "torch==2.15.0")
    before = contents(env)
    assert "torch-wrong-backend" in windows.gpuenv("doctor", "--python", python, status=1).output

    windows.gpuenv("fix", "--python", python, "--yes", "--no-launch", "--index-url", index.url)
    assert versions(env)["torch"] == GPU_BUILD
    windows.check(env / "Scripts/pip.exe", "install", "-U", "torch")
    windows.check(python, "-s", "-m", "pip", "install", "-U", "torch")
    windows.gpuenv("run", "--python", python, "--", "uv", "pip", "install", "--python", python, "-U", "torch>=2")
    assert versions(env)["torch"] == GPU_BUILD

    windows.gpuenv("undo", "--python", python)
    assert contents(env).keys() - {".lock"} == before.keys() - {".lock"} and versions(env)["torch"] == "2.15.0"
    windows.check(python, "-m", "pip", "install", "-U", "torch")
    assert versions(env)["torch"] == "2.16.0"


def test_the_everyday_commands_work_in_an_embedded_python_that_is_then_moved(windows, pypi, index, tmp_path):
    index.add_torch("2.15.0+cpu")
    pypi.add("app", "1", {"app.py": "def main(): print('app runs')"}, ["six"], "app = app:main")
    named = ("--python", windows.embedded(env := tmp_path / "python_embeded"))
    windows.gpuenv("install", *named, "--cpu", "--torch", "2.15", "--index-url", index.url)
    windows.gpuenv("add", *named, "app")
    assert not (tmp_path / ".venv").exists() and "app" in windows.gpuenv("why", *named, "six").stdout
    assert windows.gpuenv("run", *named, "--", "app").stdout.strip() == "app runs"
    said = windows.gpuenv("run", *named, "--", "python", "-c", "import sys; print(sys.prefix); exit(7)", status=7)
    assert said.stdout.strip() == on_z(env)
    assert json.loads(windows.gpuenv("status", *named, "--json").stdout)["history"] == ["install", "add"]
    windows.gpuenv("remove", *named, "--yes", "app")
    assert versions(env).keys().isdisjoint({"app", "six"}) and not (env / "Scripts/app.exe").exists()

    moved = env.rename(tmp_path / "elsewhere")
    windows.check(moved / "python.exe", "-m", "pip", "install", "-U", "torch")
    assert versions(moved)["torch"] == "2.15.0+cpu"
    windows.gpuenv("fix", "--python", moved / "python.exe", "--yes")
    windows.gpuenv("add", "--python", moved / "python.exe", "six")


def test_a_lock_makes_the_environment_again(windows, pypi, place, tmp_path):
    pypi.add_sdist("built", "1")
    wheel = pypi.add("local", "1")
    windows.gpuenv("add", "--env", place, "built", os.path.relpath(wheel, tmp_path).replace("/", "\\"))
    windows.gpuenv("lock", "--env", place)
    assert "sys_platform == 'win32'" in (tmp_path / "pylock.toml").read_text()
    windows.gpuenv("install", "-r", "pylock.toml", "--env", "again")
    assert versions(tmp_path / "again") == versions(place) and {"built", "local"} <= versions(place).keys()
    windows.gpuenv("undo", "--env", "again")
    assert not (tmp_path / "again").exists()


def test_a_uv_project_is_read_and_never_edited(windows, pypi, index, tmp_path):
    index.add_torch("2.15.0+cpu")
    build_wheel(tmp_path / "beside", "local", "1")
    text = (
        '[project]\r\nname = "app"\r\nversion = "1"\r\nrequires-python = "==3.12.*"\r\n'
        'dependencies = ["torch", "local"]\r\n'
        '[tool.uv.sources]\r\nlocal = { path = "../beside/local-1-py3-none-any.whl" }\r\n'
    )
    (app := tmp_path / "my app").mkdir()
    (app / "pyproject.toml").write_bytes(text.encode())
    windows.check(windows.uv, "lock", "--project", app)
    before = contents(app)
    flags = ("--cpu", "--torch", "2.15", "--index-url", index.url, "--yes")
    assert "-r pyproject.toml" in windows.gpuenv("install", "--project", app, *flags, status=2).stderr
    windows.gpuenv("install", "-r", app / "pyproject.toml", "--env", "apart", *flags)
    assert versions(tmp_path / "apart").items() >= {("torch", "2.15.0+cpu"), ("local", "1")}
    assert contents(app) == before


def test_uv_is_held_only_where_it_installs_into_this_environment(windows, pypi, place, tmp_path):
    find_uv = f"def find_uv_bin(): return {on_z(windows.uv)!r}"
    main = (
        "import subprocess, sys\nfrom uv import find_uv_bin\nsys.exit(subprocess.call([find_uv_bin(), *sys.argv[1:]]))"
    )
    pypi.add("uv", "1", {"uv/__init__.py": find_uv, "uv/__main__.py": main})
    windows.gpuenv("add", "--env", place, "uv")
    python = place / "Scripts/python.exe"
    windows.check(python, "-m", "uv", "pip", "install", "--python", python, "-U", "torch")
    windows.gpuenv("run", "--env", place, "--", "uv", "pip", "install", "-U", "torch")
    assert versions(place)["torch"] == "2.15.0+cpu"
    windows.check(windows.uv, "venv", "--python", windows.python, "other")
    windows.gpuenv("run", "--env", place, "--", "uv", "pip", "install", "-Up", "other", "torch")
    assert versions(tmp_path / "other")["torch"] == "2.16.0"


def test_the_wheels_dlls_are_found_without_activation(windows, pypi, place, tmp_path):
    (built := tmp_path / "built").mkdir()
    inner = windows.build_dll(built / "inner.dll", "int inner(void) { return 42; }")
    outer = windows.build_dll(built / "outer.dll", "int inner(void); int outer(void) { return inner(); }", inner)
    pypi.add("parts", "1", {"nvidia/cu13/bin/x86_64/inner.dll": inner, "parts/outer.dll": outer})
    windows.gpuenv("add", "--env", place, "parts")
    linked = "import ctypes, parts; print(ctypes.CDLL(parts.__path__[0] + '/outer.dll').outer())"
    by_name = "import ctypes; print(ctypes.CDLL('inner.dll', winmode=0).inner())"
    for code in (linked, by_name):
        assert windows.check(place / "Scripts/python.exe", "-c", code).strip() == "42"
        assert windows.run(place / "Scripts/python.exe", "-c", code, GPUENV_NO_HOOK="1").returncode == 1


def check_activation(shown, env):
    """`shown` holds the variables before activation, after two in a row, and after deactivation."""
    before, during, after = (json.loads(line) for line in shown.splitlines() if line.startswith("{"))
    assert (before["GPUENV_BACKEND"], during["GPUENV_BACKEND"]) == ("mine & more", "cpu")
    assert during["GPUENV_ACTIVE"] == on_z(env) and "CUDA_HOME" not in during
    assert during["PATH"].startswith(on_z(env / "etc/gpuenv/bin;")) and during["PATH"].count("etc\\gpuenv\\bin") == 1
    own = {name for name in (*before, *after) if not re.match("PROMPT|_OLD_|VIRTUAL_ENV_PROMPT", name)}
    assert {name: after.get(name) for name in own} == {name: before.get(name) for name in own}


@pytest.mark.parametrize("kind", ["venv", "uv", "embedded"])
def test_cmd_and_powershell_set_the_variables_and_restore_them(windows, pypi, index, tmp_path, kind):
    index.add_torch("2.15.0+cpu")
    env, own = tmp_path / "my env", {"GPUENV_BACKEND": "mine & more", "CUDA_HOME": "C:\\a b"}
    named = ("--env", env) if kind == "uv" else ("--env", getattr(windows, kind)(env) and env)
    scripts = contents(env / "Scripts")
    windows.gpuenv("install", *named, "--cpu", "--torch", "2.15", "--index-url", index.url)
    folder = "my env\\etc\\gpuenv" if kind == "embedded" else "my env\\Scripts"
    (tmp_path / "show.py").write_text(
        "import json, os; print(json.dumps(dict(os.environ)), file=open('shown.txt', 'a'))"
    )
    show, shown = f"{on_z(windows.python)} show.py", tmp_path / "shown.txt"

    activate = f'call "{folder}\\activate.bat"'
    assert not windows.batch(show, activate, activate, show, f'call "{folder}\\deactivate.bat"', show, **own).strip()
    check_activation(shown.read_text(), env)

    shown.unlink()
    activate = f"& '.\\{folder}\\Activate.ps1'"
    (tmp_path / "script.ps1").write_text("\n".join([show, activate, activate, show, "deactivate", show]))
    status, said = windows.powershell("script.ps1", **own)
    assert (status, said.strip()) == (0, "")
    check_activation(shown.read_text(), env)

    windows.gpuenv("detach", *named, "--yes")
    assert scripts.items() <= contents(env / "Scripts").items()


@pytest.mark.parametrize("how", ["ctypes.CDLL", "open"])
def test_a_file_in_use_stops_a_change_before_it_begins(windows, pypi, place, tmp_path, how):
    library = windows.build_dll(tmp_path / "part.dll", "int part(void) { return 1; }")
    for version in ("1", "2"):
        pypi.add("part", version, {"part/__init__.py": f"V = {version}", "part/part.dll": library})
    windows.gpuenv("add", "--env", place, "part==1")
    before, holding = contents(place), f"import ctypes, part; held = {how}(part.__path__[0] + '/part.dll')"
    with windows.running(place / "Scripts/python.exe", holding):
        for command in (("add", "part==2"), ("remove", "--yes", "part"), ("undo",)):
            said = windows.gpuenv(*command, "--env", place, status=1).stderr
            assert "part.dll is in use" in said and "Close " in said and contents(place) == before
            assert "python.exe (process" in said or how == "open"
        windows.gpuenv("add", "--env", place, "six")
    windows.gpuenv("add", "--env", place, "part==2")
    assert versions(place).items() >= {("part", "2"), ("six", "1.0")}


def test_a_path_is_refused_only_if_it_would_end_up_too_long(windows, pypi, place, tmp_path):
    room = 259 - len(on_z(place / "Lib/site-packages/deep/a/")) - len("\\.txt")
    for version, length in (("1", room), ("2", room), ("3", room + 1)):
        pypi.add("deep", version, {"deep/__init__.py": "", f"deep/a/{'x' * length}.txt": version})
    strict, before = (windows.tool / "Scripts/python.exe", "-c", SHORT_PATHS_ONLY), contents(place)
    for command in (("add", "deep==1"), ("add", "deep==2"), ("undo",), ("undo",)):
        assert "warning" not in windows.check(*strict, *command, "--env", place)
    assert contents(place) == before
    said = windows.gpuenv("add", "deep==3", "--env", place, status=2).stderr
    assert "260 characters" in said and "LongPathsEnabled" in said and contents(place) == before
    assert "too long" in windows.gpuenv("install", "--cpu", "--dry-run", "--env", "x" * 150, status=2).stderr


def test_a_kill_at_any_moment_of_an_add_loses_nothing(windows, pypi, place):
    for version in ("1", "2"):
        pypi.add("many", version, {f"many/{n % 9}/m{n}.py": f"V = {version}" for n in range(300)})
    windows.gpuenv("add", "--env", place, "many==1")
    start = f"import site, sys; site.addsitedir({on_z(windows.tool / 'Lib/site-packages')!r})"
    adding = ("-c", f"{start}; from gpuenv.cli.main import main; main()", "add", "--env", place, "many==2")
    killing, before = (windows.python, "-c", KILLED_AFTER), contents(place)
    whole = float(windows.check(*killing, "600", *adding))
    assert versions(place)["many"] == "2"
    for seed in range(int(os.environ.get("GPUENV_TEST_KILLS", 5))):
        if (place / "etc/gpuenv/pending").exists() or versions(place)["many"] == "2":
            windows.gpuenv("undo", "--env", place)
        (place / "etc/gpuenv/lock").unlink(missing_ok=True)
        assert contents(place) == before, seed
        windows.check(*killing, str(whole * random.Random(seed).uniform(0.4, 1)), *adding)
    windows.gpuenv("add", "--env", place, "many==2")
    assert versions(place)["many"] == "2"


def test_conda_packs_and_bundles_are_refused(windows, place, tmp_path):
    (tmp_path / "environment.yml").write_text("dependencies: [python]")
    (tmp_path / "theirs/conda-meta").mkdir(parents=True)
    for command in (
        *(("install", *flags, "--dry-run") for flags in (["--conda"], ["-n", "x"], ["-r", "environment.yml"])),
        ("install", "--from-pack", "."),
        ("doctor", "--env", "theirs"),
        ("pack", "--env", place, "out"),
        ("add", "--env", place, "llama.cpp", "--dry-run"),
    ):
        assert re.search("does not handle .* on Windows\n.*WSL2", windows.gpuenv(*command, status=2).stderr)


def test_install_ps1_installs_upgrades_and_uninstalls(windows, tmp_path):
    home, launcher = tmp_path / "Zoë's home", tmp_path / "my bin/gpuenv.exe"
    places, script = {"GPUENV_HOME": on_z(home), "GPUENV_BIN_DIR": "my bin"}, CHECKOUT / "install.ps1"
    status, said = windows.powershell(script, "--from", "nowhere", **places)
    assert status == 2 and "does not exist" in said and not home.exists()
    for _ in range(2):
        status, said = windows.powershell(script, "completion", "nonsense", **places)
        assert status == 2 and "invalid choice" in said and "SetEnvironmentVariable" in said, said
        assert len(list(home.iterdir())) == 1 and windows.check(launcher, "--version").startswith("gpuenv")
    assert windows.powershell(script, "--uninstall", **places)[0] == 0
    assert not home.exists() and not list(launcher.parent.iterdir())
