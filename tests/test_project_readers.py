"""Properties of the readers of projects and locks."""

import contextlib

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag
from poetry.core.constraints.version import Version, parse_constraint

from gpuenv.errors import Refusal
from gpuenv.inputs.poetry import with_ranges
from gpuenv.inputs.projects import declared, users_part
from gpuenv.model.project import Project, Selection
from gpuenv.model.requested import Requested
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.solve.projects.documents import add_marked, edits_for
from gpuenv.solve.projects.pins import elsewhere

NUMBERS = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(lambda parts: ".".join(map(str, parts)))
CLAUSES = st.one_of(
    st.tuples(st.sampled_from(["^", "~", "", ">=", "<", ">", "<=", "!="]), NUMBERS).map("".join),
    st.tuples(st.sampled_from(["", "!="]), st.sampled_from(["1", "2.1"])).map(lambda pair: "".join(pair) + ".*"),
)
RANGES = st.lists(st.lists(CLAUSES, min_size=1, max_size=2).map(",".join), min_size=1, max_size=3).map(" || ".join)
RELEASES = [f"{major}.{minor}.{patch}" for major in range(5) for minor in range(5) for patch in (0, 1, 4)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


def project_of(folder, tool, data, selection=None):
    texts = {folder / "pyproject.toml": data if isinstance(data, str) else tomlkit.dumps(data)}
    return Project(tool, folder, folder, texts, texts, selection or Selection())


@settings(max_examples=200)
@given(RANGES)
def test_a_poetry_range_allows_what_poetry_allows(text):
    constraint = parse_constraint(text)
    if constraint.is_empty():
        with pytest.raises(ValueError, match="no version"):
            with_ranges(Requested("a"), constraint)
        return
    requested = with_ranges(Requested("a"), constraint)
    span, ranges = SpecifierSet(requested.specifier), [SpecifierSet(part) for part in requested.ranges or [""]]
    allowed = [release for release in RELEASES if release in span and any(release in part for part in ranges)]
    assert allowed == [release for release in RELEASES if constraint.allows(Version.parse(release))]


EXTRAS = ("a", "b", "c", "d")


@given(st.dictionaries(st.sampled_from(EXTRAS), st.sets(st.sampled_from(EXTRAS)), min_size=4), st.sampled_from(EXTRAS))
@pytest.mark.parametrize("tool", ["uv", "poetry"])
def test_a_projects_own_extras_lead_to_all_that_they_reach(folder, tool, includes, chosen):
    extras = {name: [f"pkg-{name}", *(f"My.App[{other}]" for other in sorted(more))] for name, more in includes.items()}
    data = {"project": {"name": "my-app", "version": "1", "optional-dependencies": extras}}
    reached = {chosen}
    for _ in EXTRAS:
        reached |= {other for name in reached for other in includes[name]}
    requirements = declared(project_of(folder, tool, data, Selection(extras=(chosen,)))).requirements
    assert {requested.name for requested in requirements} == {f"pkg-{name}" for name in reached}


KEYS = st.sampled_from(["dial", "dev", "name", "url", "version", "index", "path", "source", "dependencies", "marker"])
VALUES = st.recursive(
    st.sampled_from([3, True, "", "dial", "^1", "file:///a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
PLACES = {
    "uv": "project.dependencies project.optional-dependencies dependency-groups tool.uv.sources.dial tool.uv.index "
    "tool.uv.default-groups tool.uv.constraint-dependencies tool.uv.override-dependencies",
    "poetry": "project.dependencies dependency-groups tool.poetry.dependencies.dial tool.poetry.source "
    "tool.poetry.group tool.poetry.extras",
}


@settings(max_examples=300)
@given(st.sampled_from([(tool, place) for tool, places in PLACES.items() for place in places.split()]), VALUES)
def test_any_value_in_any_place_is_read_or_refused(folder, where, value):
    table = data = {"project": {"name": "app", "version": "1", "dependencies": ["dial"]}}
    *parents, key = where[1].split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
    table[key] = value
    with contextlib.suppress(Refusal):
        assert all(
            isinstance(requested.specifier, str)
            for requested in declared(project_of(folder, where[0], data)).requirements
        )


@given(st.lists(st.sampled_from(["a", "b<2", "c; os_name == 'posix'"]), unique=True), st.booleans(), st.booleans())
def test_marked_lines_leave_the_users_own_and_their_line_ends(folder, theirs, has_crlf, has_mark):
    plain = f"# ours\n[tool.uv]\nconstraint-dependencies = {theirs}  # kept\n"
    stored = "\ufeff" * has_mark + plain.replace("\n", "\r\n" if has_crlf else "\n")
    document = tomlkit.parse(plain)
    add_marked(document["tool"]["uv"], "constraint-dependencies", ["b<2", "z<1"])
    (edit,) = edits_for(project_of(folder, "uv", stored), {folder / "pyproject.toml": tomlkit.dumps(document)})
    assert "z<1" in edit.after and "# kept" in edit.after
    assert (edit.after.startswith("\ufeff"), "\r\n" in edit.after) == (has_mark, has_crlf)
    assert tomlkit.parse(users_part(edit.after)) == tomlkit.parse(plain)


@given(st.sampled_from(["3.9.1", "3.11.0", "3.13.2"]), st.sampled_from(["", " and python_version >= '3.11'"]))
def test_gpuenvs_marker_and_its_opposite_share_out_the_pythons(python, condition):
    target, marker = WheelTarget(python, "x86_64", "2.35"), f"sys_platform == 'linux'{condition}"
    assert target.meets(marker) != target.meets(elsewhere(marker))


TAGS = [
    "cp312-cp312-manylinux_2_28_x86_64",
    "cp312-cp312-manylinux2014_x86_64",
    "cp39-abi3-manylinux2014_x86_64",
    "py3-none-any",
]
FOREIGN = ["cp313-cp313-manylinux_2_28_x86_64", "cp312-cp312-manylinux_2_39_x86_64", "cp312-cp312-win_amd64"]


@given(st.lists(st.sampled_from(TAGS + FOREIGN), unique=True))
def test_the_most_specific_wheel_that_installs_is_taken(tags):
    target = WheelTarget("3.12.1", "x86_64", "2.35")
    best = next((f"file:///a-1-{tag}.whl" for tag in TAGS if tag in tags), None)
    assert target.best_wheel(f"file:///a-1-{tag}.whl" for tag in tags) == best
    assert [target.accepts(parse_tag(tag)) for tag in tags] == [tag in TAGS for tag in tags]
