"""What the user named is remembered, and what was detected is detected again."""

import json
from dataclasses import replace

import pytest

from gpuenv.environment.facts import Environment
from gpuenv.environment.prefix import read_prefix
from gpuenv.host.profile import profile_of
from gpuenv.model.intent import Intent
from gpuenv.model.state import State
from gpuenv.records import decode, encode
from support.cases import Case
from support.machines import files_of
from support.plans import existing, host, plan
from support.tools import uv_install
from support.wheels import build_wheel

LATER = host("sm_89", driver="595.45")


def after(machine, **flags):
    """The environment that an install with these flags leaves."""
    return existing(state=plan(machine, existing(), **flags).state)


@pytest.mark.parametrize(
    ("first", "then", "build", "targets"),
    [
        ({"arch": "sm_86", "driver": "470"}, {}, "2.7.1+cu118", "sm_86"),
        ({"arch": "sm_86", "driver": "470"}, {"arch": "sm_80"}, "2.7.1+cu118", "sm_80"),
        ({"arch": "sm_86", "driver": "470"}, {"driver": "535"}, "2.14.1+cu126", "sm_86"),
        ({"arch": "sm_86", "driver": "470"}, {"arch": "gfx942"}, "2.15.0+rocm10.2.0", "gfx942"),
        ({"arch": "sm_86", "driver": "470"}, {"profiles": (host("sm_90", driver="535"),)}, "2.14.1+cu126", "sm_90"),
        ({"profiles": (host("sm_90", driver="535"),)}, {}, "2.14.1+cu126", "sm_90"),
        ({"torch": "2.13.0+cu126"}, {"backend": "cpu"}, "2.13.0+cpu", ""),
        ({"torch": "2.13"}, {"torch": "2.14"}, "2.14.1+cu130", "sm_89"),
        ({"backend": "cpu"}, {}, "2.16.0+cpu", ""),
        ({"backend": "cpu"}, {"environ": {"GPUENV_BACKEND": "cuda"}}, "2.16.0+cu132", "sm_89"),
        ({"arch": "gfx942", "devel": True}, {"backend": "cuda"}, "2.16.0+cu132", "sm_89"),
        ({"no_torch": True}, {}, "2.16.0+cu132", "sm_89"),
    ],
)
def test_a_flag_replaces_its_part_and_the_rest_stays(first, then, build, targets):
    state = plan(LATER, after(LATER, **first), **then).state
    assert (state.build, " ".join(state.archs)) == (build, targets)


def test_what_was_detected_is_detected_again():
    state = plan(LATER, after(host("sm_86", driver="470.82"))).state
    assert (state.build, state.archs) == ("2.16.0+cu132", ("sm_89",))


def test_many_profiles_are_kept_once_and_a_password_not_at_all():
    state = after(
        host(), profiles=(host("sm_80"), host("sm_90")) * 500, index_url="https://me:hunter2@m.example/x"
    ).state
    assert len(state.intent.machines) == 2 and state.intent.index_url == "https://m.example/x"
    assert "hunter2" not in encode(state) and decode(State, json.loads(encode(state))) == state


@pytest.mark.parametrize(
    ("machine", "flags"),
    [
        (host(), {"arch": "sm_86", "driver": "470"}),
        (host(), {"arch": "sm_120+PTX", "driver": "570", "no_torch": True}),
        (host(), {"profiles": (host("sm_80", driver="535"),)}),
        (host(), {"arch": "sm_86", "torch": "2.10"}),
        (host(), {"arch": "gfx942", "devel": True}),
        (LATER, {"backend": "cpu", "torch": "2.13", "index_url": "file:///mirror"}),
        (LATER, {"torch": "2.13.0+cu126"}),
        (host("sm_89", "gfx1100", driver="595"), {"backend": "rocm", "no_torch": True}),
    ],
)
def test_a_state_with_no_intent_gets_one_that_keeps_it(machine, flags):
    before = plan(machine, existing(), **flags).state
    again = plan(machine, existing(state=replace(before, intent=None)), no_torch=flags.get("no_torch", False)).state
    assert replace(again, intent=None) == replace(before, intent=None)


def test_nothing_is_inferred_that_detection_explains():
    before = after(host("sm_86", driver="470.82")).state
    assert plan(LATER, existing(state=replace(before, intent=None))).state.intent == Intent()


def test_a_bare_install_changes_nothing_and_reset_forgets(machine, env, index, pypi):
    index.add_torch("2.13.0+cpu", "0.28.0", "2.11.0")
    machine.gpuenv("install", "--cpu", "--torch", "2.13", "--index-url", index.url, "--env", env)
    before, requests = files_of(env), len(index.requests + pypi.requests)
    result = machine.gpuenv("install", "--env", env)
    assert (
        f"remembered: --cpu --torch 2.13 --index-url {index.url}" in result.stdout
        and "Nothing to change" in result.stderr
    )
    assert files_of(env) == before and len(index.requests + pypi.requests) == requests
    assert "--reset" in machine.json("install", "--torch", "9", "--dry-run", "--env", env, status=2)["hint"]
    assert "no usable GPU" in machine.json("install", "--reset", "--dry-run", "--env", env, status=2)["error"]
    assert machine.json("install", "--reset", "--cpu", "--dry-run", "--env", env)["torch"] == "2.16.0+cpu"


@pytest.mark.downloads
@pytest.mark.parametrize("profiled", [False, True])
def test_fix_mends_only_the_script_of_an_environment_for_another_machine(machine, env, tmp_path, profiled):
    (tmp_path / "host.json").write_text(json.dumps(profile_of(host("sm_86", driver="470.82"), {})))
    flags = ("--host", tmp_path / "host.json") if profiled else ("--arch", "sm_86", "--driver", "470")
    machine.gpuenv("install", "--no-torch", "--env", env, *flags)
    before = files_of(env)
    (env / "bin/activate").write_text("# mine\n")
    assert machine.json("fix", "--yes", "--env", env)["toolchain"]["version"] == "11.8"
    changed = {name for name, facts in files_of(env).items() if before.get(name) != facts and "history" not in name}
    assert changed == {"bin/activate", "etc/gpuenv/around.sh"}


def test_doctor_and_fix_go_by_the_named_driver_and_release(machine, env, index, pypi, tmp_path):
    case = Case(machine, env, index, tmp_path)
    state = plan(host(), Environment(read_prefix(env)), arch="sm_86", driver="470", torch="2.6").state
    (env / "etc/gpuenv").mkdir(parents=True)
    (env / "etc/gpuenv/state.json").write_text(encode(state))
    assert "driver-too-old" in case.torch("2.16.0+cu132").findings()
    assert machine.json("fix", "--dry-run", "--env", env)["torch"] == "2.6.0+cu118"


def test_add_is_judged_by_its_own_packages_and_has_a_plan(machine, env, index, pypi, tmp_path):
    index.add_torch("2.16.0+cpu")
    machine.gpuenv("install", "--cpu", "--index-url", index.url, "--env", env)
    wrong = build_wheel(tmp_path, "torchvision", "0.29.2", {"torchvision/version.py": "__version__ = '0.29.2+cu132'"})
    uv_install(env / "bin/python", "--no-cache", "--offline", "--no-deps", wrong)
    pypi.add("build", "1")
    before = files_of(env)
    planned = machine.json("add", "build", "--dry-run", "--env", env)
    assert (planned["torch"], planned["requirements"]) == ("2.16.0+cpu", ["build"]) and files_of(env) == before
    assert machine.json("add", "build", "--env", env)["added"] == {"build": "1"}
