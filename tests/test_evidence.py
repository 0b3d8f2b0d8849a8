"""Packages that no recipe describes are judged by their metadata and their binaries."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv.clients.downloads import Downloader
from gpuenv.clients.remote_wheels import remote_metadata
from gpuenv.facts.declarations import read_declared
from gpuenv.facts.first_imports import first_imports
from gpuenv.model.builds import Line
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.progress import Progress
from gpuenv.rules.gpu_libraries import first_unreadable_release, place_of
from gpuenv.rules.gpu_names import extra_for, line_of_requirement
from support.dated_index import DatedIndex
from support.libraries import library
from support.tools import activated
from support.wheels import torch_files

LINUX = "py3-none-manylinux_2_17_x86_64"
CUDA_12, CUDA_13 = Line("cuda", 12), Line("cuda", 13)
TOOLKIT = {
    f"nvidia/cu13/{n}": "" for n in ("include/cuda.h", "include/cuda_runtime.h", "lib/libcudart.so.13", "bin/nvcc")
}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Some_Thing-CU12>=1", CUDA_12),
        ("cupy-cuda13x", CUDA_13),
        ("x-cuda-12==1", CUDA_12),
        ("x-cu126", CUDA_12),
        ("jax[cuda13]", CUDA_13),
        ("cuda-toolkit[cublas]==12.*", CUDA_12),
        ("cuda-bindings>=12", Line("cuda")),
        ("nvidia-cublas", CUDA_13),
        ("x-gpu", Line("cuda")),
        ("x-rocm", Line("rocm")),
        ("nvidia-ml-py", None),
        ("barracuda", None),
        ("gpustat", None),
    ],
)
def test_what_a_requirement_says_of_its_runtime(text, line):
    assert line_of_requirement(text) == line


@given(st.permutations(["a", "b", "c"]), st.sampled_from([12, 13]), st.integers(1, 5))
def test_the_gpu_extra_is_known_by_what_it_requires_whatever_its_name(names, major, others):
    examples = (f"plugin-cu{major}", *(f"plots{number}" for number in range(others)))
    extras = dict(zip(names, [(f"plugin-cu{major}",), (f"plugin-cu{25 - major}",), examples], strict=True))
    assert extra_for(extras, Line("cuda", major)) == names[0] and extra_for(extras, Line("rocm")) is None


def test_metadata_is_read_for_this_machine_and_through_its_own_extras():
    text = (
        "Name: My_Lib\nProvides-Extra: gpu\nProvides-Extra: cuda12\nRequires-Dist: numpy\nRequires-Dist: not valid!\n"
        "Requires-Dist: my-lib[cuda12]; extra == 'gpu'\nRequires-Dist: a-cu12; extra == 'cuda12'\n"
        "Requires-Dist: b-cu13; sys_platform == 'win32'\n\nFor CUDA, pip install my_lib-cu12 or my-lib-docs.\n"
    )
    declared = read_declared(text, WheelTarget("3.11", "x86_64", "2.36"))
    assert (declared.requires, declared.extras["gpu"], declared.siblings) == (("numpy",), ("a-cu12",), ("my-lib-cu12",))
    assert declared.mentions_gpus and not declared.is_about_gpus


def test_where_libraries_lie_and_which_ptx_a_driver_reads():
    assert place_of("libnvrtc.so.12", "nvidia-cuda-nvrtc-cu12") == "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
    assert place_of("libcublasLt.so.13", "nvidia-cublas") == "nvidia/cu13/lib/libcublasLt.so.13"
    assert first_unreadable_release(["595.45", "535.183.01"]) == "12.3"


def test_metadata_is_read_by_ranges_where_the_server_gives_them(tmp_path, index):
    downloader, files = Downloader(tmp_path, os.environ, Progress()), {"big": os.urandom(1 << 20)}
    with DatedIndex(tmp_path / "ranges") as served:
        size = served.add("big", "1", files).stat().st_size
        assert "Name: big" in remote_metadata(downloader, f"{served.url}big/big-1-py3-none-any.whl", size)
    index.add("big", "1", files)
    assert remote_metadata(downloader, f"{index.url}big/big-1-py3-none-any.whl", size) is None


@pytest.fixture
def packages(pypi):
    parts = ("nvcc", "crt", "nvvm", "cudart", "cccl", "nvrtc", "cublas", "curand", "cufft")
    for version in ("13.0.3", "13.2.2"):
        pypi.add("cuda-toolkit", version, TOOLKIT, requires=[f'pip; extra == "{part}"' for part in parts])
    for name in ("nvidia-cublas-cu12", "nvidia-cuda-nvrtc-cu12"):
        pypi.add(name, "12.2")
        pypi.add(name, "12.9")
    return pypi


@pytest.fixture
def resolve(machine, env, packages):
    def on(driver, *arguments, **options):
        if not on.has_card:
            machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver(driver)
        on.has_card = True
        plan = machine.json("install", "--resolve", "--pypi-only", "--env", env, *arguments, **options)
        return plan | {"versions": {package["name"]: package["version"] for package in plan.get("packages", ())}}

    on.has_card = False
    return on


def add_binary(index, folder, name, version, *links, **options):
    """Its name says that it is for a GPU, as a description would."""
    index.add(
        name,
        version,
        {f"{name.replace('-', '_')}/__init__.py": "", "core.so": library(folder, links, **options)},
        tag=LINUX,
    )


@pytest.mark.slow
def test_torch_comes_only_for_a_package_that_needs_it(resolve, packages):
    packages.add("plain", "1")
    plan = resolve("595.45", "plain")
    assert plan["torch"] is None and "torch" not in plan["versions"]
    assert [(use["name"], use["gpu"]) for use in plan["gpu_use"]] == [("plain", "no")] and not plan["warnings"]


@pytest.mark.slow
def test_the_newest_release_that_fits_is_taken_with_the_library_that_it_links(resolve, packages, tmp_path):
    for version, major in (("1.0", 12), ("1.1", 12), ("1.2", 13), ("1.2.1", 13)):
        add_binary(packages, tmp_path, "solver-gpu", version, f"libcublas.so.{major}")
    plan = resolve("535.183.01", "solver-gpu")
    assert plan["versions"].items() >= {"solver-gpu": "1.1", "nvidia-cublas-cu12": "12.9"}.items()
    assert any("not 1.2.1: CUDA 13 needs driver 580" in reason for reason in plan["reasons"])
    assert "nvidia/cublas/lib" in plan["variables"]["LD_LIBRARY_PATH"] and plan["gpu_use"][0]["gpu"] == "yes"
    refusal = resolve("535.183.01", "solver-gpu>=1.2", status=2)
    assert refusal["culprits"] == ["solver-gpu"] and "driver 580" in refusal["error"]


@pytest.mark.slow
def test_the_runtime_follows_a_package_that_is_built_for_an_older_one(resolve, packages):
    packages.add("sim", "1", requires=["nvidia-cublas-cu12"])
    assert resolve("595.45", "sim")["toolchain"]["version"].startswith("12.")


@pytest.mark.slow
def test_a_compiler_whose_ptx_goes_to_the_driver_is_no_newer_than_it(resolve, packages, tmp_path):
    add_binary(packages, tmp_path, "jit-gpu", "1", "libnvrtc.so.12", calls=["nvrtcGetPTX"])
    add_binary(packages, tmp_path, "cubin-gpu", "1", "libnvrtc.so.12", calls=["nvrtcGetPTX", "nvrtcGetCUBIN"])
    assert resolve("535.183.01", "jit-gpu")["versions"]["nvidia-cuda-nvrtc-cu12"] == "12.2"
    assert resolve("535.183.01", "cubin-gpu")["versions"]["nvidia-cuda-nvrtc-cu12"] == "12.9"


@pytest.mark.slow
def test_the_gpu_extra_is_taken_unless_the_user_chose_and_a_wrong_one_is_refused(resolve, packages, machine):
    extras = [
        f"arrays-{part}; extra == '{extra}'" for part, extra in (("cu12", "old"), ("cu13", "new"), ("cpu", "cpu"))
    ]
    packages.add("arrays", "2.0", requires=extras)
    packages.add("arrays", "1.0")
    for part in ("cu12", "cu13", "cpu"):
        packages.add(f"arrays-{part}", "1")
    (machine.root / "r.txt").write_text("arrays\n")
    assert "arrays-cu12" in resolve("535.183.01", "arrays")["versions"]
    assert "arrays-cu12" not in resolve("535.183.01", "arrays[cpu]")["versions"]
    assert "arrays-cu12" not in resolve("535.183.01", "-r", "r.txt")["versions"]
    assert "driver 580" in resolve("535.183.01", "arrays[new]", status=2)["error"]


@pytest.mark.slow
def test_going_back_to_a_release_without_the_extra_is_no_answer(resolve, packages):
    packages.add("arrays", "2.0", requires=["arrays-cu12; extra == 'cuda'", "lib>=2"])
    for name, version in (("arrays", "1.0"), ("arrays-cu12", "1"), ("lib", "1"), ("lib", "2")):
        packages.add(name, version)
    assert "has no extra named cuda" in resolve("535.183.01", "arrays[cuda]", "lib<2", status=2)["error"]


@pytest.mark.slow
def test_a_build_without_gpu_code_does_not_pass_in_silence(resolve, packages, tmp_path):
    add_binary(packages, tmp_path, "trees-gpu", "1")
    assert resolve("595.45", "trees-gpu")["warnings"] == ["trees-gpu runs on the CPU: its wheel has no GPU code"]


@pytest.mark.slow
def test_a_dependencys_cpu_twin_gives_way_and_what_torch_lacks_is_brought(resolve, packages):
    packages.add("faces", "1", requires=["onnxruntime", "torch"])
    packages.add("torch", "2.14.1", torch_files("2.14.1+cu130"), ["nvidia-cublas"])
    for name in ("onnxruntime", "onnxruntime-gpu"):
        packages.add(name, "1.32.0")
    for name in ("cublas", "curand", "cufft", "cuda-runtime", "cuda-nvrtc", "cudnn-cu13"):
        packages.add(f"nvidia-{name}", "9.20")
    found = resolve("595.45", "faces", "--torch", "2.14.1")["versions"]
    assert {"onnxruntime-gpu", "nvidia-curand"} <= found.keys() and "onnxruntime" not in found


@pytest.mark.slow
def test_a_package_without_a_declared_framework_gets_one_and_is_told(machine, env, index, pypi):
    index.add_torch("2.16.0+cpu")
    pypi.add("keras", "3.1")
    command = ("install", "--cpu", "--index-url", index.url, "--env", env)
    assert machine.json(*command, "keras")["torch"] == "2.16.0+cpu"
    assert activated(env, 'echo "$KERAS_BACKEND"').stdout == "torch\n" and not machine.json(*command)["changed"]


@pytest.mark.slow
def test_a_framework_that_is_imported_and_not_declared_comes(resolve, packages):
    packages.add("torch", "2.14.1", torch_files("2.14.1+cu130"))
    files = {"layers/__init__.py": "from . import linear\n", "layers/linear.py": "from torch import nn\n"}
    packages.add("layers", "1", files)
    packages.add("maybe", "1", {"maybe/__init__.py": "try:\n    import torch\nexcept ImportError:\n    pass\n"})
    assert "torch" in resolve("595.45", "layers")["versions"]
    assert "torch" not in resolve("595.45", "maybe")["versions"]


def test_only_imports_that_always_run_count(tmp_path):
    sources = {
        "top/__init__.py": "import os.path\nfrom .a import b\nif FLAG:\n    import rarely\n",
        "top/a/__init__.py": "from .. import c\ndef later():\n    import lazily\n",
        "top/a/b.py": "import jax.numpy as jnp\nfrom top import broken\n",
        "top/c.py": "from cupy import *\n",
        "top/broken.py": "print 'old'\n",
        "top/unused.py": "import never\n",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert first_imports(tmp_path, ["top"]) == {"os", "jax", "cupy"}


@pytest.mark.slow
def test_a_dependency_that_the_driver_cannot_run_is_kept_out_unless_its_twin_comes_too(resolve, packages):
    for major in (12, 13):
        packages.add_sdist(f"engine-cu{major}", "1")
        packages.add("engine", str(major), requires=[f"engine-cu{major}"], files={})
    packages.add("app", "1", requires=["engine"])
    packages.add("either", "1", requires=["engine-cu12", "engine-cu13"])
    assert resolve("535.183.01", "app")["versions"]["engine"] == "12"
    assert "driver 580" in resolve("535.183.01", "app", "engine>=13", status=2)["error"]
    assert "engine-cu13" in resolve("535.183.01", "either")["versions"]


@pytest.mark.slow
def test_a_build_that_a_description_names_is_suggested_and_not_installed(resolve, packages):
    packages.add_sdist("chooser", "1", description="For a GPU: pip install chooser-ops-cu12 or chooser-ops-cu13")
    packages.add("chooser-ops-cu13", "1")
    plan = resolve("595.45", "chooser")
    assert "chooser-ops-cu13" not in plan["versions"] and any("chooser-ops-cu13" in w for w in plan["warnings"])
