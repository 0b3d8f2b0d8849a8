"""The parts of gpuenv's Windows files that run on any system. test_windows.py runs them whole, under Wine."""

import json
import runpy

import pytest

from gpuenv.activation.shells import TEMPLATES
from gpuenv.activation.windows_hook import hook_files
from gpuenv.activation.windows_shells import plain_assignments, shell_files, unhooked_scripts
from gpuenv.clients.project_copies import files_that_uv_reads
from gpuenv.errors import GpuenvError
from gpuenv.journal.transaction import transaction
from gpuenv.model.activation import ACTIVE, Activation
from gpuenv.model.prefix import Prefix
from gpuenv.platform import PLATFORM
from gpuenv.platform.protocol import FileUser
from support.tools import check, plain_venv, site_of

SHOW = "import json, os; print(json.dumps(dict(os.environ)))"
LAUNCHER = runpy.run_path(str(TEMPLATES / "uv_launcher.py"))


def test_the_hook_sets_variables_and_finds_libraries_wherever_the_environment_is(env, tmp_path):
    plain_venv(env)
    (env / "Lib/site-packages/nvidia/cudnn/bin").mkdir(parents=True)
    values = {ACTIVE: "/gone", "HOME_OF": "/gone/kit", "MINE": "its", "STALE": "new"}
    activation = Activation("/gone", "venv", values, stale={"STALE": ("old",)}, guarded=True)
    for path, data in hook_files(activation, Prefix(env, "venv", "3", site_of(env))).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    own = {"PATH": "/usr/bin", "MINE": "mine", "STALE": "old"}
    seen = json.loads(check(env / "bin/python", "-c", SHOW, env=own))
    assert (seen["HOME_OF"], seen["MINE"], seen["STALE"]) == (f"{env}/kit", "mine", "new")
    assert seen["PATH"] == f"{env}/etc/gpuenv/bin:{env}/Lib/site-packages/nvidia/cudnn/bin:/usr/bin:{env}/bin"
    assert json.loads(check(env / "bin/python", "-c", SHOW, env=own | {"GPUENV_NO_HOOK": "1"}))["PATH"] == "/usr/bin"


def test_a_signed_script_is_hooked_before_its_signature_and_restored_to_the_byte(env):
    prefix, signed = Prefix(env, "venv"), b"code \xe9\r\n# SIG # Begin signature block\r\n# abc\r\n"
    prefix.scripts.mkdir(parents=True)
    (script := prefix.scripts / "Activate.ps1").write_bytes(signed)
    hooked = shell_files(Activation(str(env), "venv"), prefix)[script]
    assert hooked.index(b"gpuenv") < hooked.index(b"# SIG")
    script.write_bytes(hooked)
    assert shell_files(Activation(str(env), "venv"), prefix)[script] == hooked
    assert unhooked_scripts(prefix) == {script: signed}


def test_values_stay_text_in_cmd_and_powershell():
    assert plain_assignments({"A": '5% & "x&y"', "B": None}, "cmd") == '@set "A=5%% & "x^&y""\n@set "B="'
    assert plain_assignments({"A": "it's \u2019$x"}, "powershell") == "$env:A = 'it''s \u2019\u2019$x'"


@pytest.mark.parametrize(
    ("command", "position", "choices"),
    [
        ("pip install -Up other torch", 2, "-p other"),
        ("--directory pip -q pip sync --system r.txt", 5, "--directory pip --system"),
        ("pip install --python=x -r install", 2, "--python=x"),
        ("pip list", 0, ""),
        ("tool install pip", 0, ""),
    ],
)
def test_the_uv_launcher_tells_an_install_and_its_target(command, position, choices):
    assert LAUNCHER["install_position"](command.split()) == position
    assert LAUNCHER["choosing_options"](command.split()) == choices.split()


def test_a_file_in_use_stops_a_change_and_its_program_is_named(env, monkeypatch):
    with transaction(env, "add") as changes:
        changes.write(env / "a.dll", "1")
    monkeypatch.setattr(PLATFORM, "users_of", lambda paths: [FileUser(path, "app.exe") for path in paths])
    with pytest.raises(GpuenvError, match=r"(?s)a\.dll is in use.*Close app\.exe"), transaction(env, "add") as changes:
        changes.write(env / "new", "2")
        changes.write(env / "a.dll", "2")
    assert (env / "a.dll").read_text() == "1" and not (env / "new").exists()


def test_a_projects_copy_holds_its_sources_and_no_data(tmp_path):
    wanted = ["app/pyproject.toml", "app/README.md", "app/src/a.py", "lib/setup.py", "lib/VERSION"]
    for name in (*wanted, "app/data/1.txt", "app/.git/x.py", "app/env/pyvenv.cfg", "app/env/b.py", "other/c.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = files_that_uv_reads(tmp_path / "app", {tmp_path / wanted[0]: 'lib = { path = "../lib" }'})
    assert set(found) == {tmp_path / name for name in wanted}
