"""Routing for spoofed GPUs, in a subprocess that has a real CPU-only torch."""

import json
import os
import sys
from pathlib import Path

import pytest

import gpuenv
from support.releases import FAMILIES
from support.tools import check, from_conda_forge

pytestmark = pytest.mark.downloads
RADEONS = [
    f"gfx{n}"
    for n in (1030, 1031, 1032, 1033, 1034, 1035, 1036, 1100, 1101, 1102, 1103, 1150, 1151, 1152, 1153, 1200, 1201)
]
NVIDIA = {
    "V100": ("sm_70", "+cu126"),
    "A100": ("sm_80", "+cu13"),
    "RTX 4090": ("sm_89", "+cu13"),
    "RTX 5090": ("sm_120", "+cu13"),
}
CHILD = """
import contextlib, io, json, os, sys
import torch
import gpuenv
from gpuenv.cli.main import main
from gpuenv.testing import spoof_gpu

def trace():
    return dict(vars(torch.cuda)), dict(vars(torch.version)), dict(os.environ), gpuenv.detect().gpus

assert not torch.version.cuda and not torch.version.hip and torch.ones(2).sum() == 2
before, seen = trace(), {}
for name in sys.argv[1:]:
    with spoof_gpu(name) as gpu, contextlib.redirect_stdout(io.StringIO()) as output:
        main(["install", "--dry-run", "--json", "--env", "new", "--python", "3.12"])
        seen[name] = {
            "backend": gpuenv.resolve_backend().backend,
            "archs": gpuenv.current_target().archs,
            "bundle": gpuenv.bundle_family(gpu.arch),
            "torch": [bool(torch.version.hip), bool(torch.version.cuda), torch.cuda.get_device_name(0) == gpu.name],
            "gcn": torch.cuda.get_device_properties(0).gcnArchName,
            "capability": "%d%d" % torch.cuda.get_device_capability(),
            "plan": json.loads(output.getvalue()),
        }
assert trace() == before and not torch.cuda.is_available()
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def routed(tmp_path_factory):
    """PyPI's torch for Linux is a CUDA build, so the CPU one is conda-forge's."""
    prefix = from_conda_forge(
        "pytorch 2.* cpu_*", "python>=3.10", "packaging", "platformdirs", "tomli", "pyyaml", "tomlkit"
    )
    variables = os.environ | {"PYTHONPATH": str(Path(gpuenv.__file__).parents[1]), "GPUENV_BACKEND": "cpu"}
    return json.loads(
        check(
            prefix / "bin/python", "-c", CHILD, *RADEONS, *NVIDIA, env=variables, cwd=tmp_path_factory.mktemp("spoof")
        )
    )


def test_every_radeon_and_some_nvidia_cards(routed):
    for arch in RADEONS:
        seen = routed[arch]
        assert (seen["backend"], seen["archs"], seen["gcn"], seen["torch"]) == (
            "rocm",
            [arch],
            arch,
            [True, False, True],
        )
        assert seen["bundle"] == next((family for family, targets in FAMILIES.items() if arch in targets), None)
        assert (
            "known to be bad" in seen["plan"]["error"]
            if arch == "gfx1033"
            else f"torch[device-{arch}]" in seen["plan"]["requirements"][0]
        )
    for name, (arch, tag) in NVIDIA.items():
        seen = routed[name]
        assert (seen["backend"], seen["archs"], seen["capability"], seen["torch"]) == (
            "cuda",
            [arch],
            arch[3:],
            [False, True, True],
        )
        assert tag in seen["plan"]["torch"]


def test_the_fixture_loads_only_on_request(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import gpuenv\ndef test(gpu_spoof):\n gpu_spoof('gfx1100')\n assert gpuenv.detect().gpus[0].arch == "
        "'gfx1100'\n"
    )
    assert "gpu_spoof --" not in check(sys.executable, "-m", "pytest", "--fixtures", "--co", cwd=tmp_path)
    assert "1 passed" in check(sys.executable, "-m", "pytest", "-p", "gpuenv.testing", cwd=tmp_path)
