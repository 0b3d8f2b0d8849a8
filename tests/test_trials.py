"""Cures by trial, in `fix`, `install` and `add`."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv.clients.release_dates import read_releases
from gpuenv.workflows.trials.search import Line, Verdict, smallest_cure
from support.cases import Case
from support.machines import files_of
from support.tools import check

WANTS_GONE = "from base import Gone"


class Shelf(Case):
    """An environment, and an index that holds its packages' releases with their dates."""

    def release(self, name, version, code="", requires=(), day="2026-01-01", installed=False, **modules):
        files = {f"{name}/{module}.py": text for module, text in {"__init__": code, **modules}.items()}
        wheel = self.index.add(name, version, files, requires)
        page = wheel.with_name("index.html")
        link = f'<a href="{wheel.name}" data-upload-time="{day}T00:00:00Z">{wheel.name}</a>\n'
        page.write_text((page.read_text() if page.exists() else "") + link)
        if installed:
            self.install(name, version, files, requires)
            next(self.site.glob(f"{name}-*.dist-info/direct_url.json")).unlink()
        return self

    def versions(self):
        return sorted(info.name.removesuffix(".dist-info") for info in self.site.glob("*.dist-info"))

    def cure(self, *arguments, status=0):
        result = self.machine.gpuenv("fix", "--json", "--no-launch", "--env", self.env, *arguments, status=status)
        assert "Run `gpuenv fix" not in result.output
        return json.loads(result.stdout)


def offer_extra(info):
    metadata = info / "METADATA"
    metadata.write_text(metadata.read_text().replace("Requires-Dist", "Provides-Extra: all\nRequires-Dist"))


@pytest.fixture
def shelf(machine, env, pypi, tmp_path):
    machine.environ["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    shelf = Shelf(machine, env, pypi, tmp_path)
    shelf.release("base", "3.0", "Gone = 1", day="2025-01-01").release("base", "4.0", "Gone = 1", day="2025-06-01")
    return shelf.release("base", "4.5", "New = 1").release("base", "5.0", "New = 1", installed=True)


def test_the_nearest_release_that_works_is_installed_and_can_be_undone(shelf):
    shelf.release("old", "1.0", WANTS_GONE, ["base"], "2025-02-01", installed=True)
    shelf.release("old", "1.1", WANTS_GONE, ["base"]).release("old", "1.2", "", ["base"]).release("old", "2.0")
    before = files_of(shelf.env)
    assert shelf.cure("--dry-run")["trials"] == []
    answer = shelf.cure(status=1)
    assert answer["trials"][0] == {"pins": {"base": "3.0"}, "outcome": "cured", "detail": "passes"}
    assert answer["cure"] == {"old": "1.2"} and files_of(shelf.env) == before
    assert shelf.cure("--yes")["remaining"] == [] and shelf.versions() == ["base-5.0", "old-1.2"]
    shelf.machine.gpuenv("undo", "--env", shelf.env)
    assert shelf.versions() == ["base-5.0", "old-1.0"]


def test_a_cure_is_told_from_a_verification_that_fails(shelf):
    shelf.release("old", "1.0", WANTS_GONE, ["base"], installed=True).release("old", "1.1", "", ["base"])
    shelf.machine.add_nvidia("card", 0x2684, 89).nvidia_driver("595.45")
    shelf.torch("2.14.1+cu126")  # The stand-in cannot compute.
    said = shelf.machine.gpuenv("fix", "--yes", "--env", shelf.env, status=1).stdout
    assert "The findings are cured, but verification fails" in said and "old-1.1" in shelf.versions()


def test_a_release_that_breaks_another_package_is_no_cure(shelf):
    shelf.release("old", "1.0", WANTS_GONE, ["base"], "2025-07-01", installed=True)
    shelf.release("new", "1.0", "from base import New", ["base"], installed=True)
    before = files_of(shelf.env)
    answer = shelf.cure("--yes", status=1)
    assert any("`import new` fails" in trial["detail"] for trial in answer["trials"])
    assert answer["remaining"][0]["remedy"].startswith("No release that was tried cures it")
    assert not answer["changed"] and files_of(shelf.env) == before


def test_a_rule_that_moves_the_failing_package_goes_before_its_trials(shelf):
    shelf.machine.add_nvidia("card", 0x2684, 89).nvidia_driver("595.45")
    shelf.release("jax", "0.4.23", WANTS_GONE, ["base"], installed=True).release("jax", "0.4.24", "", ["base"])
    shelf.release("jax", "0.10.2", "", ['jax-cuda13-plugin; extra == "cuda13"']).index.add(
        "jax-cuda13-plugin", "0.10.2"
    )
    answer = shelf.cure("--pypi-only", status=1)
    assert {"pins": {"jax": "0.4.24"}, "outcome": "cured", "detail": "passes"} in answer["trials"]
    assert answer["cure"] == {} and any("jax[cuda13]" in line for line in answer["requirements"])


def test_the_framework_never_moves(shelf):
    shelf.release("torch", "2.13.0", "Gone = 1").release("torch", "2.14.1")
    shelf.torch("2.14.1+cpu").release("old", "1.0", "from torch import Gone", ["torch"], installed=True)
    answer = shelf.release("old", "1.1", "", ["torch<2.14"]).cure("--yes", status=1)
    assert [trial["outcome"] for trial in answer["trials"]] == ["unresolved"]
    assert "keeps torch" in answer["remaining"][0]["remedy"] and "torch-2.14.1+cpu" in shelf.versions()


def test_a_neighbour_that_the_traceback_does_not_enter_is_found_by_its_date(shelf):
    shelf.release("client", "1.0", "def get(proxy): pass", day="2025-01-01")
    shelf.release("client", "2.0", "def get(): pass", installed=True)
    shelf.release("old", "1.0", "import client; client.get(proxy=1)", ["base", "client"], "2025-07-01", installed=True)
    assert shelf.cure("--yes")["cure"] == {"client": "1.0"}


def test_a_requirement_that_is_missing_is_installed(shelf):
    shelf.release("helper", "1.0").release("app", "1.0", "import helper", ["helper"], installed=True)
    assert shelf.cure("--yes")["cure"] == {"helper": "1.0"}


def test_a_module_that_nobody_requires_comes_from_the_recipes_or_an_extra_and_never_by_its_name(shelf):
    for version, files in (("80.0", {"pkg_resources.py": ""}), ("81.0", {"pkg_resources.py": ""}), ("82.0", {})):
        shelf.index.add("setuptools", version, files)
    shelf.release("old", "1.0", "import pkg_resources", installed=True).release("plots", "1.0").release("stranger", "1")
    shelf.release("app", "1.0", "import plots", ["plots; extra == 'all'"], installed=True)
    offer_extra(shelf.site / "app-1.0.dist-info")
    shelf.release("careless", "1.0", "import stranger", installed=True)
    answer = shelf.cure("--yes", status=1)
    assert answer["changed"] and {"setuptools-81.0", "plots-1.0"} <= {*shelf.versions()}
    assert "stranger-1" not in shelf.versions() and "install the one that does" in answer["remaining"][0]["remedy"]


def test_a_package_that_refuses_its_caller_goes_back_to_its_date_and_dependents_follow(shelf):
    refusing = "def __getattr__(name):\n    raise AttributeError('that was removed')"
    shelf.release("arrays", "1.0", "kinds = 1", day="2022-01-01").release("arrays", "2.0", refusing, installed=True)
    shelf.release("images", "1.0", "", ["arrays"]).release("images", "2.0", "", ["arrays>=2"], installed=True)
    shelf.release("old", "1.0", "import arrays; arrays.kinds", ["arrays", "images"], "2022-06-01", installed=True)
    assert shelf.cure("--yes")["cure"] == {"arrays": "1.0", "images": "1.0"}


def test_a_release_may_take_its_dependencies_past_what_they_allow_today(shelf):
    shelf.release("server", "1.0", installed=True).release("server", "2.0")
    shelf.release("web", "1.0", "", ["server<2"], installed=True).release("web", "2.0", "", ["server"])
    shelf.release("app", "1.0", "1 / 0", ["web"], installed=True).release("app", "2.0", "", ["web>=2", "server>=2"])
    assert shelf.cure("--yes")["cure"] == {"app": "2.0", "server": "2.0", "web": "2.0"}


def test_a_dependent_that_follows_must_load_too(shelf):
    shelf.release("images", "1.0", "1 / 0", ["base"]).release("images", "2.0", "", ["base>=5"], installed=True)
    shelf.release("old", "1.0", WANTS_GONE, ["base", "images"], "2025-07-01", installed=True)
    assert not shelf.cure("--yes", status=1)["changed"]


def test_no_trial_takes_a_strangers_package_for_a_private_one(shelf):
    mark = shelf.folder / "ran"
    for name in ("ours", "plots", "part"):
        shelf.release(name, "0.1", f"open({str(mark)!r}, 'w')")
    shelf.release("old", "1.0", WANTS_GONE, ["base"], "2025-07-01", installed=True)
    for name, code, needs in (
        ("ours", "", "base>=5"),
        ("app", "import plots", "plots; extra == 'all'"),
        ("lib", "import part", "part"),
    ):
        shelf.install(name, "2.0", {f"{name}/__init__.py": code}, [needs])
        (shelf.site / f"{name}-2.0.dist-info/direct_url.json").unlink()
    offer_extra(shelf.site / "app-2.0.dist-info")
    assert not shelf.cure("--yes", status=1)["changed"] and not mark.exists()


def test_a_trial_reads_the_pth_files_of_its_releases(shelf):
    shelf.index.add("setuptools", "81.0", {"shim.pth": "shim", "shim/pkg_resources.py": ""})
    shelf.release("old", "1.0", "import pkg_resources", installed=True)
    assert shelf.cure("--yes")["cure"] == {"setuptools": "81.0"}


def test_a_logged_import_that_fails_further_in_is_cured_there_even_if_its_line_has_moved(shelf):
    shelf.release("ext", "1.0", installed=True, core="1 / 0").release("ext", "1.1", core="")
    shelf.release("tool", "1.0", "\n\ndef work():\n    import ext.core", ["ext"], installed=True)
    frame = '  File "/other/site-packages/tool/__init__.py", line 2, in work\n    import ext.core'
    (log := shelf.folder / "log").write_text(f"Traceback (most recent call last):\n{frame}\nImportError: broken\n")
    assert shelf.cure("--yes", "--error", log)["cure"] == {"ext": "1.1"}


def test_a_requirement_in_the_message_is_tried(shelf):
    checking = "import speed\nif not speed.new:\n    raise ImportError('This requires `Speed>=2.0`')"
    shelf.release("speed", "1.0", "new = 0", installed=True).release("speed", "2.0", "new = 1")
    assert shelf.release("app", "1.0", checking, installed=True).cure("--yes")["cure"] == {"speed": "2.0"}


def test_an_import_inside_a_function_is_cured_on_either_side(shelf):
    shelf.release("tool", "1.0", f"def work():\n    {WANTS_GONE}", ["base"], "2025-07-01", installed=True)
    shelf.release("tool", "1.1", f"def work():\n  try:\n    {WANTS_GONE}\n  except ImportError: pass", ["base"])
    command, log = ("python", "-c", "import tool; tool.work()"), shelf.folder / "log"
    log.write_text(subprocess.run([shelf.env / "bin/python", *command[1:]], capture_output=True, text=True).stderr)
    said = shelf.machine.gpuenv("doctor", "--env", shelf.env, "--error", log, status=1).stdout
    assert "fails in tool 1.0, under base 5.0" in said and "with the same --error" in said
    assert shelf.cure("--error", log, status=1)["cure"] == {"base": "4.0"}
    assert shelf.cure("--yes", "--", *command)["cure"] == {"tool": "1.1"}
    assert shelf.cure("--error", log)["findings"] == []  # The log is of another release now.


def test_a_package_whose_code_is_gone_is_installed_again(shelf):
    shelf.release("app", "1.0", installed=True, part="").release("app", "0.9")
    shelf.release("shared", "1.0", installed=True, part="")
    shelf.install("libs", "1.0", {"shared/__init__.py": "", "shared/lib/libone.so.1": ""})
    for file in ("app/__init__.py", "app/part.py", "shared/__init__.py"):  # The folder still imports.
        (shelf.site / file).unlink()
    answer = shelf.cure("--yes")
    assert [finding["summary"] for finding in answer["findings"]] == ["app 1.0 has lost its files"]
    assert (shelf.site / "app/part.py").exists() and "app-1.0" in shelf.versions()


def test_the_users_command_is_repeated_only_once_they_agree(shelf):
    shelf.release("tool", "1.0", "def work():\n    import base; base.Gone", ["base"], installed=True)
    shelf.release("tool", "1.1", "def work(): pass", ["base"])
    runs = shelf.folder / "runs"
    command = ("--", "python", "-c", f"open({str(runs)!r}, 'a').write('x'); import tool; tool.work()")
    assert shelf.cure(*command, status=1)["trials"] == [] and runs.read_text() == "x"
    assert shelf.cure("--yes", *command)["cure"] == {"tool": "1.1"}
    check(shelf.env / "bin/python", *command[2:])


def test_install_and_add_say_ready_only_for_what_imports(shelf):
    shelf.release("old", "1.0", WANTS_GONE, ["base"], "2025-07-01").release("hopeless", "1.0", "import gone")
    flags = ("--env", shelf.env, "--no-launch")
    install = ("install", "--cpu", "--no-torch", "--pypi-only", *flags, "old")
    said = shelf.machine.gpuenv(*install, status=1).output
    assert "Ready" not in said and "The cure is to install base==4.0" in said and "base-5.0" in shelf.versions()
    said = shelf.machine.gpuenv(*install, "--yes").stdout
    assert "Ready" in said and "old can be imported" in said and "base-4.0" in shelf.versions()
    assert shelf.machine.stages("add", *flags, "hopeless", "--yes", status=1)["imports"][0] == "failed"


def test_the_users_pin_is_kept(shelf):
    shelf.release("old", "1.0", WANTS_GONE, ["base"], "2025-07-01")
    flags = ("--cpu", "--no-torch", "--pypi-only", "--env", shelf.env, "--yes")
    said = shelf.machine.gpuenv("install", *flags, "old", "base>4", status=1).stderr
    assert "Your own base>4 was kept" in said and "base-5.0" in shelf.versions()


@given(st.integers(1, 200), st.data())
def test_the_search_finds_the_first_cure_in_few_trials(count, data):
    first = data.draw(st.integers(0, count - 1))
    last = data.draw(st.integers(first, count - 1))
    line, tried = Line("p", tuple(map(str, range(count))), data.draw(st.none() | st.integers(0, count - 1))), set()

    def attempt(pins):
        tried.add(place := int(pins[0][1]))
        return Verdict("same" if place < first else "cured" if place <= last else "other", moved={"p": ""})

    assert smallest_cure([line], attempt) == (("p", str(first)),) and len(tried) <= 3 + 2 * count.bit_length()


def test_releases_are_read_from_json_with_their_dates():
    files = [
        {"filename": "p-1.0.tar.gz", "upload-time": "2025-01-02T00:00:00Z"},
        {"filename": "p-2.0-py3-none-any.whl", "yanked": "broken"},
        {"filename": "p-3.0-cp310-cp310-linux_x86_64.whl"},
        {"filename": "p-4.0-py3-none-any.whl", "requires-python": ">=3.99"},
        {"filename": "p-10.0-cp39-abi3-linux_x86_64.whl", "requires-python": None},
    ]
    releases = read_releases(json.dumps({"files": files}), "3.11.7")
    assert [str(one.version) for one in releases if one.has_wheel] == ["10.0"]
    assert len(releases) == 5 and str(releases[0].uploaded) == "2025-01-02"


ANYTHING = st.none() | st.integers() | st.text(max_size=8) | st.just("p-1-py3-none-any.whl")


@given(
    st.text()
    | st.lists(st.sampled_from(["<![x", "<a href", "='http://['", "=p-1-py3-none-any.whl", ">"])).map("".join)
    | st.lists(
        ANYTHING | st.dictionaries(st.sampled_from(["filename", "upload-time", "requires-python"]), ANYTHING)
    ).map(lambda files: json.dumps({"files": files}))
)
def test_no_page_makes_the_reader_fail(page):
    assert all(str(release.version) == "1" for release in read_releases(page, "3.11.7"))
