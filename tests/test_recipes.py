import re
from dataclasses import replace

import pytest

from gpuenv.catalog.consistency import problems
from gpuenv.catalog.identify import arch_from_pci_id
from gpuenv.catalog.loader import load_recipes
from gpuenv.catalog.package_entries import OnCpu, PickedLibrary, Ptx, Sdk, SourceBuild, SystemNeeds, Variant
from gpuenv.catalog.recipes import SECTIONS
from gpuenv.errors import Refusal
from gpuenv.workflows.planning import plan_install
from support.plans import host, situation
from support.tools import CHECKOUT


def with_recipe(tmp_path, data):
    (tmp_path / "gpuenv/recipes").mkdir(parents=True)
    (tmp_path / "gpuenv/recipes/mine.toml").write_bytes(data)
    return load_recipes(tmp_path / "gpuenv/recipes")


def test_shipped_recipes_are_consistent_sourced_and_dated(recipes):
    for own in (recipes, recipes.on("windows")):
        assert list(problems(own)) == []
        assert all(entry.source and entry.reviewed for section in SECTIONS for entry in getattr(own, section).values())
    assert all(getattr(recipes, section) or getattr(own, section) for section in SECTIONS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_recipe_extends_and_overrides(tmp_path, encoding):
    text = '[nvidia_arch.sm_130]\r\ngeneration = "Next"\r\n[rocm_index.amd]\r\nurl = "https://mirror.example/"\r\n'
    recipes = with_recipe(tmp_path, text.encode(encoding))
    assert recipes.nvidia_arch["sm_130"].generation == "Next"
    assert recipes.rocm_index["amd"].url == "https://mirror.example/" and "gfx1201" in recipes.rocm_index["amd"].targets


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[nvidia_arch", "not valid TOML"),
        ("schema = 2", "schema"),
        ("[gpus.x]", "gpus"),
        ("torch = 3", "torch"),
        ("[nvidia_arch.sm_130]", "sm_130.generation is missing"),
        ("[nvidia_arch.sm_86]\npci = 3", "sm_86.pci must be a list"),
        ("[nvidia_arch.sm_86]\npci = ['xyz']", "sm_86.pci"),
        ("[nvidia_arch.sm_86]\npic = []", "sm_86.pic"),
        ("[torch.'2.16.0']\nbuilds = ['cu999']", "2.16.0.builds"),
        ("[torch.'2.16.0']\npython = 'new'", "2.16.0.python"),
        ("[package.jax]\nsubstitute_on = 3", "jax.substitute_on"),
        ("[package.jax]\ncpu = 3\ncpu_extras = []", "jax.cpu"),
        ("[package.jax]\nvariants = [3]", "jax.variants[0] must be a table"),
        ("[cuda_variable.'A;reboot']\nvalue = 'x'", "A;reboot"),
        ("[cuda_variable.A]\nvalue = '{root.__class__}'", "A.value"),
    ],
)
def test_a_malformed_recipe_names_file_and_key(tmp_path, text, key):
    with pytest.raises(Refusal) as refusal:
        with_recipe(tmp_path, text.encode())
    assert "mine.toml" in refusal.value.message and key in refusal.value.message


def test_the_documented_gpu_is_added_and_the_others_stay(tmp_path):
    example = re.search(r"(?s)## Add a GPU.*?```toml\n(.*?)```", (CHECKOUT / "docs/recipes.md").read_text())[1]
    recipes = with_recipe(tmp_path, example.encode())
    for arch in ("gfx1170", "gfx1201"):
        assert plan_install(replace(situation(host(arch)), recipes=recipes)).state.build == "2.15.0+rocm10.2.0"
    assert [arch_from_pci_id(recipes.nvidia_arch, device) for device in (0x3333, 0x2B85)] == ["sm_120", "sm_120"]


def test_a_list_can_lose_entries_and_nothing_else_can_be_added_to(tmp_path):
    recipes = with_recipe(tmp_path / "a", b"[rocm_index.amd]\ntargets = { remove = ['gfx1201'] }")
    assert "gfx1201" not in recipes.rocm_index["amd"].targets and "gfx1200" in recipes.rocm_index["amd"].targets
    with pytest.raises(Refusal, match=r"amd\.url can be added to only if it is a list"):
        with_recipe(tmp_path / "b", b"[rocm_index.amd]\nurl = { add = ['x'] }")


@pytest.mark.parametrize("gpus", ["archs = ['gfx1201']", ""])
def test_a_build_that_a_recipe_marks_as_bad_is_passed_over(tmp_path, gpus):
    text = f"[known_bad.mine]\n{gpus}\nbuilds = ['rocm10.2*']\nreason = 'it hangs'\nadvice = 'Avoid it.'"
    made = plan_install(replace(situation(host("gfx1201")), recipes=with_recipe(tmp_path, text.encode())))
    assert made.state.build == "2.14.0+rocm10.1.0" and "it hangs" in made.notes.passed_over[0]


RELEASED_KEYS = b"""
[package.mine]
cpu_extras = ["cpu"]
cpu_variables = { MINE_DEVICE = "cpu" }
falls_back = true
optional_kernels = true
library_per_runtime = "libmine_{backend}{digits}.so"
nearest_from = "2"
runtime_variables = ["MINE_CUDA"]
needs_compiler = true
system_libraries = { "libGL.so*" = "OpenGL" }
substitute = "theirs"
substitute_on = { xpu = "ours" }

[[package.mine.variants]]
backend = "cuda"
ptx_only = ["sm_120"]
ptx_driver = "595"
needs_runtime = false
needs_devel = false
build_requires = ["cmake"]
build_targets = ["sm_80"]
headers = ["cuda-toolkit[nvml]"]

[[package.mine.variants]]
backend = "rocm"
needs_runtime = true

[[package.mine.variants]]
backend = "rocm"
needs_runtime = true
needs_devel = true
beside_runtime = ["mine-rocm"]
"""


def test_a_package_that_states_the_released_keys_opens_whole(tmp_path):
    mine = with_recipe(tmp_path, RELEASED_KEYS).package["mine"]
    assert mine.cpu == OnCpu(("cpu",), {"MINE_DEVICE": "cpu"}, falls_back=True, optional_kernels=True)
    assert mine.picks_library == PickedLibrary("libmine_{backend}{digits}.so", "2", ("MINE_CUDA",))
    assert mine.system == SystemNeeds(True, {"libGL.so*": "OpenGL"})
    assert (mine.substitute_for("xpu"), mine.substitute_for("cpu")) == ("ours", "theirs")
    assert mine.variants[0].ptx == Ptx("595", ("sm_120",))
    assert mine.variants[0].build == SourceBuild(("cmake",), ("cuda-toolkit[nvml]",), ("sm_80",))
    assert [variant.sdk for variant in mine.variants] == [None, Sdk(), Sdk(True, ("mine-rocm",))]


def test_a_released_key_changes_only_itself_in_a_shipped_package(tmp_path, recipes):
    text = b"""
    [package.jax]
    cpu_extras = { add = ["mps"] }
    variants = { add = [{ backend = "cuda", ptx_driver = "600" }] }
    [package.sglang]
    substitute_on = { xpu = "ipex" }
    [package.tensorflow]
    substitute = "jax"
    """
    packages, shipped = with_recipe(tmp_path, text).package, recipes.package
    assert packages["jax"].cpu == shipped["jax"].cpu._replace(extras=("cpu", "tpu", "mps"))
    assert packages["jax"].variants == (*shipped["jax"].variants, Variant(backend="cuda", ptx=Ptx("600")))
    assert packages["sglang"].substitutes == {"any": "vllm", "xpu": "ipex"}
    assert packages["tensorflow"].substitutes == shipped["tensorflow"].substitutes | {"any": "jax"}
