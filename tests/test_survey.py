"""scripts/survey against an index on loopback, the lookup, and the shipped data."""

import os
import sys
from itertools import pairwise

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.catalog.survey import load_signs, survey_folder
from gpuenv.catalog.undeclared import load_undeclared_needs, undeclared_need
from gpuenv.environment.distributions import normalise
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model import archs
from gpuenv.model.builds import Line
from gpuenv.model.requested import RequirementSet
from gpuenv.rules.code import PTX
from gpuenv.rules.gpu_libraries import line_told_by, wheel_holding
from gpuenv.rules.surveyed import is_newer_than_survey, read_survey, survey_of, surveyed, surveyed_ranges
from gpuenv.versions import major_of, numbers
from gpuenv.workflows.planning import plan_install
from support.libraries import library
from support.plans import RECIPES, host, situation
from support.tools import CHECKOUT, check, run

LINUX = "py3-none-manylinux_2_28_x86_64"
SURVEYED = sorted(path.stem for path in survey_folder().glob("wheels/*.toml"))


def survey(index, folder, *arguments):
    """Returns the result, and the releases that were downloaded."""
    index.requests.clear()
    (folder / "scratch").mkdir(exist_ok=True)
    variables = os.environ | {"UV_DEFAULT_INDEX": index.url, "TMPDIR": str(folder / "scratch")}
    result = run(sys.executable, CHECKOUT / "scripts/survey", "--into", folder / "out", *arguments, env=variables)
    assert not list((folder / "scratch").iterdir())
    return result, [path.split("-")[1] for path in index.requests if path.endswith(".whl")]


def lines_by_range(path):
    return [(found.first, found.last, [line.major for line in found.facts.lines]) for found in read_survey(path).ranges]


@pytest.mark.slow
def test_it_bisects_and_later_reads_only_what_is_new(index, tmp_path):
    built = {major: {"sample/_core.so": library(tmp_path, [f"libcudart.so.{major}"])} for major in (12, 13)}
    for minor in range(9):
        index.add("sample", f"1.{minor}", built[12 if minor < 7 else 13], tag=LINUX)
    index.add("sample", "1.9", tag="py3-none-win_amd64")
    index.add("sample", "2.0rc1", tag=LINUX)
    result, downloaded = survey(index, tmp_path, "Sample")
    path = tmp_path / "out/sample.toml"
    assert result.returncode == 0 and sorted(downloaded) == ["1.0", "1.4", "1.6", "1.7", "1.8"], result.output
    assert lines_by_range(path) == [("1.0", "1.6", [12]), ("1.7", "1.8", [13])] and read_survey(path).newest == "1.8"

    index.add("sample", "1.10", built[13], tag="cp310-cp310-manylinux2014_x86_64")
    (tmp_path / "names.txt").write_text("# Speech\nabsent sample  # and no more\n")
    result, downloaded = survey(index, tmp_path, "--list", tmp_path / "names.txt")
    assert (result.returncode, downloaded) == (1, ["1.10"]) and "absent: pip found no wheel" in result.stderr
    assert lines_by_range(path) == [("1.0", "1.6", [12]), ("1.7", "1.10", [13])]
    assert index.url not in path.read_text() and [file.name for file in path.parent.iterdir()] == ["sample.toml"]


@pytest.mark.parametrize("name", SURVEYED)
def test_each_file_of_the_survey_is_consistent(name):
    found = survey_of(name)
    assert name == normalise(name) and found.source and found.reviewed and found.newest == found.ranges[-1].last
    assert all(Version(older.last) < Version(newer.first) for older, newer in pairwise(found.ranges))
    for first, last, facts in found.ranges:
        assert surveyed(name, first) == surveyed(name, last) == facts
        assert facts.code != "unknown" and (facts.code == "gpu") == bool(facts.backends)
        assert {archs.backend_of(code.replace(PTX, "sm_")) for code in facts.targets} <= set(facts.backends)
        assert all(map(load_signs().library_of, (*facts.libraries, *facts.opens)))
        assert not facts.toolkit or major_of(facts.toolkit) in [line.major for line in facts.lines]
        assert not SpecifierSet(f"{facts.framework},{facts.likely_framework}").is_unsatisfiable()


def test_the_lookup_says_where_the_survey_ends():
    name = SURVEYED[0]
    newest = survey_of(name).newest
    later = f"{Version(newest).major + 1}.0"
    assert surveyed(name.upper(), newest) == surveyed_ranges(name)[-1][1] and not is_newer_than_survey(name, newest)
    assert surveyed(name, later) is None and is_newer_than_survey(name, later)
    assert surveyed(name, f"{newest}+cu126") is None and not is_newer_than_survey(name, f"{newest}+cu126")
    assert surveyed(name, "no version") is None and not is_newer_than_survey(name, "no version")
    assert surveyed_ranges("unheard-of") == [] and not is_newer_than_survey("unheard-of", "1.0")


@pytest.mark.parametrize(
    ("soname", "major", "wheel", "told"),
    [
        ("libcublasLt.so.12", 12, "nvidia-cublas-cu12", 12),
        ("libcufft.so.12", 13, "nvidia-cufft", 13),
        ("libcufft.so.11", 13, None, 12),
        ("libcurand.so.10", 13, "nvidia-curand", None),
        ("libcudnn_ops.so.9", 12, "nvidia-cudnn-cu12==9.*", None),
        ("libnvrtc.so", 11, "nvidia-cuda-nvrtc-cu11", None),
        ("libnvvm.so.4", 12, None, None),
        ("libcuda.so.1", 12, None, None),
        ("libz.so.1", 12, None, None),
    ],
)
def test_the_wheel_and_the_line_of_a_library(soname, major, wheel, told):
    assert wheel_holding(soname, Line("cuda", major)) == wheel
    assert line_told_by(soname, RECIPES) == (told and Line("cuda", told))


def test_the_signs_agree_with_the_recipes():
    signs = load_signs()
    for backend, libraries in RECIPES.libraries.items():
        assert {signs.library_of(name).backend for name in libraries.runtime} == {backend}
    for entry in signs.library.values():
        assert all(Requirement(wheel).name for wheels in entry.wheels.values() for wheel in wheels.values())
    drivers = [numbers(signs.ptx[version].driver) for version in sorted(signs.ptx, key=numbers)]
    assert drivers == sorted(set(drivers))
    assert max(RECIPES.cuda, key=numbers) in {entry.release for entry in signs.ptx.values()}
    assert all(archs.CANONICAL.fullmatch(chip) for entry in signs.generic_target.values() for chip in entry.chips)
    torch = signs.framework["torch"]
    assert {release.rpartition(".")[0] for release in RECIPES.torch} <= torch.released.keys()
    assert not any(SpecifierSet(releases).is_unsatisfiable() for releases in torch.symbols.values())


def test_undeclared_needs_are_sourced_and_found_by_each_member():
    for key, need in load_undeclared_needs().package.items():
        assert need.source and need.reviewed and need.choices
        assert all(Requirement(line).name for choice in need.choices for line in choice.requires)
        assert all(undeclared_need(name.replace("?", "2")) is need for name in need.members or (key,))
    assert undeclared_need("numpy") is None


def test_loading_the_recipes_leaves_the_survey_alone():
    script = """
import sys
opened = []
sys.addaudithook(lambda event, arguments: event == "open" and opened.append(str(arguments[0])))
import gpuenv.cli.main, gpuenv.toolchain.binaries
from gpuenv.catalog.loader import load_recipes
load_recipes().package
print(*opened, sep="\\n")
"""
    opened = check(sys.executable, "-c", script)
    assert "siblings.toml" in opened and str(survey_folder()) not in opened and "zstandard" not in opened


@pytest.mark.parametrize(
    ("gpu", "driver", "names", "root"),
    [
        ("sm_80", "535", "spconv", "spconv-cu126"),
        ("sm_89", "595", "qiskit-aer", "qiskit-aer-gpu"),
        ("sm_89", "595", "qiskit-aer torch>=2.16", "qiskit-aer"),
        ("gfx1201", None, "qiskit-aer", "qiskit-aer"),
        ("sm_89", "595", "gpu4pyscf", "gpu4pyscf-cuda13x"),
    ],
)
def test_a_plain_name_becomes_the_sibling_that_fits(gpu, driver, names, root):
    wanted = RequirementSet(tuple(map(parse_requirement, names.split())))
    plan = plan_install(situation(host(gpu, driver=driver), wanted=wanted))
    assert root in map(str, plan.workload.roots)
