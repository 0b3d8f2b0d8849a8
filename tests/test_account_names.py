"""What is meant to be shared names no account."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv.account_names import without_user
from support.tools import plain_venv


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in /home/josé/env and /data/josé", "in ~/env and /data/$USER"),
        ("/scratch/lab_josé/x:/projects/JOSÉ2", "/scratch/lab_$USER/x:/projects/$USER2"),
        ("file:///data/jos%C3%A9/x /data/jose\u0301", "file:///data/$USER/x /data/$USER"),
        ("/mnt/c/Users/Ann Lee/cuda is first", "/mnt/c/Users/$USER/cuda is first"),
        ("/mnt/d/users/ann is on PATH", "/mnt/d/users/$USER is on PATH"),
        (r"C:\Users\ann\env", r"C:\Users\$USER\env"),
        ("-L/home/ann/lib /home/bo", "-L/home/$USER/lib /home/$USER"),
        ("josé has /opt/joséphine and /opt/cuda/home/bin", "josé has /opt/joséphine and /opt/cuda/home/bin"),
    ],
)
def test_names_leave_paths(text, shown):
    assert without_user(text, {"HOME": "/home/josé", "USER": "josé"}) == shown


@given(st.from_regex(r"q[a-zéñ0-9._-]{2,8}", fullmatch=True), st.sampled_from(["/", "/lab_", "/a-", "/a.", "/7"]))
def test_a_name_goes_wherever_it_stands_in_a_path(name, start):
    shown = without_user(f"see /data{start}{name}/lib", {"USER": name})
    assert shown == f"see /data{start}$USER/lib" == without_user(shown, {"USER": name})


@pytest.mark.parametrize("folder", ["home/josé", "mnt/c/Users/josé", "scratch/lab_josé"])
def test_a_report_names_nobody(machine, tmp_path, folder):
    env = plain_venv(tmp_path / folder / "first").rename(tmp_path / folder / "env")
    text = machine.gpuenv("report", "-o", "-", "--env", env, USER="josé").stdout
    assert "$USER/first" in text and "josé" not in json.dumps(json.loads(text), ensure_ascii=False)


def test_a_report_hides_the_name_in_a_verification(machine, tmp_path, index, pypi):
    index.add(
        "torch",
        "2.16.0+cpu",
        {"torch/version.py": "__version__ = '2.16.0+cpu'\n", "torch/__init__.py": "raise OSError('/home/josé/x')"},
    )
    index.add("torchvision", "0.29.2+cpu"), index.add("torchaudio", "2.11.1+cpu")
    machine.gpuenv("install", "--cpu", "--index-url", index.url, "--env", tmp_path / "env", status=1)
    report = json.loads(machine.gpuenv("report", "-o", "-", "--env", tmp_path / "env", USER="josé").stdout)
    assert "/home/$USER/x" in str(report["stages"]) and "josé" not in str(report)
