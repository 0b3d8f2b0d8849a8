import asyncio
import os
import re
import shlex
import sys
import threading
import types
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuenv
from gpuenv import GpuenvError, Target, current_target
from gpuenv.api import kernels, machine
from gpuenv.model.host import Host
from gpuenv.testing import spoof_gpu
from gpuenv.toolchain.binaries import bundle_targets, device_code_target, fatbin_targets, library_targets
from support import consumers, rocm
from support.machines import SimulatedSystem
from support.tools import CHECKOUT, check, from_conda_forge, from_pypi, program, run
from support.wheels import torch_files

KERNEL = 'extern "C" __global__ void fill(float *x) { x[threadIdx.x] = 1; }'


def toolkit(version):
    return str(from_conda_forge(f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cudart-dev"))


@pytest.fixture
def bare(monkeypatch, tmp_path):
    """A machine with no GPU, and no toolkit but those that variables name."""
    monkeypatch.setattr(machine, "detect", lambda: Host(()))
    monkeypatch.setattr(kernels, "System", lambda: SimulatedSystem(os.environ, str(tmp_path)))


def test_importing_gpuenv_imports_nothing_else():
    code = "import sys; before = set(sys.modules); import gpuenv\n"
    code += "print(set(sys.modules) - before, all(getattr(gpuenv, n) for n in gpuenv.__all__))"
    assert check(sys.executable, "-c", code) == "{'gpuenv'} True\n"


@pytest.mark.parametrize(
    ("torch", "backend", "reason"),
    [
        (mock.MagicMock(), "cuda", "default"),
        (types.ModuleType("torch"), "cuda", "default"),
        (None, "cuda", "default"),
        (types.SimpleNamespace(version=types.SimpleNamespace(hip="7.17")), "rocm", "torch"),
    ],
)
def test_an_imported_torch_may_be_anything(bare, monkeypatch, torch, backend, reason):
    monkeypatch.setitem(sys.modules, "torch", torch)
    choice = gpuenv.resolve_backend()
    assert choice.backend == backend and reason in choice.reason


def test_torchs_build_is_read_without_importing_it(bare, monkeypatch, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit")
    (tmp_path / "torch/version.py").write_text(torch_files("2.15.0+rocm10.2.0")["torch/version.py"])
    monkeypatch.syspath_prepend(tmp_path)
    assert gpuenv.resolve_backend().backend == "rocm" and "torch" not in sys.modules
    monkeypatch.setenv("TVM_FFI_GPU_BACKEND", "cuda")
    assert gpuenv.resolve_backend().backend == "cuda"


@pytest.mark.parametrize(
    ("text", "names"),
    {
        "cuda -model=3090 -arch=sm_86": "sm_86",
        "CUDA -model=rtx3090ti": "sm_86",
        "cuda -model='RTX 6000 Ada'": "sm_89",
        "cuda -model=a100 -arch=8.0 -arch sm_90a": "sm_80 sm_90a",
        "cuda -model=1080": "sm_61",
        "hip -mcpu=gfx90a:xnack-,gfx1100": "gfx90a gfx1100",
        "rocm -model=MI300X": "gfx942",
    }.items(),
)
def test_target_spellings(text, names):
    target = Target.parse(text)
    assert target.archs == tuple(names.split()) and Target.parse(str(target)) == target


@pytest.mark.parametrize(
    "text",
    ["cuda -model=3090 -arch=sm_80", "cuda", "metal", "cuda -arch=gfx1100", "cuda -model=x", "cuda -O3", "cuda '"],
)
def test_bad_targets(text):
    with pytest.raises(GpuenvError) as error:
        Target.parse(text)
    assert error.value.hint


@given(
    st.sampled_from([("cuda", "sm_86", "3090"), ("HIP", "gfx1100", "'RX 7900 XTX'"), ("cuda", "sm_90a", "h100")]),
    st.sampled_from(["-arch=", "-arch ", "--mcpu=", "-ARCH="]),
    st.booleans(),
    st.sampled_from([" ", "  ", "\t"]),
)
def test_a_target_prints_as_what_parses_to_it(card, option, with_model, gap):
    kind, arch, model = card
    target = Target.parse(gap.join([kind, option + arch, *([f"-model={model}"] if with_model else [])]))
    again = Target.parse(str(target))
    assert target.archs == (arch,) and (again, again.model) == (target, target.model)


def test_scopes_nest_and_survive_an_exception(bare, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "mine")
    before, outer = dict(os.environ), Target.parse("cuda -arch=sm_80")
    with outer:
        with pytest.raises(KeyError), Target.parse("rocm -mcpu=gfx1100"), outer, Target.parse("rocm -mcpu=gfx942"):
            assert (os.environ["TVM_FFI_GPU_BACKEND"], os.environ["PYTORCH_ROCM_ARCH"]) == ("hip", "gfx942")
            raise KeyError
        assert (
            current_target() == outer
            and os.environ["TORCH_CUDA_ARCH_LIST"] == "8.0"
            and "PYTORCH_ROCM_ARCH" not in os.environ
        )
    assert dict(os.environ) == before
    with pytest.raises(GpuenvError, match="no target"):
        current_target()


def test_a_spoof_that_outlives_a_scope_leaves_no_trace():
    before, spoof = dict(os.environ), spoof_gpu("gfx1100")
    with Target.parse("cuda -arch=sm_80"):
        spoof.__enter__()
    spoof.__exit__(None, None, None)
    assert dict(os.environ) == before


def test_each_task_and_thread_has_its_own_target():
    async def task(arch, delay):
        with Target.parse(f"cuda -arch={arch}"):
            await asyncio.sleep(delay)
            return current_target().archs[0]

    async def both():
        return await asyncio.gather(task("sm_80", 0.01), task("sm_90", 0.03))

    before, seen = dict(os.environ), []
    assert asyncio.run(both()) == ["sm_80", "sm_90"] and dict(os.environ) == before
    with spoof_gpu("gfx1030"), Target.parse("cuda -arch=sm_86"):
        thread = threading.Thread(target=lambda: seen.append(current_target().archs))
        thread.start(), thread.join()
    assert seen == [("gfx1030",)]


@pytest.mark.downloads
def test_the_activations_target_comes_before_the_gpus(machine, env):
    machine.gpuenv("install", "--arch", "sm_86", "--driver", "470", "--no-torch", "--env", env)
    code = f"import gpuenv; print(gpuenv.current_target(), gpuenv.compile_kernel({KERNEL!r})[:4])"
    assert (
        machine.gpuenv("run", "--env", env, "--", sys.executable, "-c", code).stdout == "cuda -arch=sm_86 b'\\x7fELF'\n"
    )


@pytest.mark.downloads
def test_a_compiler_that_supports_the_target_is_chosen(bare, monkeypatch, recipes):
    monkeypatch.setenv("CUDA_HOME", toolkit("12.6"))
    with Target.parse("cuda -arch=sm_120"):
        with pytest.raises(GpuenvError, match=r"(?s)CUDA 12\.6 at .* versions 12\.8 to .*gpuenv install"):
            gpuenv.compile_kernel(KERNEL)
        monkeypatch.setenv("CUDA_PATH", toolkit("13.0"))
        assert device_code_target(gpuenv.compile_kernel(KERNEL), recipes) == "sm_120"
        with pytest.raises(GpuenvError, match="nonsense"):
            gpuenv.compile_kernel("__global__ void f() { nonsense; }")
    with Target.parse("cuda -arch=sm_70,sm_90"):
        assert list(fatbin_targets(gpuenv.compile_kernel(KERNEL))) == ["sm_70", "sm_90"]


@pytest.mark.downloads
def test_hip_compiles_with_a_bare_core_sdk(bare, monkeypatch, recipes):
    monkeypatch.setenv("ROCM_PATH", str(rocm.core_tree()))
    with Target.parse("rocm -mcpu=gfx1100"):
        assert device_code_target(gpuenv.compile_kernel(KERNEL), recipes) == "gfx1100"
    with Target.parse("rocm -mcpu=gfx942,gfx1201"):
        assert sorted(bundle_targets(gpuenv.compile_kernel(KERNEL))) == ["gfx1201", "gfx942"]


def building(**variables):
    home = toolkit("13.0")
    return os.environ | {
        "CUDA_HOME": home,
        "PATH": f"{from_pypi('ninja')}/bin:{os.environ['PATH']}",
        "LIBRARY_PATH": f"{home}/lib",
        "LD_RUN_PATH": f"{home}/lib",
        **variables,
    }


@pytest.mark.downloads
def test_the_real_tvm_ffi_follows_the_scope(tmp_path):
    code = f"import gpuenv\nwith gpuenv.Target.parse('cuda -model=3090'): exec({consumers.TVM_FFI!r})"
    check(
        sys.executable,
        "-c",
        code,
        cwd=tmp_path,
        env=building(TVM_FFI_CUDA_ARCH_LIST="9.0", PYTHONPATH=str(from_pypi("apache-tvm-ffi==0.1.16"))),
    )
    assert library_targets(tmp_path / "kernel.so") == ("sm_86",)


@pytest.mark.parametrize(
    "example", re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / "docs/api.md").read_text()), ids=lambda _: "example"
)
@pytest.mark.downloads
def test_the_documented_examples(example):
    check(sys.executable, "-c", example, env=building())


@pytest.mark.parametrize(
    ("line", "offered"),
    [("gpuenv ver", "verify"), ("gpuenv install --no-t", "--no-torch"), ("gpuenv env --format d", "dotenv")],
)
@pytest.mark.downloads
def test_completion_in_real_shells(line, offered):
    bash, fish, zsh = (check(sys.executable, "-m", "gpuenv", "completion", shell) for shell in ("bash", "fish", "zsh"))
    ask = f'\nCOMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}; _shtab_gpuenv; echo "${{COMPREPLY[@]}}"'
    assert check("bash", "-c", bash + ask).strip() == offered
    assert check(program("fish"), "-c", f"function gpuenv; end\n{fish}\ncomplete -C '{line}'").split()[0] == offered
    script = f"autoload -U compinit; compinit -uD\neval {shlex.quote(zsh)}\n$precmd_functions; echo $_comps[gpuenv]"
    assert "_shtab_gpuenv" in run(program("zsh"), "-fc", script).stdout
