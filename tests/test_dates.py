"""A repository gets the releases of its date, a Python for its pins, and a way out where pins cannot stay."""

import os
import shlex
import sys
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv.errors import Refusal
from gpuenv.inputs.dates import parse_as_of
from gpuenv.rules.ranges import has_ceiling, joined, within, without_ceiling
from support.dated_index import DatedIndex
from support.tools import check, versions
from support.wheels import BACKEND, build_wheel


@given(st.dates(date(1995, 1, 1), date(2026, 6, 1)), st.sampled_from("-/."), st.booleans())
def test_a_day_is_read_as_people_write_it(day, separator, padded):
    parts = day.isoformat().split("-") if padded else map(str, (day.year, day.month, day.day))
    assert parse_as_of(f" {separator.join(parts)} ").day == day.isoformat()


def test_months_years_and_what_is_no_date():
    assert [parse_as_of(text).day for text in ("2024-02", "2023", "NOW", "2999")] == [
        "2024-02-29",
        "2023-12-31",
        "now",
        "now",
    ]
    for text in ("", "2023-02-30", "2023-13", "yesterday", "15.12.2023"):
        with pytest.raises(Refusal, match="not a date"):
            parse_as_of(text)


@pytest.fixture
def pypi(tmp_path, machine, index):
    index.add_torch("2.16.0+cpu")
    with DatedIndex(tmp_path / "pypi") as served:
        served.add("pip", "1.0")
        for version, day in (("1", "2022-01-01"), ("2", "2023-01-01"), ("3", "2024-01-01"), ("4", "2025-01-01")):
            served.add("app", version, requires=["lib"], day=day)
            served.add("lib", version, day=day)
            served.add("late", version, day=f"2025-0{version}-01")
        machine.environ |= {"UV_DEFAULT_INDEX": served.url, "UV_CACHE_DIR": str(tmp_path / "uv-cache")}
        yield served


@pytest.fixture
def install(machine, env, index, pypi):
    def run(*arguments, **options):
        plan = machine.json("install", "--cpu", "--index-url", index.url, "--env", env, *arguments, **options)
        return plan | {"versions": {package["name"]: package["version"] for package in plan.get("packages", ())}}

    return run


def repository(folder, text, day="2023-06-01", name="requirements.txt"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    when = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{day}T12:00:00Z")
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.invalid commit -qm files"):
        check("git", *command.split(), cwd=folder, env=os.environ | when)
    return folder / name


@pytest.mark.slow
def test_the_last_commit_dates_a_file_until_it_is_edited_or_a_flag_says_otherwise(install, app):
    file = repository(app, "app\n")
    plan = install("-r", file, "--resolve")
    assert (plan["as_of"], plan["versions"]["app"], plan["versions"]["lib"]) == ("2023-06-01", "2", "2")
    assert any("2023-06-01: the last commit" in reason for reason in plan["reasons"])
    assert install("-r", file, "--resolve", "--as-of", "2024-06")["versions"]["app"] == "3"
    assert install("-r", file, "--resolve", "--as-of", "now")["versions"]["app"] == "4"
    assert install("-r", file, "lib", "--resolve")["versions"].items() >= {"app": "2", "lib": "4"}.items()
    file.write_text("app\n# edited\n")
    plan = install("-r", file, "--resolve")
    assert (plan["as_of"], plan["versions"]["app"]) == (None, "4")


@pytest.mark.slow
def test_what_cannot_be_had_by_the_date_takes_its_oldest_release_that_fits(install, app):
    plan = install("-r", repository(app, "app\nlate>=2\n"), "--resolve")
    assert plan["versions"].items() >= {"app": "2", "lib": "2", "late": "2"}.items()
    assert any("later than that: late 2" in reason for reason in plan["reasons"])


@pytest.mark.slow
def test_outside_git_the_newest_pin_dates_a_frozen_list(install, machine, pypi):
    for name in ("one", "two"):
        pypi.add(name, "1")
    (machine.root / "r.txt").write_text("app==2\none==1\ntwo==1\n")
    plan = install("-r", "r.txt", "--resolve")
    assert (plan["as_of"], plan["versions"]["lib"]) == ("2023-01-01", "2")


@pytest.mark.slow
def test_the_date_is_remembered_and_downgrades_nothing(install, app, env):
    install("lib")
    install("-r", repository(app, "app\n"))
    assert versions(env).items() >= {"app": "2", "lib": "4"}.items()
    again = install()
    assert (again["as_of"], again["changed"]) == ("2023-06-01", False)


@pytest.mark.slow
def test_an_index_without_upload_times_is_no_obstacle(install, app, index):
    index.add("private", "5", requires=["lib"])
    plan = install("-r", repository(app, f"--extra-index-url {index.url}\napp\nprivate\n"), "--resolve")
    assert plan["versions"].items() >= {"private": "5", "lib": "2"}.items()
    assert any("no upload times for private" in warning for warning in plan["warnings"])


@pytest.mark.slow
def test_python_is_the_newest_that_the_pins_have_wheels_for(install, machine, pypi):
    for tag in ("cp38", "cp39"):
        pypi.add("native", "1", tag=f"{tag}-{tag}-manylinux_2_17_x86_64")
    (machine.root / "r.txt").write_text("native==1\n")
    assert install("-r", "r.txt", "--resolve")["python"] == "3.9"


@pytest.mark.slow
def test_one_run_names_every_package_that_is_gone(install, machine):
    (machine.root / "r.txt").write_text("gone\napp\nlost==1\n")
    refusal = install("-r", "r.txt", "--resolve", status=1)
    assert sorted(refusal["culprits"]) == ["gone", "lost"] and refusal["next"] is None


@pytest.mark.slow
def test_the_command_that_a_refusal_offers_resolves_and_leaves_the_file(install, machine):
    (machine.root / "r.txt").write_text("lib==3.5\n")
    refusal = install("-r", "r.txt", status=2)
    plan = machine.json(*(word for word in shlex.split(refusal["next"])[1:] if word != "--json"))
    assert [(pin["asked"], pin["got"]) for pin in plan["relaxed"]] == [("lib==3.5", "4")]
    assert (machine.root / "r.txt").read_text() == "lib==3.5\n" and not install()["changed"]


@pytest.mark.slow
def test_project_finds_the_list_beside_a_pyproject_that_has_only_settings(install, app):
    repository(app, "[tool.black]\nline-length = 100\n", name="pyproject.toml")
    repository(app, "app\n")
    plan = install("--project", app, "--resolve")
    assert plan["versions"]["app"] == "2" and any("read requirements.txt" in reason for reason in plan["reasons"])


def test_project_takes_a_lone_list_of_another_name_and_names_several(install, machine, app):
    repository(app, "app\n", name="requirements_versions.txt")
    assert "read requirements_versions.txt" in str(install("--project", app, "--dry-run")["reasons"])
    repository(app, "lib\n", name="requirements-dev.txt")
    said = machine.gpuenv("install", "--project", app, "--dry-run", status=2).stderr
    assert "-r: requirements-dev.txt or requirements_versions.txt" in said


@pytest.mark.slow
def test_an_old_pyproject_without_a_lock_is_a_dated_list_and_stays_as_it_is(install, app):
    text = '[project]\nname = "paper"\nversion = "1"\ndependencies = ["app"]\n'
    repository(app, text, name="pyproject.toml")
    assert install("--project", app)["versions"]["app"] == "2"
    assert (app / "pyproject.toml").read_text() == text and not (app / "uv.lock").exists()
    assert install("--project", app, "--as-of", "now", "--reset", "--resolve")["project_file"]


@pytest.mark.slow
def test_the_repository_itself_comes_unless_it_holds_a_pin_that_gave_way(install, app, tmp_path):
    def project(folder, pin):
        wheel = build_wheel(folder, "paper", "1", requires=[pin])
        (folder / "backend.py").write_text(BACKEND.format(wheel.name) + "\nbuild_editable = build_wheel\n")
        backend = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        text = f'[project]\nname = "paper"\nversion = "1"\ndependencies = ["{pin}"]\n{backend}'
        return repository(folder, text, name="pyproject.toml").parent

    assert "paper" in install("--project", project(app, "lib==2"), "--resolve")["versions"]
    refusal = install("--project", project(tmp_path / "gone", "lib==1.5"), "--resolve", status=2)
    assert refusal["next"].endswith("--nearest")
    plan = install("--project", tmp_path / "gone", "--resolve", "--nearest")
    assert "paper" not in plan["versions"] and any("own package is not installed" in w for w in plan["warnings"])


@pytest.mark.slow
def test_a_pin_that_needs_a_later_python_still_dates_the_list(install, machine, pypi):
    pypi.add("one", "1")
    pypi.add("two", "1", python=">=3.10", day="2024-02-02")
    (machine.root / "r.txt").write_text("app==2\none==1\ntwo==1\n")
    assert install("-r", "r.txt", "--resolve")["as_of"] == "2024-02-02"


def relaxed(plan):
    return {pin["name"]: pin["got"] for pin in plan["relaxed"]}


@pytest.mark.slow
def test_a_pin_for_another_system_is_left_out_once_that_is_agreed(install, machine, pypi):
    pypi.add("winonly", "1", tag="py3-none-win_amd64")
    (machine.root / "r.txt").write_text("winonly==1\nlib\n")
    assert install("-r", "r.txt", "--resolve", status=2)["next"].endswith("--nearest")
    plan = install("-r", "r.txt", "--resolve", "--nearest")
    assert relaxed(plan) == {"winonly": None} and "lib" in plan["versions"]
    install("winonly", "--resolve", "--nearest", status=2)


@pytest.mark.slow
def test_a_pin_that_is_gone_takes_an_earlier_release_if_there_is_no_later_one(install, machine):
    (machine.root / "r.txt").write_text("lib==9\n")
    assert relaxed(install("-r", "r.txt", "--resolve", "--nearest")) == {"lib": "4"}


@pytest.mark.slow
def test_a_pin_in_the_way_of_one_that_moved_follows_within_its_major(install, machine, pypi):
    for version in ("1.0", "1.5", "2.0"):
        pypi.add("base", version)
    pypi.add("top", "2.0", requires=["base>=1.2"])
    (machine.root / "r.txt").write_text("top==1.0\nbase~=1.0.0\n")
    assert relaxed(install("-r", "r.txt", "--resolve", "--nearest")) == {"top": "2.0", "base": "1.5"}
    (machine.root / "r.txt").write_text("top==2.0\nbase==1.0\n")
    assert install("-r", "r.txt", "--resolve", "--nearest", status=2)["next"] is None


@pytest.mark.slow
def test_a_pin_with_wheels_for_other_pythons_only_takes_the_next_that_has_one(install, machine, pypi):
    pypi.add("native", "1", tag="cp38-cp38-manylinux_2_17_x86_64")
    pypi.add_sdist("native", "1")
    for version in ("2", "3"):
        pypi.add("native", version)
    (machine.root / "r.txt").write_text("native==1\n")
    assert relaxed(install("-r", "r.txt", "--resolve", "--nearest", "--python", "3.12")) == {"native": "2"}
    assert "no wheel of the pinned native" in str(install("-r", "r.txt", "--resolve", "--python", "3.12")["warnings"])


@pytest.mark.parametrize(("asked", "taken"), [("3.7.13", "3.9"), ("3.8.5", "3.9")])
def test_a_files_python_gives_way_when_it_is_too_old_for_any_build(machine, tmp_path, asked, taken):
    (tmp_path / "environment.yml").write_text(f"dependencies: [python={asked}, pytorch=1.12.1]")
    command = ("install", "-r", tmp_path / "environment.yml", "--env", tmp_path / "e", "--dry-run", "--arch", "sm_120")
    assert "--nearest" in machine.json(*command, status=2)["hint"]
    plan = machine.json(*command, "--nearest")
    assert (plan["relaxed"][0]["asked"], plan["relaxed"][0]["got"]) == (f"python=={asked}", taken)


def test_a_files_python_gives_way_to_the_later_one_of_the_environment(machine, tmp_path):
    (conda := tmp_path / "e/conda-meta").mkdir(parents=True)
    (conda / "python-3.10.4-0.json").write_text('{"name": "python", "version": "3.10.4", "build": "0", "files": []}')
    (tmp_path / "e/lib/python3.10/site-packages").mkdir(parents=True)
    (tmp_path / "e/bin").mkdir()
    (tmp_path / "e/bin/python").symlink_to(sys.executable)
    (tmp_path / "environment.yml").write_text("dependencies: [python=3.8, pytorch]")
    command = ("install", "-r", tmp_path / "environment.yml", "--env", tmp_path / "e", "--dry-run", "--cpu")
    assert "3.8 is asked for" in machine.json(*command, status=2)["error"]
    assert relaxed(machine.json(*command, "--nearest"))["python"] == "3.10"


@given(st.lists(st.tuples(st.sampled_from(["==", "~=", "<", "<=", ">=", "!="]), st.integers(1, 8)), max_size=3))
def test_a_range_without_its_ceiling_keeps_what_it_had_and_gains_later_releases(parts):
    specifier = ",".join(f"{operator}{major}.0" for operator, major in parts)
    opened = without_ceiling(specifier)
    assert within("9.0", opened) and has_ceiling(specifier) != within("9.0", specifier)
    for version in (f"{major}.0" for major in range(10)):
        assert within(version, opened) >= within(version, specifier)
        assert within(version, joined(opened, ">=4")) == (within(version, opened) and version >= "4")


@pytest.mark.slow
def test_a_dependency_is_not_taken_as_an_ancient_source_for_the_sake_of_another(install, pypi):
    pypi.add("jit", "1", tag="cp38-cp38-manylinux_2_17_x86_64")
    pypi.add_sdist("jit", "1")
    pypi.add("jit", "2", requires=["lib<4"])
    assert install("lib", "jit", "--resolve")["versions"].items() >= {"jit": "2", "lib": "3"}.items()
