"""Requirements as people type and save them."""

import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from gpuenv.errors import Refusal
from gpuenv.inputs.requirements import Purpose, read_wanted
from gpuenv.model.requested import Requested
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.rules.ranges import could_meet, within

FILE = """\
# a comment
--extra-index-url https://example.invalid/simple   # another
-f ./wheels
-r more/nested.txt
-c limits.txt

Foo_Bar[Fast] >= 1.0 ; python_version >= "3.8"
torch==2.5.1+CU121 \\
    --hash=sha256:abc
-e .[dev]
lib @ git+https://example.invalid/lib.git@v1
https://example.invalid/flash_attn-2.8.3%2Bcu12torch2.8-cp311-cp311-linux_x86_64.whl
"""


def read(files):
    return read_wanted([], [], files, Purpose(WheelTarget("3.12.1", "x86_64", "2.35")))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_repositorys_file(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more").mkdir()
    (tmp_path / "more/nested.txt").write_bytes(b"six  # caf\xe9\n")
    (tmp_path / "limits.txt").write_text("numpy<2\n")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "My.App"\n')
    (tmp_path / "r.txt").write_text(FILE, encoding=encoding, newline=newline)
    wanted = read(["r.txt"])
    assert [requested.name for requested in wanted.requirements] == [
        "six",
        "foo-bar",
        "torch",
        "my-app",
        "lib",
        "flash-attn",
    ]
    assert wanted.requirements[1] == Requested("foo-bar", ("fast",), ">=1.0", 'python_version >= "3.8"')
    assert (wanted.requirements[2].tag, wanted.requirements[2].hashes) == ("cu121", ("sha256:abc",))
    assert str(wanted.requirements[3]) == f"-e {tmp_path.as_uri()}[dev]"
    assert wanted.constraints == (Requested("numpy", specifier="<2"),) and wanted.links == (
        (tmp_path / "wheels").as_uri(),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("six\nnumpy=1.2\n", r"r.txt:2: 'numpy=1.2' is not a requirement"),
        ("-r r.txt\n", "includes itself"),
        ("-r gone.txt\n", "cannot read"),
        ("--frobnicate\n", "not an option"),
        ("./nowhere\n", "does not exist"),
        ("".join(f"p{n}\n" for n in range(10_001)), "limit of 10000"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "r.txt").write_text(text)
    with pytest.raises(Refusal, match=cause):
        read([str(tmp_path / "r.txt")])


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=("six\n",), daemon=True).start()
    assert read([str(pipe)]).requirements == (Requested("six"),)


def test_project_and_lock_files(tmp_path):
    files = {
        "pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["jax>=0.5", "mine"]\n'
        '[tool.uv.sources]\nmine = { git = "https://example.invalid/m" }',
        "POETRY.TOML": '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "^2.1"\n'
        'six = { version = "~1.16.0" }\nq = "^0.3"',
        "pylock.toml": 'lock-version = "1.0"\ncreated-by = "a"\n[[packages]]\nname = "six"\n'
        'wheels = [{ path = "six-1.16.0-py3-none-any.whl", hashes = { sha256 = "0" } }]\n',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    requirements = read([str(tmp_path / name) for name in files]).requirements
    assert " ".join(map(str, requirements)) == (
        "jax>=0.5 mine @ git+https://example.invalid/m torch>=2.1,<3.0 six>=1.16.0,<1.17.0 q>=0.3,<0.4 six==1.16.0"
    )


NAMES = st.from_regex(r"[a-z][a-z0-9]{0,5}(-[a-z]{1,3})?", fullmatch=True)
VERSIONS = st.tuples(st.integers(0, 3), st.integers(0, 3)).map(lambda pair: "{}.{}".format(*pair))
CLAUSES = st.tuples(st.sampled_from(["==", ">=", "<", ">", "<=", "!=", "~="]), VERSIONS).map("".join)


@given(
    st.lists(st.tuples(NAMES, st.sets(NAMES, max_size=2), st.lists(CLAUSES, max_size=2)), min_size=1, max_size=4),
    st.randoms(),
)
def test_a_file_means_the_same_however_it_is_spelt_and_saved(tmp_path_factory, entries, random):
    def spelt(name):
        return "".join(random.choice("-_.") if c == "-" else random.choice([c, c.upper()]) for c in name)

    def gap():
        return random.choice(["", " ", "\t", " \\\n  "])

    lines = []
    for name, extras, clauses in entries:
        brackets = f"[{f'{gap()},'.join(map(spelt, extras))}]" if extras else ""
        lines += [random.choice(["", "# torch", "  "])]
        lines += [f" {spelt(name)}{gap()}{brackets}{gap()}{f',{gap()}'.join(clauses)}{random.choice(['', '  # six'])}"]
    file = tmp_path_factory.mktemp("spelt") / "r.txt"
    encoding, newline = random.choice(["utf-8", "utf-8-sig", "utf-16"]), random.choice(["\n", "\r\n"])
    file.write_text("\n".join(lines) + "\n", encoding=encoding, newline=newline)
    found = {(r.name, frozenset(r.extras), SpecifierSet(r.specifier)) for r in read([str(file)]).requirements}
    assert found == {(name, frozenset(extras), SpecifierSet(",".join(clauses))) for name, extras, clauses in entries}


@given(st.lists(CLAUSES, min_size=1, max_size=3))
def test_ranges_meet_exactly_where_some_version_lies_in_all(clauses):
    versions = [f"{major}.{minor}.{patch}" for major in range(5) for minor in range(5) for patch in range(2)]
    assert could_meet(*clauses) == any(within(version, ",".join(clauses)) for version in versions)
