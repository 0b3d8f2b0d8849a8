"""The doctor command itself: logs, privacy, robustness and its documentation."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from gpuenv.doctor import examination
from gpuenv.doctor.examination import inspect
from gpuenv.host.system import System
from gpuenv.model.problem import IDS
from support.cases import Case
from support.machines import files_of
from support.plans import host, situation
from support.tools import CHECKOUT


@pytest.fixture
def case(machine, env, index, tmp_path):
    """Two faults, the second of which is the one in the log."""
    machine.add_nvidia("card", 0x1DB5, 70).nvidia_driver("580.95").environ["CUDA_VISIBLE_DEVICES"] = ""
    return Case(machine, env, index, tmp_path).torch("2.16.0+cu132", {"torch/__init__.py": "import os; os.abort()"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_findings_that_explain_a_log_come_first(case, tmp_path, encoding):
    (tmp_path / "log").write_text("\x1b[31mRuntimeError\x1b[0m: No CUDA GPUs are av\r\nailable", encoding=encoding)
    before = files_of(case.env)
    assert list(case.findings()) == ["torch-no-code", "mask-hides-gpus"]
    answer = case.machine.json("doctor", "--env", case.env, "--error", tmp_path / "log", status=1)
    assert [(f["id"], f["explains_error"]) for f in answer["findings"]] == [
        ("mask-hides-gpus", True),
        ("torch-no-code", False),
        ("import-fails", False),
    ]
    assert files_of(case.env) == before


@pytest.mark.parametrize(
    ("log", "words"), [("KeyError: 3", "no message that gpuenv knows"), ("unsupported GNU version!", "host compiler")]
)
def test_a_log_that_nothing_explains_is_said_to_be_so(case, log, words):
    command = case.machine.command("doctor", "--env", case.env, "--error", "-")
    output = subprocess.run(command, input=log, env=case.machine.environ, capture_output=True, text=True).stdout
    assert output.startswith("No finding explains the log") and words in output


def test_json_names_no_user_host_or_password(case):
    node = os.uname().nodename
    private = {"USER": "someone", "CUDA_HOME": f"/scratch/{node}/someone/https://me:secret@x/"}
    text = case.machine.gpuenv("doctor", "--json", "--env", case.env, status=1, **private).stdout
    assert "/scratch/$HOSTNAME/$USER/" in text and "someone" not in text and "secret" not in text


def test_a_damaged_state_is_a_finding_and_the_other_checks_still_run(case):
    (case.env / "etc/gpuenv").mkdir(parents=True)
    (case.env / "etc/gpuenv/state.json").write_text("{")
    assert list(case.findings())[:2] == ["state-unreadable", "torch-no-code"]
    assert "damaged" in case.fix(status=1)["error"] and (case.env / "etc/gpuenv/state.json").read_text() == "{"


def test_a_failing_check_is_reported_and_stops_no_other(monkeypatch):
    def broken(_):
        raise KeyError("x")

    monkeypatch.setattr(examination, "CHECKS", [broken, *examination.CHECKS])
    findings = examination.examine(inspect(situation(host("gfx1033")), System({})))
    assert [finding.id for finding in findings if finding.severity != "info"] == ["known-bad", "check-failed"]


@pytest.mark.parametrize(("answer", "changed"), [("y", True), ("", False)])
def test_fix_asks_on_a_terminal(machine, env, index, tmp_path, answer, changed):
    Case(machine.add_nvidia("card", 0x2684, 89).nvidia_driver("595.45"), env, index, tmp_path)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    variables = machine.environ | {"CUDAARCHS": "120"}
    result = subprocess.run(
        machine.command("fix", "--no-launch", "--env", env),
        stdin=terminal,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert "Apply this plan?" in result.stderr and (env / "etc/gpuenv/state.json").exists() == changed


def test_the_docs_list_every_finding_in_order_with_cause_and_cure(recipes):
    rows = re.findall(r"(?m)^\| `([a-z0-9-]+)` \| \S.* \| \S.* \|$", (CHECKOUT / "docs/findings.md").read_text())
    assert tuple(rows) == IDS
    assert {name for symptom in recipes.symptom.values() for name in symptom.findings} <= set(IDS)


def test_every_finding_is_raised_by_some_test():
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert [name for name in IDS if f'"{name}"' not in sources] == []


@pytest.mark.parametrize("command", [["doctor"], ["fix"], ["install", "--cpu", "--dry-run"]])
def test_an_unknown_backend_is_one_clear_error(case, command):
    answer = case.machine.json(*command, "--env", case.env, status=2, GPUENV_BACKEND="metal")
    assert answer["error"] == "GPUENV_BACKEND is 'metal'" and "cuda, rocm" in answer["hint"]
