"""What the reader tells of wheels that hold real compiled binaries."""

import zipfile
from datetime import date

import pytest

from gpuenv.environment.distributions import read_distributions
from gpuenv.errors import GpuenvError
from gpuenv.facts.wheel_reading import read_distribution, read_wheel
from gpuenv.model.builds import Build, Line, Runtime, Stack
from gpuenv.model.needs import Driver, Needs
from gpuenv.rules.fit import misfits
from gpuenv.rules.wheel_facts import WheelFacts
from gpuenv.toolchain.binaries import bundle_targets, library_targets
from support import rocm
from support.libraries import library
from support.plans import RECIPES
from support.tools import check, from_conda_forge
from support.wheels import build_wheel

KERNEL = "__attribute__((global)) void twice(float *x) { x[0] *= 2; }\n"
CUDA_12, CUDA_13 = Line("cuda", 12), Line("cuda", 13)
OLD_CHECK, NEW_CHECK = (f"_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_{end}" for end in ("ib", "jb"))


def read(folder, files, requires=()):
    """The facts of a wheel of these files, which must be those of the same wheel unpacked."""
    wheel = build_wheel(folder, "sample", "1.0", files, requires)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    facts = read_wheel(wheel, RECIPES)
    assert facts == read_distribution(read_distributions(folder / "site")["sample"], RECIPES, date.today())
    return facts


def broken(facts, gpu, driver=None, stack=None):
    machines = Needs((gpu,), "x86_64", "2.31", "3.12.3", (Driver(driver),))
    return [misfit.constraint for misfit in misfits(facts, machines, stack)]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({}, "none"),
        ({"opens": ["libz.so.1", "libnvidia-ml.so.1"]}, "none"),
        ({"names": ["libcublas.so.12"]}, "none"),
        ({"links": ["libOpenCL.so.1"], "calls": ["clGetPlatformIDs"]}, "opencl"),
        ({"opens": ["libcuda.so.1", "libcudart.so"]}, "maybe"),
        ({"links": ["libcuda.so.1"]}, "gpu"),
        ({"opens": ["libcublas.so.12"]}, "gpu"),
    ],
)
def test_the_kind_of_code(tmp_path, options, code):
    facts = read(tmp_path, {"sample/_core.so": library(tmp_path, **options)})
    assert (facts.code, facts.backends) == (code, ("cuda",) if code == "gpu" else ())


def test_a_wheel_without_binaries_says_only_that(tmp_path):
    files = {"sample/kernel.cu": KERNEL, "sample/LICENSE": "text", "sample/empty.so": ""}
    assert read(tmp_path, files) == WheelFacts(sources=("binaries",), code="pure", kernel_sources=True)


def test_a_program_counts_as_a_binary(tmp_path):
    assert read(tmp_path, {"sample/bin/server": library(tmp_path, links=["libcufft.so.12"])}).lines == (CUDA_13,)


def test_libraries_are_those_that_neither_the_wheel_nor_the_driver_holds(tmp_path):
    bundled = "libcudart-09529672.so.12.6.77"
    links, opens = [bundled, "libcuda.so.1", "libcurand.so.10", "libz.so.1"], ["libcudnn.so.9", "libcudnn.so"]
    files = {"sample/_core.so": library(tmp_path, links, opens), f"sample.libs/{bundled}": library(tmp_path)}
    facts = read(tmp_path, files)
    assert (facts.libraries, facts.opens, facts.lines) == (("libcurand.so.10",), ("libcudnn.so.9",), (CUDA_12,))
    assert not facts.self_contained


def test_a_linked_line_beats_the_fallbacks_that_it_opens(tmp_path):
    core = library(tmp_path, ["libcudart.so.13"], ["libnvrtc.so.12", "libnvrtc.so.13"])
    assert read(tmp_path, {"sample/_core.so": core}).lines == (CUDA_13,)


@pytest.mark.parametrize(
    ("requires", "undeclared"), [((), True), (["torch; extra == 'test'"], True), (["Torch>=2"], False)]
)
def test_a_link_to_torch_and_the_releases_that_its_symbols_allow(tmp_path, requires, undeclared):
    facts = read(tmp_path, {"sample/_C.so": library(tmp_path, ["libc10_cuda.so"], calls=[OLD_CHECK])}, requires)
    assert (facts.extends, facts.undeclared, facts.framework) == ("torch", undeclared, "<2.10")
    newer = Stack.of(Build("torch", "2.10.0", "cu128", Runtime("cuda", "12.8")))
    assert broken(facts, "sm_80", stack=newer) == ["framework"]


@pytest.mark.parametrize(
    ("symbols", "day", "allowed", "likely"),
    [
        (["_ZN3c105Error4whatEv"], date(2025, 8, 20), "", "==2.8.*"),
        (["_ZN3c105Error4whatEv"], date(2025, 10, 10), "", "==2.9.*"),
        ([OLD_CHECK], date(2026, 6, 1), "<2.10", "==2.9.*"),
        ([NEW_CHECK], date(2026, 2, 1), ">=2.10,<2.16", "==2.10.*"),
        ([OLD_CHECK, NEW_CHECK], date(1980, 1, 1), "", ""),
        (["aoti_torch_get_dim"], date(2026, 2, 1), "", ""),
        (["_ZN3c105Error4whatEv"], date(2099, 1, 1), "", ""),
    ],
)
def test_the_day_of_the_build_tells_the_likely_torch(tmp_path, symbols, day, allowed, likely):
    with zipfile.ZipFile(tmp_path / "sample.whl", "w") as wheel:
        member = zipfile.ZipInfo("sample/_C.so", day.timetuple()[:6])
        wheel.writestr(member, library(tmp_path, ["libtorch_cpu.so"], calls=symbols).read_bytes())
    facts = read_wheel(tmp_path / "sample.whl", RECIPES)
    assert (facts.framework, facts.likely_framework) == (allowed, likely)


def test_a_wheel_that_bundles_torch_extends_none(tmp_path):
    files = {"sample/_C.so": library(tmp_path, ["libtorch.so"]), "sample/lib/libtorch.so": library(tmp_path)}
    assert read(tmp_path, files).extends == ""


def test_what_cannot_be_read_is_never_called_free_of_gpu_code(tmp_path):
    read(tmp_path, {"sample/_core.so": library(tmp_path, ["libcudart.so.12"])})
    (tmp_path / "site/sample/_core.so").unlink()
    assert read_distribution(read_distributions(tmp_path / "site")["sample"], RECIPES).code == "unknown"
    (tmp_path / "cut.whl").write_bytes(next(tmp_path.glob("sample-*.whl")).read_bytes()[:200])
    with pytest.raises(GpuenvError, match="not a readable wheel"):
        read_wheel(tmp_path / "cut.whl", RECIPES)


def test_the_targets_of_one_backend_say_nothing_of_another():
    facts = WheelFacts(sources=("binaries",), backends=("cuda", "xpu"), targets=("sm_80",))
    assert (broken(facts, "bmg"), broken(facts, "sm_75"), broken(facts, "gfx942")) == ([], ["sm_75"], ["gfx942"])


@pytest.mark.downloads
@pytest.mark.parametrize(("release", "driver"), [("12.6", "555"), ("13.0", "580")])
def test_a_static_runtime_tells_its_release(tmp_path, release, driver):
    nvcc = from_conda_forge(f"cuda-version={release}", "cuda-nvcc-impl", "cuda-cudart-dev") / "bin/nvcc"
    (tmp_path / "kernel.cu").write_text(KERNEL)
    code = "-gencode=arch=compute_80,code=[sm_80,compute_80]"
    check(nvcc, "-shared", "-Xcompiler=-fPIC", "-Xlinker=-s", code, "kernel.cu", "-o", "core.so", cwd=tmp_path)
    facts = read(tmp_path, {"sample/_core.so": tmp_path / "core.so"})
    assert (facts.toolkit, facts.lines) == (release, (Line("cuda", int(release[:2])),))
    assert (facts.targets, facts.ptx_driver, facts.libraries) == (("sm_80", "compute_80"), driver, ())
    assert [broken(facts, gpu, "550.1") for gpu in ("sm_75", "sm_86", "sm_90")] == [["sm_75"], [], ["driver"]]
    assert facts.self_contained and broken(facts, "sm_80", stack=Stack(Runtime("cuda", "11.8"))) == []


def hip_object(folder, targets, *flags):
    core = rocm.core_tree()
    (folder / "kernel.hip").write_text(f"#include <hip/hip_runtime.h>\n{KERNEL}")
    flags += (f"--rocm-path={core}", "-nogpulib", "-O2", "-mcode-object-version=6")
    archs = [f"--offload-arch={target}" for target in targets]
    check(core / "lib/llvm/bin/clang++", "-x", "hip", "-fPIC", "-c", *flags, *archs, "kernel.hip", cwd=folder)
    return folder / "kernel.o"


@pytest.mark.downloads
@pytest.mark.parametrize("flags", [(), ("--offload-compress",)])
def test_a_hip_bundle_with_a_generic_target(tmp_path, flags):
    built = hip_object(tmp_path, ["gfx942", "gfx11-generic"], *flags)
    assert (b"CCOB" in built.read_bytes()) == bool(flags)
    check("gcc", "-shared", built, "-o", tmp_path / "core.so")
    facts = read(tmp_path, {"sample/_core.so": tmp_path / "core.so"})
    assert facts.backends == ("rocm",) and facts.targets == library_targets(tmp_path / "core.so")
    gpus = ("gfx942", "gfx1100", "gfx1151", "gfx1170", "gfx1201")
    assert [gpu for gpu in gpus if broken(facts, gpu)] == ["gfx1170", "gfx1201"]


@pytest.mark.downloads
def test_a_generic_target_that_is_unknown_rules_no_gpu_out(tmp_path):
    data = hip_object(tmp_path, ["gfx942", "gfx11-generic"]).read_bytes()
    assert "gfx942" in bundle_targets(data) and not list(bundle_targets(data.replace(b"gfx11-gen", b"gfx77-gen")))


@pytest.mark.parametrize("method", [b"\0\0", b"\1\0"])
def test_a_damaged_compressed_bundle_gives_no_targets(method):
    assert list(bundle_targets(b"CCOB\2\0" + method + bytes(range(100)))) == []
