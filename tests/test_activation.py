import json
import os
import re
import shlex
import sys

import pytest
from uv import find_uv_bin

from gpuenv.activation import hook, shells
from gpuenv.activation.files import activation_files
from gpuenv.activation.venv_scripts import own_script
from gpuenv.environment.prefix import read_prefix
from gpuenv.model.activation import ACTIVE, Activation, DeviceMask
from support.tools import check, plain_venv, program, run

ZSH, FISH = (pytest.param(name, marks=pytest.mark.downloads) for name in ("zsh", "fish"))
SHELLS = ["dash", "bash", ZSH, FISH]
AWKWARD = 'it\'s a "$HOME" `id` é@PROMPT@\\'
DUMP = f"{shlex.quote(sys.executable)} -I -c 'import json, os; print(json.dumps(dict(os.environ)))'"
STALE = {"CUDA_HOME": "/old cuda", "ROCM_PATH": "/opt/rocm", "LD_RUN_PATH": "/mine", "CUDAARCHS": "", "PS1": "$ "}


def activate(path, **fields):
    values = {"CUDA_HOME": f"{path}/cuda", "CUDAARCHS": "86;90", "FRESH": AWKWARD, ACTIVE: str(path)}
    prepends = {"PATH": (f"{path}/cuda/bin",), "LD_RUN_PATH": (f"{path}/cuda/lib",), "WORDS": ("a", "b")}
    activation = Activation(str(path), "venv", values, prepends, ("WORDS",), ("ROCM_PATH", "HIP_PATH"), **fields)
    for file, text in activation_files(activation, read_prefix(path)).items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return activation


def own_venv(path):
    plain_venv(path)
    for shell in shells.SHELLS:
        (path / "bin" / shell.venv_script).write_text(own_script(path, shell))
    return path


def source(shell, env):
    if shell == "fish":
        return f"source {shells.FISH.quote(f'{env}/bin/activate.fish')}"
    return f". {shlex.quote(f'{env}/bin/activate')}"


def session(shell, *lines, **variables):
    flags = {"fish": ["--no-config", "-c"], "zsh": ["-feuc"]}.get(shell, ["-euc"])
    result = run(program(shell), *flags, "\n".join(lines), env=os.environ | variables)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def dumps(*arguments, **variables):
    return [
        {k: v for k, v in json.loads(line).items() if k not in ("_", "SHLVL")}
        for line in session(*arguments, **variables)
    ]


@pytest.mark.parametrize("shell", SHELLS)
def test_round_trip_in_an_awkward_folder(tmp_path, shell):
    env = own_venv(tmp_path / AWKWARD)
    activation, enter = activate(env, guarded=True), source(shell, env)
    before, once, twice, after = dumps(shell, DUMP, enter, DUMP, enter, DUMP, "deactivate", DUMP, **STALE)
    assert after == before and twice == once
    assert once["FRESH"] == AWKWARD and once["LD_RUN_PATH"] == f"{env}/cuda/lib:/mine" and "ROCM_PATH" not in once
    expected = activation.applied_to(before, ())
    assert {k: v for k, v in once.items() if k not in ("PS1", "VIRTUAL_ENV_PROMPT")} == {
        k: v for k, v in expected.items() if k != "PS1"
    }


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("maker", ["venv", "uv"])
def test_an_existing_script_keeps_the_users_lines(tmp_path, shell, maker):
    env = tmp_path / "env"
    plain_venv(env) if maker == "venv" else check(find_uv_bin(), "venv", "--python", sys.executable, env)
    for script in ("activate", "activate.fish"):
        with (env / "bin" / script).open("a") as stream:
            stream.write("\nexport MINE=kept")
    activate(env)
    first = (env / "bin/activate").read_text()
    activate(env)
    assert (env / "bin/activate").read_text() == first
    enter = source(shell, env)
    before, inside, after = dumps(
        shell, "export MINE=kept", DUMP, "export MINE=lost", enter, enter, DUMP, "deactivate", DUMP, **STALE
    )
    assert (inside["MINE"], inside["CUDA_HOME"]) == ("kept", f"{env}/cuda") and after == before


HAND_WRITTEN = {
    "exports": ("export MINE=kept", "set -gx MINE kept"),
    "early return": (
        '#!/bin/sh\n[ -z "${VIRTUAL_ENV-}" ] || return 0\n'
        "export MINE=kept VIRTUAL_ENV=@ENV PATH=@ENV/bin:$PATH\nreturn\n",
        "set -q VIRTUAL_ENV; and exit\nset -gx MINE kept; set -gx VIRTUAL_ENV @ENV; set -p PATH @ENV/bin\nexit\n",
    ),
    "own deactivate": (
        "was=$PATH; export MINE=kept PATH=@ENV/bin:$PATH\ndeactivate() { PATH=$was; unset MINE; }\n",
        "set -gx MINE kept\nfunction deactivate; set -e MINE; end\n",
    ),
    "wraps a stock script": (
        "set +u; . @ENV/bin/stock\nexport MINE=kept\n",
        "source @ENV/bin/stock.fish\nset -gx MINE kept\n",
    ),
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("style", HAND_WRITTEN)
def test_a_hand_written_scripts_lines_go_on_working(tmp_path, shell, style):
    env, plain = own_venv(tmp_path / "env"), plain_venv(tmp_path / "plain")
    for ending, text in zip(("", ".fish"), HAND_WRITTEN[style], strict=True):
        (env / f"bin/activate{ending}").rename(env / f"bin/stock{ending}")
        (env / f"bin/activate{ending}").write_text(text.replace("@ENV", str(env)))
    activate(env, guarded=True)
    first, enter = (env / "bin/activate").read_text(), source(shell, env)
    activate(env, guarded=True)
    assert (env / "bin/activate").read_text() == first
    before, once, twice, after = dumps(shell, DUMP, enter, DUMP, enter, DUMP, "deactivate", DUMP, **STALE)
    assert (once.get("MINE"), once["CUDA_HOME"], once["VIRTUAL_ENV"]) == ("kept", f"{env}/cuda", str(env))
    assert f"{env}/bin" in once["PATH"].split(":") and twice == once
    assert after == (before if style == "own deactivate" else before | {"MINE": "kept"})
    (elsewhere,) = dumps(shell, enter, "" if shell == "fish" else "set +u", source(shell, plain), DUMP)
    assert str(env) not in str(elsewhere) and elsewhere["VIRTUAL_ENV"] == str(plain)


@pytest.mark.parametrize("set_aside", [False, True])
def test_a_hand_written_script_works_after_install_and_is_whole_after_detach(machine, pypi, env, set_aside):
    script, text = plain_venv(env) / "bin/activate", "export MINE=kept\ndeactivate() { unset MINE; }"
    script.write_text(text)
    if set_aside:  # As release 4994547 left it, with a line that the user has added since.
        script.rename(env / "bin/activate.before-gpuenv")
        script.write_text(own_script(env, shells.SH) + "LATER=too\n")
        text += "\nLATER=too\n"
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", env)
    assert session("dash", source("dash", env), 'echo "$MINE $GPUENV_BACKEND"') == ["kept cpu"]
    assert machine.json("doctor", "--env", env)["findings"] == []
    machine.gpuenv("detach", "--yes", "--env", env)
    assert script.read_text() == text and not list(env.glob("bin/*before-gpuenv"))


def test_a_hand_written_script_survives_the_repair_of_a_moved_venv(machine, pypi, env, tmp_path):
    (plain_venv(env) / "bin/activate").write_text("export MINE=kept\n")
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", env)
    machine.gpuenv("fix", "--yes", "--env", moved := env.rename(tmp_path / "new place"))
    assert session("dash", source("dash", moved), 'echo "$MINE $GPUENV_ACTIVE"') == [f"kept {moved}"]


@pytest.mark.parametrize("shell", SHELLS)
def test_switching_environments_leaves_nothing_of_the_first(tmp_path, shell):
    first, second = own_venv(tmp_path / "a"), own_venv(tmp_path / "b")
    activate(first), activate(second)
    before, inside, after = dumps(
        shell, DUMP, source(shell, first), source(shell, second), DUMP, "deactivate", DUMP, **STALE
    )
    assert str(first) not in str(inside) and after == before


@pytest.mark.parametrize("shell", SHELLS)
def test_leaving_through_a_plain_venv_does_not_damage_path(tmp_path, shell):
    activate(env := own_venv(tmp_path / "env"))
    detour = [
        source(shell, env),
        source(shell, plain_venv(tmp_path / "plain")),
        "deactivate",
        'export PATH="/mine:$PATH"',
    ]
    (after,) = dumps(shell, *detour, source(shell, env), "deactivate", DUMP)
    assert after["PATH"] == f"/mine:{os.environ['PATH']}" and "CUDA_HOME" not in after


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("maker", ["venv", "uv"])
@pytest.mark.parametrize("first", [own_venv, plain_venv])
def test_a_plain_venv_that_is_activated_next_sees_nothing_of_the_first(tmp_path, shell, maker, first):
    activate(env := first(tmp_path / "env"), guarded=True, mask=DeviceMask("1", ()))
    plain = tmp_path / "plain"
    plain_venv(plain) if maker == "venv" else check(find_uv_bin(), "venv", "--python", sys.executable, plain)
    lenient = "" if shell == "fish" else "set +u"  # As the stock scripts need.
    visit = (lenient, source(shell, plain), DUMP, "deactivate", DUMP)
    assert dumps(shell, source(shell, env), *visit, **STALE) == dumps(shell, *visit, **STALE)


@pytest.mark.parametrize("shell", ["dash", "bash", ZSH])
def test_hash_goes_on_working_and_ends_no_activation(tmp_path, shell):
    activate(env := own_venv(tmp_path / "env"))
    asking = ("hash -r", "hash sh", "hash no-such-program 2>/dev/null || echo missing", 'echo "$CUDA_HOME"')
    assert session(shell, source(shell, env), *asking) == ["missing", f"{env}/cuda"]


@pytest.mark.parametrize("shell", ["bash", ZSH])
def test_the_users_own_hash_function_stays(tmp_path, shell):
    activate(env := own_venv(tmp_path / "env"))
    lines = ('hash() { [ "$1" = -r ] || echo mine; }', source(shell, env), "hash x", "deactivate", "hash x")
    assert session(shell, *lines) == ["mine", "mine"]


@pytest.mark.parametrize("shell", ["dash", "bash", ZSH])
def test_a_stock_scripts_prompt_comes_and_goes_unexported(tmp_path, shell):
    activate(env := plain_venv(tmp_path / "env"))
    inside, after, exported = session(
        shell, "PS1=p", source(shell, env), 'echo "$PS1"', "deactivate", 'echo "$PS1"', DUMP
    )
    assert (inside, after) == ("(env) p", "p") and "PS1" not in json.loads(exported)


@pytest.mark.parametrize("shell", ["bash", ZSH, FISH])
def test_an_unexported_variable_stays_unexported_and_no_name_is_left(tmp_path, shell):
    activate(env := own_venv(tmp_path / "env"))
    assign, names = (
        ("set -g CUDA_HOME mine", "set -n; functions -an")
        if shell == "fish"
        else ("CUDA_HOME=mine", "typeset +f; typeset +" if shell == "zsh" else "compgen -v -A function")
    )
    lines = session(shell, assign, source(shell, env), "deactivate", "echo $CUDA_HOME", DUMP, names)
    assert lines[0] == "mine" and "CUDA_HOME" not in json.loads(lines[1])
    assert not [line for line in lines[2:] if re.match("_gpuenv|gpuenv_active|_OLD_|deactivate|(re)?hash$", line, re.I)]


@pytest.mark.parametrize("shell", SHELLS)
def test_activation_starts_no_process(tmp_path, shell):
    activate(env := own_venv(tmp_path / "env"), mask=DeviceMask("1", ("0",)))
    # A process's statistics count the page faults of the children that it has waited for.
    faults = (
        "read -l line </proc/$fish_pid/stat; echo $line"
        if shell == "fish"
        else 'read -r line </proc/$$/stat; echo "$line"'
    )
    before, after = session(shell, faults, source(shell, env), "deactivate", faults, **STALE)
    assert before.split()[10] == after.split()[10]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("before", "inside"), [("/a:/bad [1]:/bad:/bad/x", "/a:/bad/x"), ("/bad", None), ("/a::/b", "/a::/b")]
)
def test_only_the_named_entries_are_dropped(tmp_path, shell, before, inside):
    activate(env := own_venv(tmp_path / "env"), drops={"LIST": ("/bad", "/bad [1]")})
    during, after = dumps(shell, source(shell, env), DUMP, "deactivate", DUMP, LIST=before)
    assert (during.get("LIST"), after["LIST"], started(env, LIST=before)["LIST"]) == (inside, before, inside or "")


def started(env, **variables):
    return json.loads(
        check(
            env / "bin/python", "-c", "import json, os; print(json.dumps(dict(os.environ)))", env=os.environ | variables
        )
    )


def test_the_hook_supplies_what_is_unset_and_replaces_only_known_stale_values(tmp_path):
    activate(env := own_venv(tmp_path / AWKWARD), stale={"CUDA_HOME": ("/old cuda",), "ROCM_PATH": ("/opt/rocm",)})
    seen = started(env, **STALE)
    assert (seen["CUDA_HOME"], seen["CUDAARCHS"], seen["FRESH"]) == (f"{env}/cuda", "86;90", AWKWARD)
    assert "ROCM_PATH" not in seen and seen["LD_RUN_PATH"] == f"/mine:{env}/cuda/lib" and seen["WORDS"] == "a b"
    chosen = started(env, CUDA_HOME="/chosen", ROCM_PATH="/chosen")
    assert chosen["CUDA_HOME"] == chosen["ROCM_PATH"] == "/chosen"
    assert started(env, CUDA_HOME="/other/cuda", GPUENV_ACTIVE="/other")["CUDA_HOME"] == f"{env}/cuda"
    check(env / "bin/python", "-c", "import subprocess; subprocess.run(['true'])", env={})
    assert "FRESH" not in started(env, GPUENV_NO_HOOK="1")


def test_the_hook_imports_nothing(tmp_path):
    env = own_venv(tmp_path / "env")
    ask = (
        env / "bin/python",
        "-c",
        "import sys; print(sorted(name for name in sys.modules if 'encodings' not in name))",
    )
    (read_prefix(env).site / "other.pth").write_text("import os\n")
    before = check(*ask)
    activate(env, mask=DeviceMask("1", ("0",)))
    assert check(*ask) == before


@pytest.mark.parametrize("how", [*SHELLS, "hook", "run"])
@pytest.mark.parametrize(
    ("nodes", "variables", "mask"),
    [
        ((100306, 110000), {}, "1"),
        ((110000, 100306), {}, None),
        ((100306, 110000, 110000), {}, None),
        ((), {}, None),
        ((100306, 110000), {"ROCR_VISIBLE_DEVICES": "0"}, "0"),
        ((100306, 110000), {"ROCR_VISIBLE_DEVICES": ""}, ""),
        ((100306, 110000), {"CUDA_VISIBLE_DEVICES": "0"}, None),
        ((110000, 100306), {"ROCR_VISIBLE_DEVICES": "1", "GPUENV_ACTIVE_MASK": "1"}, None),
    ],
)
def test_the_mask_holds_only_for_its_gpu_order_and_yields_to_others(
    tmp_path, machine, monkeypatch, how, nodes, variables, mask
):
    for target in nodes:
        machine.add_amd(0x744C, target)
    for module in (shells, hook):
        monkeypatch.setattr(module, "KFD_NODES", f"{machine.root}/sys/class/kfd/kfd/topology/nodes")
    activation = activate(env := own_venv(tmp_path / "env"), mask=DeviceMask("1", ("0", "100306", "110000")))
    if how == "run":
        seen = activation.applied_to(variables, ("0", *map(str, nodes)))
    else:
        seen = started(env, **variables) if how == "hook" else dumps(how, source(how, env), DUMP, **variables)[0]
    assert seen.get("ROCR_VISIBLE_DEVICES") == mask


@pytest.mark.downloads
def test_run_and_env_give_the_activations_variables(tmp_path, machine, pypi):
    env = tmp_path / AWKWARD
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", env)
    machine.environ |= STALE
    (inside,) = dumps("bash", source("bash", env), DUMP, **machine.environ)
    listed = json.loads(machine.gpuenv("env", "--env", env, "--format", "json").stdout)
    assert listed["variables"]["GPUENV_BACKEND"] == "cpu" and "CUDA_HOME" in listed["cleared"]
    views = [json.loads(machine.gpuenv("run", "--env", env, "--", "sh", "-c", DUMP).stdout), inside]
    for shell, style in (("dash", "sh"), ("fish", "fish")):
        views += dumps(shell, machine.gpuenv("env", "--env", env, "--format", style).stdout, DUMP, **machine.environ)
    for view in views:
        assert listed["variables"].items() <= view.items() and view.keys().isdisjoint(listed["cleared"])
    assert "GPUENV_BACKEND=cpu\n" in machine.gpuenv("env", "--env", env, "--format", "dotenv").stdout
    machine.gpuenv("run", "--env", env, "--", "sh", "-c", "exit 7", status=7)
    machine.gpuenv("run", "--env", env, "--", "no-such-program", status=127)
