import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.environment.facts import Environment
from gpuenv.errors import Refusal
from gpuenv.model.host import NvidiaDriver, Toolkit, Wsl
from gpuenv.model.prefix import Prefix
from gpuenv.solve.arch_flag import parse_archs
from gpuenv.versions import numbers
from support.plans import ENV, RECIPES, existing, gpu, host, installed, plan

CUDA_TORCH = installed("2.16.0+cu132", "cuda", "13.2")


@pytest.mark.parametrize(
    ("machine", "python", "torch", "from_pypi"),
    [
        (host("sm_89", driver="595.45.04"), "3.12.3", "2.16.0+cu132", True),
        (host("sm_89", driver="595.45.04"), "3.10.12", "2.14.1+cu130", True),
        (host("sm_70", driver="580.95.05"), "3.12.3", "2.14.1+cu126", False),
        (host("sm_80", "sm_90", driver="535.183.01"), "3.12.3", "2.14.1+cu126", False),
        (host("sm_120", driver="570.133.07"), "3.12.3", "2.11.0+cu128", False),
        (host("sm_70", "sm_120", driver="580.95.05"), "3.12.3", "2.10.0+cu128", True),
        (host("sm_86", driver="470.82.01"), "3.12.3", "2.7.1+cu118", False),
        (host("sm_86", driver="470.82.01", glibc="2.17"), "3.12.3", "2.6.0+cu118", False),
        (host("sm_86", driver="527.41", wsl=Wsl(2, True, True)), "3.12.3", "2.7.1+cu118", False),
        (host("sm_86", driver="527.41"), "3.12.3", "2.14.1+cu126", False),
        (host("sm_107", driver="620.70"), "3.12.3", "2.15.0+cu134", False),
        (host("sm_121", driver="580.95", machine="aarch64"), "3.12.3", "2.16.0+cu132", True),
        (host("sm_90", driver="550.54", machine="aarch64"), "3.12.3", "2.14.1+cu126", False),
        (host("sm_89", driver=NvidiaDriver("mismatched", "580.65", "575.51")), "3.12.3", "2.14.1+cu126", False),
    ],
)
def test_the_newest_build_that_fits(machine, python, torch, from_pypi):
    made = plan(machine, at_hand=python)
    assert (made.state.build, made.packages.index is None) == (torch, from_pypi)


def test_requirements_pin_companions_and_nvcc_at_torchs_own_toolkit():
    made = plan(host("sm_89", driver="595"), torch="2.12")
    assert made.packages.pypi[:4] == (
        *("torch==2.12.1", "torchvision==0.27.1", "torchaudio==2.11.0"),
        "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.0.2",
    )


def test_newer_builds_are_passed_over_with_the_reason():
    assert "no code for sm_70" in plan(host("sm_70", driver="580.95")).notes.passed_over[0]


def test_a_chip_that_nvcc_does_not_know_runs_its_generations_code():
    made = plan(host("sm_123", driver="630.1"))
    assert (made.state.archs, made.state.compile_archs) == (("sm_123",), ("sm_121",))


def test_installed_packages_hold_torch_back_where_they_can():
    assert plan(host("sm_89", driver="595"), existing(), demands={"vllm": "==2.13.0"}).state.build == "2.13.0+cu130"
    made = plan(host("sm_120", driver="595"), existing(), demands={"old": "<2.3"})
    assert made.state.build == "2.16.0+cu132" and "old requires torch<2.3" in made.notes.warnings[0]


def test_a_new_environment_gets_a_python_that_has_wheels():
    made = plan(host("sm_86", driver="470.82"), at_hand="3.14.2")
    assert (made.state.build, made.new_python.version, made.new_python.executable) == ("2.7.1+cu118", "3.13", None)


@pytest.mark.parametrize(
    ("machine", "options", "words"),
    [
        (host(), {}, ["--arch", "--host", "--cpu"]),
        (
            host(toolkits=(Toolkit("rocm", "stray", "/opt/rocm", source="its usual place"),)),
            {},
            ["no usable GPU on this"],
        ),
        (host(gpu("sm_86", usable=False, kernel_driver="nouveau")), {}, ["nouveau", "driver"]),
        (host(gpu(None), driver="595"), {}, ["--arch"]),
        (host("sm_61", "sm_120", driver="580.95"), {}, ["no code for sm_61", "--arch sm_120", "--arch sm_61"]),
        (host("sm_80", driver="440.33"), {}, ["450.80.02"]),
        (host("sm_86", driver="470.82"), {"torch": "2.16"}, ["driver 580 or newer"]),
        (host("sm_86", driver="470.82"), {"environment": existing("3.14.2")}, ["--python 3.13"]),
        (host("gfx803"), {}, ["gfx803"]),
        (host("gfx803", "gfx1100"), {}, ["--arch gfx1100"]),
        (host("gfx1033"), {}, ["wrong results", "--arch gfx1033"]),
        (host("gfx942", machine="aarch64"), {}, ["aarch64"]),
        (host("sm_89", driver="595", glibc=None), {}, ["glibc"]),
        (host(), {"arch": "sm_120", "driver": "535"}, ["driver 570"]),
        (host(), {"arch": "sm_86", "driver": "12.4"}, ["not a CUDA version"]),
        (host(), {"arch": "sm_86", "backend": "rocm"}, ["contradicts"]),
        (host(), {"arch": "sm_86", "torch": "9.9"}, ["2.16.0"]),
        (host(), {"arch": "sm_86", "devel": True}, ["--devel"]),
        (host(), {"profiles": (host("sm_80"), host("gfx942"))}, ["mix NVIDIA and AMD"]),
        (host(), {"arch": "sm_86", "environment": Environment(Prefix(ENV / "a$b"))}, ["nvcc cannot work"]),
        (host("sm_89"), {"environ": {"GPUENV_BACKEND": "metal"}}, ["GPUENV_BACKEND"]),
    ],
)
def test_refusals_name_the_cause_and_the_way_out(machine, options, words):
    with pytest.raises(Refusal) as refusal:
        plan(machine, **options)
    assert all(word in str(refusal.value) for word in words), refusal.value


def test_a_known_bad_target_is_served_when_named():
    assert "wrong results" in plan(host("gfx1033"), arch="gfx1033").notes.warnings[0]


@pytest.mark.parametrize(
    ("machine", "options", "backend", "reason"),
    [
        (host("sm_89", "gfx1030"), {}, "cuda", "--rocm"),
        (host("gfx1030", "sm_121"), {}, "rocm", "discrete"),
        (host("sm_89", "gfx1030"), {"backend": "rocm", "environ": {"GPUENV_BACKEND": "cuda"}}, "rocm", "--rocm"),
        (host("sm_89", "gfx1030"), {"environ": {"TVM_FFI_GPU_BACKEND": " HIP"}}, "rocm", "TVM_FFI_GPU_BACKEND"),
        (host("sm_89"), {"environ": {"GPUENV_BACKEND": "rocm", "GPUENV_ACTIVE_BACKEND": "rocm"}}, "cuda", "found"),
        (
            host("sm_89"),
            {"environ": {"GPUENV_BACKEND": "cpu", "GPUENV_ACTIVE_BACKEND": "cuda"}},
            "cpu",
            "GPUENV_BACKEND",
        ),
        (
            host("sm_89", "gfx1030"),
            {"installed": installed("2.15.0+rocm10.2.0", "rocm", "10.2.0")},
            "rocm",
            "torch",
        ),
        (host("gfx1030"), {"installed": CUDA_TORCH}, "rocm", "found"),
        (host("gfx1030"), {"installed": installed("2.16.0+cpu")}, "rocm", "found"),
    ],
)
def test_backend_order(machine, options, backend, reason):
    made = plan(machine, **options)
    assert made.state.backend == backend and reason in made.notes.reasons[0]


def test_nvcc_is_evidence_before_hipcc():
    toolkits = (
        Toolkit("rocm", "system", "/r", compiler="hipcc", source="PATH"),
        Toolkit("cuda", "system", "/c", compiler="nvcc", source="CUDA_HOME"),
    )
    with pytest.raises(Refusal, match=r"backend is cuda \(nvcc is found through CUDA_HOME"):
        plan(host(toolkits=toolkits))


def test_profiles_give_the_union_of_archs_and_the_oldest_driver():
    made = plan(host(), profiles=(host("sm_90", driver="580.95"), host("sm_80", driver="535.183")) * 500)
    assert (made.state.archs, made.state.build, made.state.detected) == (("sm_80", "sm_90"), "2.14.1+cu126", False)


def test_a_broken_driver_is_planned_for_with_a_warning():
    made = plan(host("sm_89", driver=NvidiaDriver("hanging", "580.95", detail="no answer")))
    assert made.state.build == "2.16.0+cu132" and "hanging" in made.notes.warnings[0]


def test_each_consumer_gets_its_own_format():
    made = plan(host(), arch="12.0f+PTX 9.0a;86", environ={"ROCM_PATH": "/opt/rocm", "CUDAARCHS": "70"})
    values = made.state.activation.values
    assert values["TORCH_CUDA_ARCH_LIST"] == "8.6;9.0a;12.0+PTX"
    assert values["TVM_FFI_CUDA_ARCH_LIST"] == values["FLASHINFER_CUDA_ARCH_LIST"] == "8.6 9.0a 12.0f"
    assert values["CUDAARCHS"] == "86;90a;120f"
    assert "ROCM_PATH" in made.state.activation.clears and "LD_LIBRARY_PATH" not in made.state.activation.pinned()
    assert made.state.activation.stale == {"CUDAARCHS": ("70",), "ROCM_PATH": ("/opt/rocm",)}


@pytest.mark.parametrize(
    ("text", "names"),
    {
        "8.6, 86;sm_86 SM86 compute_86 86-real": "sm_86",
        "SM_90a": "sm_90a",
        "12.0+PTX 7.5": "sm_75 sm_120",
        "GFX1100,gfx90a:xnack-": "gfx90a gfx1100",
        "gfx110X": "gfx1100 gfx1101 gfx1102 gfx1103",
        "gfx94X-dcgpu": "gfx942",
        "gfx103X-all": "gfx1030 gfx1031 gfx1032 gfx1034 gfx1035 gfx1036",
    }.items(),
)
def test_arch_spellings(text, names):
    assert parse_archs(text, RECIPES).names == tuple(names.split())


@pytest.mark.parametrize(
    "text", ["", " ,", "sm_99", "sm_86a", "gfx9999", "native", "sm_86,gfx1100", "8", "86;$(id)", "86," * 2000]
)
def test_bad_archs_are_refused(text):
    with pytest.raises(Refusal, match="--arch"):
        parse_archs(text, RECIPES)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([(7, 0), (8, 6), (9, 0), (10, 3), (12, 0)]),
            st.sampled_from(["{}.{}", "{}{}", "sm_{}{}", "SM {}{}", "compute_{}{}", "{}{}-real", "{}.{} + PTX"]),
        ),
        min_size=1,
    ),
    st.sampled_from([",", ";", " ", " ,\r\n", "','"]),
)
def test_any_spelling_gives_the_same_targets_and_they_parse_to_themselves(words, gap):
    listed = parse_archs(gap.join(spelling.format(*chip) for chip, spelling in words), RECIPES)
    assert listed.names == tuple(f"sm_{major}{minor}" for major, minor in sorted({chip for chip, _ in words}))
    assert parse_archs(str(listed), RECIPES) == listed


@given(
    st.lists(
        st.sampled_from(["sm_37", "sm_61", "sm_70", "sm_75", "sm_80", "sm_89", "sm_90", "sm_103", "sm_120"]),
        min_size=1,
        max_size=3,
    ),
    st.integers(440, 625),
    st.integers(10, 15),
    st.sampled_from(["2.17", "2.28", "2.43"]),
)
def test_any_plan_fits_every_constraint_and_a_newer_driver_never_gives_an_older_torch(cards, branch, minor, glibc):
    machine, environment = host(*cards, driver=f"{branch}.99.99", glibc=glibc), existing(f"3.{minor}.5")
    try:
        made = plan(machine, environment)
    except Refusal as refusal:
        assert refusal.hint
        return
    version, tag = made.state.build.split("+")
    release, build = RECIPES.torch[version], RECIPES.cuda_build[tag]
    built = release.targets.get(tag, build.targets)["x86_64"]
    assert all(any(n // 10 == int(card[3:]) // 10 and n <= int(card[3:]) for n in built) for card in cards)
    assert branch >= {"11": 450, "12": 525, "13": 580}[build.cuda[:2]]
    assert f"3.{minor}.5" in SpecifierSet(release.python) and numbers(glibc) >= numbers(release.glibc)
    assert made.state.toolchain.version == build.cuda and all(map(Requirement, made.packages.requirements))
    newer = plan(machine._replace(gpus=machine.gpus[::-1], nvidia_driver=NvidiaDriver("fine", "630.1")), environment)
    assert numbers(newer.state.build) >= numbers(version) and newer.state.archs == made.state.archs
