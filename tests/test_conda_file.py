"""environment.yml, read as conda's tools read it, and text in the encodings that editors save."""

import contextlib

import pytest
import rattler
from hypothesis import example, given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from gpuenv.errors import Refusal
from gpuenv.inputs.conda_file import read_conda_file
from gpuenv.textfiles import decode_text


@pytest.fixture(scope="module")
def read(tmp_path_factory, recipes):
    file = tmp_path_factory.mktemp("conda") / "environment.yml"

    def read(*lines, head="", encoding="utf-8"):
        file.write_bytes((f"{head}\ndependencies:\n" + "".join(f"  - {line}\n" for line in lines)).encode(encoding))
        return read_conda_file(file, recipes)

    return read


@pytest.mark.parametrize("null", ["null", "~", ""])
def test_a_null_name_leaves_the_prefix(read, null):
    found = read("six", f"pip: {null}", head=f"name: {null}\nprefix: /envs/lab\nchannels: {null}\nvariables: {null}")
    assert (found.name, found.prefix, found.channels, found.pip_lines) == (None, "/envs/lab", ["conda-forge"], [])


def test_selectors_keep_what_is_for_this_platform(read):
    found = read(
        "sel(win): pywin32",
        "sel(linux): a",
        "sel(unix): [b]",
        "cpuonly  # [osx]",
        "c  # [not win and (linux or osx)]",
        "other  # [not linux]",
        "d  # [optional]",
        "pip:  # [win]\n    - other",
        "pip:\n    - e  # [unix]\n    - other  # [win64]\n    - f",
    )
    assert (found.specs, found.pip_lines, found.backend) == (["a", "b", "c", "d"], ["e", "f"], None)


@pytest.mark.parametrize(
    ("spec", "line", "backend"),
    [
        ("pytorch=2.5[build=cuda*]", "torch==2.5.*", None),
        ("pytorch=2.5[build=cpu*]", "torch==2.5.*", "cpu"),
        ("pytorch>=2.9.*", "torch>=2.9", None),
        ("pytorch!=2.1.*", "torch!=2.1.*", None),
        ("pytorch=2.1.0=py3.10_cuda11.8_0", "torch==2.1.0", None),
        ("pytorch::pytorch=2.1.0", "torch==2.1.0", None),
        ("pytorch=*=*cpu*", "torch", "cpu"),
        ("pytorch 2.1.*|2.3.*", "torch==2.3.*", None),
    ],
)
def test_a_pin_of_torch_becomes_a_requirement(read, spec, line, backend):
    found = read(spec)
    assert (found.pip_lines, found.backend) == ([line], backend)


@pytest.mark.parametrize(
    ("spec", "python"),
    [
        ('python[version="3.11.*"]', "3.11"),
        ("python=3.9.7=h1_cpython", "3.9.7"),
        ("python>=3.9,<3.10", "3.9"),
        ("python=3", None),
    ],
)
def test_the_python(read, spec, python):
    assert read(spec).python == python


@pytest.mark.parametrize(
    ("version", "runtime"),
    [
        (">=12,<13", "12"),
        ("<13.0a0", "12"),
        (">=12.1,<12.5", "12.4"),
        ("<=12.6", "12.6"),
        ("=11.3.1", "11.3"),
        ("=12", "12"),
        (">=12", ""),
        ("", ""),
    ],
)
def test_a_range_of_runtimes_gives_its_newest(read, version, runtime):
    assert read(f"cuda-version{version}").runtime == runtime


def test_a_range_of_runtimes_holds_in_the_plan(machine):
    machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("595.45")
    (machine.root / "environment.yml").write_text("dependencies:\n- pytorch\n- cuda-version>=12,<13\n")
    assert "+cu12" in machine.json("install", "-r", "environment.yml", "--dry-run", "--env", "lab")["torch"]


@pytest.mark.parametrize("line", ["six=", "sel(moon): six", "other: six", "pytorch=9e"])
def test_a_wrong_entry_is_named(read, line):
    with pytest.raises(Refusal) as refusal:
        read(line)
    assert line.partition(":")[0] in refusal.value.message


VERSIONS = st.lists(st.sampled_from("0123"), min_size=1, max_size=3).map(".".join)
CLAUSES = st.builds(
    "".join, st.tuples(st.sampled_from([">=", "<", "<=", "!=", "=="]), VERSIONS, st.sampled_from(["", ".*"]))
)


@given(st.lists(CLAUSES, min_size=1, max_size=3).map(",".join))
def test_a_range_allows_the_releases_that_conda_allows(read, version):
    ours = SpecifierSet(read(f"pytorch {version}").pip_lines[0].removeprefix("torch"))
    theirs = rattler.VersionSpec(rattler.MatchSpec(f"pytorch {version}").version)
    for release in (f"{major}.{minor}.{patch}" for major in range(4) for minor in range(4) for patch in range(2)):
        assert ours.contains(release) == theirs.matches(rattler.Version(release)), release


@given(
    st.sampled_from(["pytorch", "python", "cuda-version", "six", "sel(", ""]),
    st.text("12.*<>=!~|,()[]#: a'", max_size=10),
)
def test_any_entry_is_read_or_refused(read, name, rest):
    with contextlib.suppress(Refusal):
        assert read(name + rest).channels == ["conda-forge"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_variable_keeps_its_letters(read, encoding):
    assert read("six", head="variables: {DATA: /data/José}", encoding=encoding).variables == {"DATA": "/data/José"}


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
)
@example("coding: latin-1 é", "utf-8")
@example("中ÀaéŠ\n\x1b━", "utf-8")
def test_unicode_is_never_taken_for_something_else(text, encoding):
    assert decode_text(f"# {text}".encode(encoding)) == f"# {text}"


@given(st.lists(st.text("aZ/éüñß€“”\u2013", max_size=4)).map(" ".join))
def test_cp1252_gives_the_very_text(text):
    assert decode_text(f"é {text}".encode("cp1252")) == f"é {text}"


@given(st.binary())
@example(b"\x81\xff")
@example(b"\xff\xfea")
@example(b"\xef\xbb\xbf\xe9")
@example(b"")
def test_any_bytes_give_text(data):
    assert "\r" not in decode_text(data)
    assert "error" in decode_text(data + b"error") or b"\0" in data or data[:2] in (b"\xff\xfe", b"\xfe\xff")
