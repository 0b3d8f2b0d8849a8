"""Each file that lists packages is read as its own tool reads it, or refused with the way to install it."""

import sys

import pytest

from gpuenv.digests import sha256_of
from support.projects import PACKAGED, origins, project_files, run_uv, toy, uv_project, write_files

pytestmark = pytest.mark.slow
PYTHON = "{}.{}".format(*sys.version_info)


def install(machine, *arguments, **options):
    return machine.gpuenv("install", *arguments, "--cpu", "--no-torch", "--yes", "--no-launch", **options)


def bound_to_private(indexes, name, **scope):
    index = {"name": "corp", "url": indexes.private.url, "explicit": True}
    return {"sources": {name: {"index": "corp", **scope}}, "index": [index]}


def test_a_projects_own_extra_is_never_a_strangers_package(machine, indexes, app):
    data = uv_project([]) | {"dependency-groups": {"dev": ["app[test]"]}, "build-system": PACKAGED}
    data["project"]["optional-dependencies"] = {"test": ["dial"]}
    install(machine, "--project", write_files(app, {"pyproject.toml": data, "src/app/__init__.py": ""}))
    assert origins(app / ".venv") == {"app": "0.1", "dial": "3.0.0 public"}


def test_a_source_that_holds_for_a_group(machine, indexes, app):
    data = uv_project([], bound_to_private(indexes, "dial", group="dev")) | {"dependency-groups": {"dev": ["dial"]}}
    install(machine, "--project", write_files(app, {"pyproject.toml": data}))
    assert origins(app / ".venv") == {"dial": "2.1.0+cu121 private"}


def test_a_projects_settings_count_from_another_folder(machine, indexes, app):
    data = uv_project(["dial"], {"constraint-dependencies": ["dial<2"]})
    write_files(app, {"pyproject.toml": data, "uv.toml": {"index": [{"url": indexes.private.url}]}})
    install(machine, "--project", app)
    assert origins(app / ".venv") == {"dial": "1.2.0 private"}


@pytest.mark.parametrize("flag", ["--project", "-r"])
def test_a_binding_outlasts_a_later_add(machine, indexes, app, env, flag):
    write_files(app, {"pyproject.toml": uv_project(["dial<1.1"], bound_to_private(indexes, "dial"))})
    install(machine, flag, app / "pyproject.toml", "--env", env)
    machine.gpuenv("add", "dial>=1.1,<2", "--env", env)
    assert origins(env) == {"dial": "1.2.0 private"}


@pytest.mark.parametrize("flag", ["--project", "-r"])
def test_a_bound_package_falls_back_to_an_older_release(machine, indexes, app, env, flag):
    write_files(app, {"pyproject.toml": uv_project(["acme", "core<2"], bound_to_private(indexes, "acme"))})
    install(machine, flag, app / "pyproject.toml", "--env", env)
    assert origins(env) == {"acme": "1.2.0 private", "core": "1.5.0 public"}


def test_the_releases_in_uvs_lock_are_kept_but_for_the_gpu_stack(machine, indexes, app):
    write_files(app, {"pyproject.toml": uv_project(["dial", "torch"])})
    run_uv(machine, app, "lock", "--upgrade-package=dial<2", "--upgrade-package=torch<2.15")
    machine.gpuenv("install", "--project", app, "--cpu", "--index-url", indexes.vendor.url, "--yes", "--no-launch")
    assert origins(app / ".venv") == {"dial": "1.5.0 public", "torch": "2.14.1+cpu"}


def poetry_project(indexes, dependencies, **priorities):
    listed = {"public": "primary", "private": "explicit"} | priorities
    sources = [{"name": name, "url": getattr(indexes, name).url, "priority": listed[name]} for name in sorted(listed)]
    return {"tool": {"poetry": {"package-mode": False, "dependencies": dependencies, "source": sources}}}


def test_the_releases_and_sources_in_poetrys_lock_are_kept(machine, indexes, app):
    """`bolt` was locked while only the supplemental source had it."""
    locked = {"acme": ("1.2.0", "private"), "core": ("1.5.0", "public"), "bolt": ("1.0.0", "other")}
    entries = [
        {"name": name, "version": version, "source": {"type": "legacy", "url": getattr(indexes, s).url, "reference": s}}
        for name, (version, s) in locked.items()
    ]
    dependencies = {"acme": {"version": "*", "source": "private"}, "bolt": "*"}
    data = poetry_project(indexes, dependencies, other="supplemental")
    install(machine, "--project", write_files(app, {"pyproject.toml": data, "poetry.lock": {"package": entries}}))
    assert origins(app / ".venv") == {name: " ".join(place) for name, place in locked.items()}


WHEEL = "near-0.5-py3-none-any.whl"
POETRY_ENTRIES = {
    "python": ({"dial": {"version": "*", "python": PYTHON}}, {}, {"dial": "3.0.0 public"}),
    "union": ({"dial": "^2 || ^1"}, {}, {"dial": "2.5.0 public"}),
    "gap": ({"dial": "^1 || ^4"}, {}, {"dial": "1.5.0 public"}),
    "supplemental": (
        {"dial": "*", "rare": "*"},
        {"other": "supplemental"},
        {"dial": "3.0.0 public", "rare": "1.0 other"},
    ),
    "primary": ({"dial": "*"}, {"other": "primary"}, {"dial": "4.0.0 other"}),
    "wheel": ({"near": {"path": WHEEL}}, {}, {"near": "0.5 file"}),
    "file": ({"near": {"file": WHEEL}}, {}, {"near": "0.5 file"}),
    "tag": ({"dial": {"version": "^2.1.0+cu121", "source": "private"}}, {}, {"dial": "2.1.0+cu121 private"}),
    "candidate": ({"dial": {"version": "1.0.0-rc1", "source": "private"}}, {}, {"dial": "1.0.0rc1 private"}),
}


@pytest.mark.parametrize("kind", POETRY_ENTRIES)
def test_a_poetry_entry_means_what_it_does_to_poetry(machine, indexes, app, kind):
    dependencies, priorities, expected = POETRY_ENTRIES[kind]
    toy(app, "near", "0.5", "file")
    write_files(app, {"pyproject.toml": poetry_project(indexes, dependencies, **priorities)})
    install(machine, "--project", app)
    assert origins(app / ".venv") == expected


def test_what_poetry_locks_and_does_not_install_limits_the_rest(machine, indexes, app):
    data = poetry_project(indexes, {"core": "*"})
    data["tool"]["poetry"]["group"] = {"docs": {"optional": True, "dependencies": {"bolt": "*"}}}
    install(machine, "--project", write_files(app, {"pyproject.toml": data}))
    assert origins(app / ".venv") == {"core": "2.5.0 public"}


@pytest.mark.parametrize("version", ["1.0.0", "1.2.0"])
def test_poetrys_source_for_an_extra_holds_for_a_dependencys_needs(machine, indexes, app, version):
    data = poetry_project(indexes, {"bolt": "*", "core": {"version": version, "source": "private", "optional": True}})
    install(machine, "--project", write_files(app, {"pyproject.toml": data}))
    assert origins(app / ".venv") == {"bolt": "3.0.0 public", "core": f"{version} private"}


def lock_with(*packages, **keys):
    return {"lock-version": "1.0", "created-by": "a", **keys, "packages": list(packages)}


def private_wheel(indexes, name, **keys):
    path = f"{name}/{name}-1.0.0-py3-none-any.whl"
    wheel = {"url": indexes.private.url + path, "hashes": {"sha256": sha256_of(indexes.private.folder / path)}}
    return {"name": name, "version": "1.0.0", "wheels": [wheel], **keys}


def test_a_pylocks_groups_choose_its_packages(machine, indexes, app, env):
    packages = [
        private_wheel(indexes, n, marker=f"'{g}' in dependency_groups") for n, g in (("dial", "dev"), ("core", "x"))
    ]
    write_files(app, {"pylock.toml": lock_with(*packages, **{"default-groups": ["dev"], "dependency-groups": ["x"]})})
    install(machine, "-r", app / "pylock.toml", "--env", env)
    assert origins(env).keys() == {"dial"}
    install(machine, "-r", app / "pylock.toml", "--group", "x", "--env", env)
    assert origins(env).keys() == {"dial", "core"}


def test_a_pylocks_wheel_comes_from_its_url(machine, indexes, app, env):
    write_files(app, {"pylock.toml": lock_with(private_wheel(indexes, "dial"))})
    indexes.public.requests.clear()
    install(machine, "-r", app / "pylock.toml", "--env", env)
    assert origins(env) == {"dial": "1.0.0 private"} and not any("dial" in path for path in indexes.public.requests)


def test_a_pylocks_subdirectory_is_the_package(machine, indexes, app, env):
    package = {"name": "near", "directory": {"path": "repo", "subdirectory": "inner"}}
    inner = {"project": {"name": "near", "version": "0.5"}, "build-system": PACKAGED}
    files = {
        "repo/inner/pyproject.toml": inner,
        "repo/inner/src/near/__init__.py": "",
        "pylock.toml": lock_with(package),
    }
    install(machine, "-r", write_files(app, files) / "pylock.toml", "--env", env)
    assert origins(env) == {"near": "0.5"}


@pytest.mark.parametrize(("keys", "cause"), [({"requires-python": "<3.9"}, "Python"), ({"lock-version": "2.0"}, "2.0")])
def test_a_pylock_that_is_not_for_here_is_refused(machine, indexes, app, env, keys, cause):
    write_files(app, {"pylock.toml": lock_with(private_wheel(indexes, "dial")) | keys})
    refusal = install(machine, "-r", app / "pylock.toml", "--python", sys.executable, "--env", env, status=2)
    assert cause in refusal.stderr and not env.exists()


OTHER_FORMATS = {
    "pixi.toml": ('[workspace]\nname = "a"\n[dependencies]\nnumpy = "*"\n', "pixi install"),
    "Pipfile": ('[packages]\nsix = "*"\n', "pipenv requirements"),
    "poetry.lock": ('[[package]]\nname = "six"\nversion = "1"\n', "gpuenv install --project"),
    "setup.py": ("from setuptools import setup\nsetup()\n", "gpuenv install -e"),
    "export.txt": ("# platform: linux-64\nnumpy=1.26.4=py311h64a7726_0\n", "environment.yml"),
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_another_format_is_refused_with_the_way_to_install_it(machine, app, env, name):
    text, way = OTHER_FORMATS[name]
    refusal = machine.gpuenv("install", "-r", write_files(app, {name: text}) / name, "--cpu", "--dry-run", status=2)
    assert way in refusal.stderr


def test_an_empty_requirements_file_installs_nothing(machine, indexes, app, env):
    file = write_files(app, {"requirements.txt": "# none yet\n"}) / "requirements.txt"
    result = machine.gpuenv("install", "-r", file, "--cpu", "--index-url", indexes.vendor.url, "--env", env)
    assert "nothing to install" in result.stdout and not env.exists()


HEAD = '[project]\nname = "app"\nversion = "1"\n'
MALFORMED = {
    "CR line ends": HEAD.replace("\n", "\r"),
    "project": "project = 3\n",
    "dependencies": HEAD + 'dependencies = "dial"\n',
    "a dependency": HEAD + "dependencies = [3]\n",
    "a group": HEAD + '[dependency-groups]\ndev = "dial"\n',
    "a cycle": HEAD + '[dependency-groups]\ndev = [{ include-group = "dev" }]\n',
    "gpuenv's group": HEAD + "[dependency-groups]\ngpuenv = 3\n",
    "sources": HEAD + 'dependencies = ["dial"]\n[tool.uv]\nsources = ["dial"]\n',
    "an index": HEAD + '[[tool.uv.index]]\nname = "corp"\n',
    "an unknown index": HEAD + 'dependencies = ["dial"]\n[tool.uv.sources]\ndial = { index = "corp" }\n',
    "default-groups": HEAD + "[tool.uv]\ndefault-groups = 3\n",
    "exclusions": HEAD + '[tool.uv]\nexclude-dependencies = "dial"\n',
    "requires-python": HEAD + 'requires-python = "three"\n',
    "Poetry's range": '[tool.poetry.dependencies]\ndial = "newest"\n',
    "Poetry's entry": "[tool.poetry.dependencies]\ndial = 3\n",
    "Poetry's source": '[tool.poetry]\nsource = "corp"\n',
    "Poetry's priority": '[[tool.poetry.source]]\nname = "a"\nurl = "file:///a"\npriority = "first"\n',
    "Poetry's group": "[tool.poetry.group]\ngpuenv = 3\n",
}


@pytest.mark.parametrize("kind", MALFORMED)
def test_a_malformed_project_is_refused_and_left_alone(machine, indexes, app, kind):
    before = project_files(write_files(app, {"pyproject.toml": MALFORMED[kind]}))
    refusal = install(machine, "--project", app, status=2)
    assert str(app) in refusal.stderr and project_files(app) == before and len(list(app.iterdir())) == 1
