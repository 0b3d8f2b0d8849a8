"""Arm machines, and the refusal on other systems."""

import json
import os
import sys

import pytest

from gpuenv.cli.parser import COMMANDS
from gpuenv.errors import Refusal
from support.plans import host, plan
from support.tools import CHECKOUT, cached, check, program, run, site_of, uv_install

ORIN = {"machine": "aarch64", "glibc": "2.35", "jetson": "36.4.3"}
MACOS = """
import os, sys
from gpuenv.cli.main import main
os.uname = lambda: os.uname_result(("Darwin", "mac", "25.0.0", "", "arm64"))
sys.exit(main(sys.argv[1:]))
"""
# binfmt_misc is private to the namespace. The host's own toolkits are for x86, so they are hidden.
EMULATED = r"""
for toolkit in /usr/local/cuda*/ /opt/cuda*/; do [ ! -d "$toolkit" ] || mount -t tmpfs none "$toolkit"; done
mkdir -p "$0/binfmt"
mount -t binfmt_misc none "$0/binfmt"
magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
printf '%s\n' ":arm:M::$magic:$mask:$(command -v qemu-aarch64-static):F" >"$0/binfmt/register"
exec "$@"
"""


def test_a_jetson_is_recognised(machine):
    machine.write("/etc/nv_tegra_release", "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic\n")
    assert "L4T 36.4.3, JetPack 6" in machine.gpuenv("detect").stdout


def test_jetpack_6_is_served_from_nvidias_index_and_labelled():
    planned = plan(host("sm_87", driver="540.4.0", **ORIN))
    assert "jetson" in planned.packages.index and planned.prefix.python == "3.10"
    assert "torch==2.*" in planned.packages.vendor and "has not been run" in str(planned.notes.warnings)


@pytest.mark.parametrize(("l4t", "flags"), [("36.4.3", {"torch": "2.16"}), ("35.5.0", {})])
def test_an_orin_is_advised_in_jetpacks_terms(l4t, flags):
    with pytest.raises(Refusal, match="JetPack 7") as refusal:
        plan(host("sm_87", driver="540.4.0", **ORIN | {"jetson": l4t}), **flags)
    assert "580" not in str(refusal.value)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_another_system(command):
    result = run(sys.executable, "-c", MACOS, command)
    assert result.returncode == 2 and "this is Darwin on arm64" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.qemu
@pytest.mark.downloads
def test_a_real_aarch64_install_compiles_and_loads(tmp_path, env):
    """Needs micromamba, Debian's qemu-user-static and g++-aarch64-linux-gnu, and Linux 6.7."""
    arm = ("create", "-y", "-q", "--platform", "linux-aarch64", "-c", "conda-forge", "python=3.12")
    python = cached("aarch64 python", lambda folder: check(program("micromamba"), *arm, "-p", folder)) / "bin/python"
    uv_install(
        sys.executable,
        "--prefix",
        tmp_path / "tool",
        "--python-version",
        "3.12",
        "--python-platform",
        "aarch64-manylinux_2_28",
        CHECKOUT,
    )
    for name, real in (("gcc", "gcc"), ("g++", "g++"), ("c++", "g++")):
        (wrapper := tmp_path / "bin" / name).parent.mkdir(exist_ok=True)
        wrapper.write_text(f'#!/bin/sh\nexec aarch64-linux-gnu-{real} "$@"\n')
        wrapper.chmod(0o755)
    variables = os.environ | {
        "PATH": f"{tmp_path}/bin:/usr/bin:/bin",
        "PYTHONPATH": str(site_of(tmp_path / "tool")),
        "QEMU_CPU": "cortex-a72",
        "QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu",
        "LD_LIBRARY_PATH": "/usr/aarch64-linux-gnu/lib",
    }
    emulated = ("unshare", "-U", "-r", "-m", "sh", "-ec", EMULATED, tmp_path, python, "-m", "gpuenv")
    result = json.loads(
        check(*emulated, "install", "--no-torch", "--arch", "sm_121", "--env", env, "--json", env=variables)
    )
    assert [stage["status"] for stage in result["stages"][:2]] == ["passed", "passed"]
    assert "aarch64" in check("readelf", "-h", site_of(env) / "nvidia/cu13/bin/nvcc").lower()
    assert "No errors or warnings" in check(*emulated, "doctor", "--env", env, env=variables)
