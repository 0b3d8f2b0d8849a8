import pytest

from gpuenv.errors import Refusal
from gpuenv.model.host import AmdDriver, HostCompiler, Toolkit, Wsl
from gpuenv.model.prefix import Interpreter
from support.plans import GCC, RECIPES, existing, gpu, host, installed, plan

HIP_PARTS = {part: f"/opt/rocm/{part}" for part in ("include", "lib", "linker", "bitcode", "cmake", "clang")}


def cuda(version, *targets, **facts):
    parts = {"include": "/cuda/include", "lib": "/cuda/lib64"}
    return Toolkit("cuda", "system", "/cuda", version, "/cuda/bin/nvcc", "PATH", targets, **{"parts": parts, **facts})


def rocm(version, *targets, path="/opt/rocm", source="its usual place", layout="system"):
    return Toolkit("rocm", layout, path, version, f"{path}/bin/hipcc", source, targets, parts=HIP_PARTS)


def gcc(version, path="/usr/bin/g++", default=True):
    return HostCompiler("gcc", version, path, default)


@pytest.mark.parametrize(
    ("card", "driver", "toolkit", "kind", "reason"),
    [
        ("sm_80", "535.1", cuda("12.6", "sm_80"), "system", None),
        ("sm_80", "535.1", cuda("12.2", "sm_80"), "conda", "torch is built with 12.6"),
        ("sm_80", "535.1", cuda("12.6", "sm_80", parts={}), "conda", "lacks runtime headers"),
        ("sm_70", "580.1", cuda("13.0", "sm_80"), "conda", "cannot build sm_70"),
        ("sm_86", "470.1", cuda("11.4", "sm_86"), "system", None),
        ("sm_86", "470.1", cuda("12.4", "sm_86"), "nvrtc", "torch is built with 11.8"),
    ],
)
def test_a_system_cuda_toolkit_is_used_only_if_it_fits(card, driver, toolkit, kind, reason):
    made = plan(host(card, driver=driver, toolkits=(toolkit,)))
    assert made.state.toolchain.kind == kind
    assert reason in made.notes.passed_over[-1] if reason else made.state.toolchain.base == "/cuda"


def test_a_toolkit_that_the_driver_cannot_run_is_passed_over_without_torch_too():
    made = plan(host("sm_80", driver="535.1", toolkits=(cuda("13.0", "sm_80"),)), no_torch=True)
    assert made.state.toolchain.version == "12.6" and "needs driver 580" in made.notes.passed_over[-1]


def test_no_torch_matches_the_torch_that_is_installed():
    made = plan(
        host("sm_89", driver="595"), existing(), installed=installed("2.10.0+cu128", "cuda", "12.8"), no_torch=True
    )
    assert (made.state.build, made.state.toolchain.conda_specs[0]) == (None, "cuda-version=12.8")


@pytest.mark.parametrize(
    ("facts", "path", "spec"),
    [
        ({"compilers": (gcc("15.1"), gcc("12.3", "/usr/bin/g++-12", False))}, "/usr/bin/g++-12", None),
        ({"compilers": (GCC, gcc("15.1", "/first/gcc"))}, "/usr/bin/g++", None),
        ({"compilers": (gcc("15.1"),), "libstdcxx": "6.0.34"}, "conda-gcc", "gxx_impl_linux-64=13"),
        ({"compilers": ()}, "conda-gcc", "gxx_impl_linux-64=12"),
        ({"compilers": (gcc("8.5"),), "libstdcxx": "6.0.25"}, "conda-gcc", "gxx_impl_linux-64=13"),
        ({"glibc": "2.41"}, "conda-gcc", "sysroot_linux-64<=2.40"),
    ],
)
def test_host_compiler_choice(facts, path, spec):
    chosen = plan(host("sm_80", driver="535.1", **facts)).state.toolchain.host_cxx
    assert path in chosen.path and (spec in chosen.conda_specs if spec else not chosen.conda_specs)
    assert chosen.static_runtime == (facts.get("libstdcxx") == "6.0.25")


@pytest.mark.parametrize("card", ["sm_80", "gfx1100"])
def test_condas_gcc_is_wrapped_for_either_vendor(card):
    condas = HostCompiler("gcc", "13.4", "/envs/demo/bin/g++", default=True, conda=True)
    assert plan(host(card, compilers=(condas,))).state.activation.values["CXX"] == "/envs/demo/etc/gpuenv/cc/g++"


def test_a_fitting_default_compiler_is_not_pinned():
    assert "CXX" not in plan(host("sm_80", driver="535.1")).state.activation.values


def test_a_torch_that_conda_owns_stays_if_it_fits():
    environment, torch = existing(kind="conda"), installed("2.8.0", "cuda", "12.9", ("sm_80",), conda_owned=True)
    made = plan(host("sm_86", driver="595"), environment, installed=torch)
    assert (made.state.build, made.state.toolchain.version, made.packages.pypi) == ("2.8.0", "12.9", ("ninja",))
    assert "through conda" in plan(host("sm_120", driver="595"), environment, installed=torch).notes.warnings[0]


@pytest.mark.parametrize("arch", [a for a in RECIPES.rocm_index["amd"].targets if not RECIPES.amd_arch[a].known_bad])
def test_every_served_amd_target_gets_its_own_device_wheels(arch):
    made = plan(host(arch), environ={"HSA_OVERRIDE_GFX_VERSION": "11.0.0"})
    assert made.packages.vendor == (
        f"torch[device-{arch}]==2.15.0+rocm10.2.0",
        f"torchvision[device-{arch}]==0.29.2+rocm10.2.0",
        "torchaudio==2.11.1+rocm10.2.0",
        f"rocm[libraries,device-{arch}]==10.2.0",
    )
    assert made.packages.index == "https://stable.repo.amd.com/rocm/whl-next/"
    assert "HSA_OVERRIDE_GFX_VERSION" in made.state.activation.clears


@pytest.mark.parametrize(
    ("card", "torch", "python", "index", "override"),
    [
        ("gfx1101", "2.11", "3.12", "https://repo.amd.com/rocm/whl-multi-arch/", None),
        ("gfx1101", "2.11", "3.10", "https://repo.amd.com/rocm/whl/gfx110X-all/", None),
        ("gfx942", "2.11.0+rocm7.13", "3.12", "https://repo.amd.com/rocm/whl/gfx94X-dcgpu/", None),
        ("gfx1030", "2.13", "3.10", "https://download.pytorch.org/whl/rocm7.2", None),
        ("gfx1031", "2.10", "3.12", "https://download.pytorch.org/whl/rocm7.0", "10.3.0"),
    ],
)
def test_older_rocm_routes(card, torch, python, index, override):
    made = plan(host(card), torch=torch, python=Interpreter(python))
    assert (made.packages.index, made.state.activation.values.get("HSA_OVERRIDE_GFX_VERSION")) == (index, override)
    assert ("device-" in str(made.packages.vendor)) == ("multi-arch" in index)
    assert made.state.compile_archs == (("gfx1030",) if override else (card,))


@pytest.mark.parametrize(
    ("toolkit", "options", "kind"),
    [
        (rocm("6.4.1", "gfx1100"), {}, "rocm-core"),
        (rocm("10.2.0", "gfx1100"), {}, "system"),
        (rocm("6.4.1", "gfx1100"), {"no_torch": True}, "system"),
        (rocm("5.2", "gfx1030"), {"no_torch": True}, "rocm-core"),
        (rocm("10.2.0", "gfx1100"), {"devel": True}, "rocm-devel"),
        (rocm("7.0.2", "gfx1100"), {"torch": "2.10"}, "system"),
        (rocm("6.4.1", "gfx1100"), {"torch": "2.10"}, None),
    ],
)
def test_a_system_rocm_never_pairs_with_another_versions_runtime(toolkit, options, kind):
    toolchain = plan(host("gfx1100", toolkits=(toolkit,)), **options).state.toolchain
    assert (toolchain and toolchain.kind) == kind


def test_the_toolkit_that_rocm_path_names_comes_first():
    toolkits = (rocm("7.2.0", "gfx1100"), rocm("7.1.0", "gfx1100", path="/mine", source="ROCM_PATH"))
    assert plan(host("gfx1100", toolkits=toolkits), no_torch=True).state.toolchain.root == "/mine"


def test_torch_follows_the_sdk_that_is_in_the_environment():
    environment = existing()
    core = rocm("10.1.0", "gfx1100", path=f"{environment.prefix.site}/_rocm_sdk_core", layout="rocm-sdk-core")
    assert plan(host("gfx1100", toolkits=(core,)), environment).state.build == "2.14.0+rocm10.1.0"


@pytest.mark.parametrize(
    ("version", "index"), [("7.13.0", "whl/gfx110X-all/"), ("7.14.1", "whl-multi-arch/"), ("10.3.0a1", None)]
)
def test_devel_for_an_adopted_sdk_comes_from_that_sdks_index(version, index):
    environment = existing()
    machine = host(
        "gfx1100",
        toolkits=(rocm(version, "gfx1100", path=f"{environment.prefix.site}/_rocm_sdk_core", layout="rocm-sdk-core"),),
    )
    assert plan(machine, environment, no_torch=True).packages.requirements == ()
    if index:
        assert plan(machine, environment, no_torch=True, devel=True).packages.index.endswith(index)
    else:
        with pytest.raises(Refusal, match="--index-url"):
            plan(machine, environment, no_torch=True, devel=True)


def test_only_an_integrated_gpu_beside_a_card_is_masked():
    both = host("gfx1036", "gfx1100", amd_driver=AmdDriver("fine", ("0", "100306", "110000")))
    assert plan(both).state.activation.mask.value == "1"
    assert plan(both, arch="gfx1036,gfx1100").state.activation.mask is None
    assert plan(host("gfx1151", amd_driver=AmdDriver("fine", ("0", "110501")))).state.activation.mask is None


def test_wsl_sets_the_dxg_variable_only_for_releases_that_need_it():
    machine = host(gpu("gfx1100", windows_driver="32.0.31007.5012"), wsl=Wsl(2, True, True))
    assert "HSA_ENABLE_DXG_DETECTION" not in plan(machine).state.activation.values
    older = plan(machine, torch="2.13.0+rocm7.2")
    assert older.state.activation.values["HSA_ENABLE_DXG_DETECTION"] == "1" and "rocdxg-roct" in str(
        older.notes.warnings
    )
