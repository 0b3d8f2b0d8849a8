"""`install`, `add`, `fix` and `undo` in a project leave its files and its environment in step."""

import base64
import tarfile

import pytest
import tomlkit

from gpuenv.textfiles import read_toml
from support.projects import PACKAGED, origins, project_files, run_poetry, run_uv, toy, uv_project, write_files
from support.tools import check, versions
from support.wheels import Index, Quiet, torch_files

pytestmark = pytest.mark.slow


def install(machine, indexes, folder, *arguments, **options):
    flags = ("--cpu", "--index-url", indexes.vendor.url, "--yes", "--no-launch")
    return machine.gpuenv("install", "--project", folder, *flags, *arguments, **options)


def assert_finished(machine, folder):
    before = origins(folder / ".venv")
    run_uv(machine, folder, "sync", "--locked", "--check")
    run_uv(machine, folder, "run", "python", "-c", "pass")
    assert origins(folder / ".venv") == before


def repair_on_an_old_driver(machine, indexes, app):
    machine.add_nvidia("A100", 0x20B0, 80).nvidia_driver("535.183")
    run_uv(machine, write_files(app, {"pyproject.toml": uv_project(["torch", "dial"])}), "sync")
    return machine.gpuenv("fix", "--env", app / ".venv", "--index-url", indexes.private.url, "--yes", "--no-launch")


def test_a_repair_outlasts_the_next_uv_run(machine, indexes, app):
    assert "Repaired" in repair_on_an_old_driver(machine, indexes, app).stdout
    run_uv(machine, app, "run", "python", "-c", "import torch")
    assert origins(app / ".venv") == {"torch": "2.14.1+cu126", "dial": "3.0.0 public"}
    assert_finished(machine, app)


def test_an_added_gpu_package_stays_the_variant_that_fits(machine, indexes, app):
    indexes.public.add("jax", "0.10.2", requires=[f'jax-cuda{n}-plugin; extra == "cuda{n}"' for n in (12, 13)])
    for major in (12, 13):
        indexes.public.add(f"jax-cuda{major}-plugin", "0.10.2")
    repair_on_an_old_driver(machine, indexes, app)
    files, packages = project_files(app), origins(app / ".venv")
    machine.gpuenv("add", "jax", "--env", app / ".venv", "--no-launch", status=None)
    assert origins(app / ".venv") == packages | {"jax": "0.10.2", "jax-cuda12-plugin": "0.10.2"}
    assert_finished(machine, app)
    machine.gpuenv("undo", "--env", app / ".venv")
    assert (project_files(app), origins(app / ".venv")) == (files, packages)


def source_tree(name, script, needs=()):
    """The files of a package whose build runs `script` first. It declares no build requirements."""
    backend = (
        f"{script}\nimport shutil\n"
        "def build_wheel(out, *_, **__):\n"
        f"    shutil.copy('{name}-0.5-py3-none-any.whl', out)\n    return '{name}-0.5-py3-none-any.whl'\n"
    )
    system = {"requires": [], "build-backend": "setup", "backend-path": ["."]}
    return {"pyproject.toml": tomlkit.dumps({"build-system": system}), "setup.py": backend}


def add_source(folder, name, script):
    toy(folder, name, "0.5", "source")
    return write_files(folder, source_tree(name, script))


def add_sdist(index, folder, name, script):
    (index.folder / name).mkdir(exist_ok=True)
    with tarfile.open(index.folder / name / f"{name}-0.5.tar.gz", "w:gz") as archive:
        archive.add(add_source(folder, name, script), f"{name}-0.5")


def by_name(indexes, tmp_path):
    return ["bolt<2"], {"bolt": "1.5.0 public", "core": "2.5.0 public"}


def by_path(indexes, tmp_path):
    data = {"project": {"name": "near", "version": "0.5"}, "build-system": PACKAGED}
    return [write_files(tmp_path / "near by", {"pyproject.toml": data, "src/near/__init__.py": ""})], {"near": "0.5"}


def by_file(indexes, tmp_path):
    (file := tmp_path / "more.txt").write_text(f"--extra-index-url {indexes.other.url}\nrare\n")
    return ["-r", file], {"rare": "1.0 other", "dial": "4.0.0 other"}  # To uv, an index comes before PyPI.


def by_folder_that_imports_torch(indexes, tmp_path):
    return [add_source(tmp_path / "raster", "raster", "import torch")], {"raster": "0.5 source"}


def by_sdist_that_imports_torch(indexes, tmp_path):
    add_sdist(indexes.public, tmp_path / "kernels", "kernels", "import torch")
    return ["kernels"], {"kernels": "0.5 source"}


@pytest.mark.parametrize("way", [by_name, by_path, by_file, by_folder_that_imports_torch, by_sdist_that_imports_torch])
def test_an_addition_joins_the_project_until_it_is_undone(machine, indexes, app, tmp_path, way):
    install(machine, indexes, write_files(app, {"pyproject.toml": uv_project(["torch", "dial"])}))
    files, packages, (arguments, added) = project_files(app), origins(app / ".venv"), way(indexes, tmp_path)
    machine.gpuenv("add", *arguments, "--env", app / ".venv")
    assert origins(app / ".venv") == packages | added
    assert_finished(machine, app)
    machine.gpuenv("undo", "--env", app / ".venv")
    assert (project_files(app), origins(app / ".venv")) == (files, packages)


def test_a_new_environment_gets_a_source_package_that_imports_torch(machine, indexes, app, tmp_path):
    add_source(app / "raster", "raster", "import torch")
    data = uv_project(["torch", "raster"], {"sources": {"raster": {"path": "raster"}}})
    install(machine, indexes, write_files(app, {"pyproject.toml": data}))
    assert origins(app / ".venv") == {"torch": "2.16.0+cpu", "raster": "0.5 source"}
    assert_finished(machine, app)


def test_a_failed_build_changes_nothing(machine, indexes, app, tmp_path):
    install(machine, indexes, write_files(app, {"pyproject.toml": uv_project(["torch", "core"])}))
    files, packages = project_files(app), origins(app / ".venv")
    broken = add_source(tmp_path / "broken", "broken", "raise SystemExit('error: no compiler')")
    with (broken / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "broken"\nversion = "0.5"\ndependencies = ["bolt"]\n')
    assert "no compiler" in machine.gpuenv("add", broken, "--env", app / ".venv", status=1).stderr
    assert (project_files(app), origins(app / ".venv")) == (files, packages)


def test_a_pin_gives_way_to_nearest(machine, indexes, app):
    index = {"name": "corp", "url": indexes.private.url, "explicit": True}
    data = uv_project(["torch==2.14.1+cu126"], {"sources": {"torch": {"index": "corp"}}, "index": [index]})
    write_files(app, {"pyproject.toml": data})
    install(machine, indexes, app, "--nearest")
    assert origins(app / ".venv") == {"torch": "2.14.1+cpu"}
    assert read_toml(app / "pyproject.toml")["project"] == data["project"]
    assert_finished(machine, app)
    machine.gpuenv("add", "dial", "--env", app / ".venv")
    assert origins(app / ".venv") == {"torch": "2.14.1+cpu", "dial": "3.0.0 public"}


def test_a_shared_index_with_its_own_build_of_the_release_does_not_win(machine, indexes, app):
    data = uv_project(["torch", "dial"], {"index": [{"name": "corp", "url": indexes.private.url}]})
    install(machine, indexes, write_files(app, {"pyproject.toml": data}))
    assert origins(app / ".venv") == {"torch": "2.16.0+cpu", "dial": "2.1.0+cu121 private"}
    assert_finished(machine, app)


class WithLogin(Quiet):
    def send_head(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:sesame-42').decode()}":
            return super().send_head()
        return self.send_error(401)


@pytest.mark.parametrize("flag", ["--project", "-r"])
@pytest.mark.parametrize("way", ["inline", "variables", "netrc"])
def test_an_index_that_needs_a_login(machine, indexes, app, tmp_path, way, flag):
    with Index(indexes.private.folder, WithLogin) as guarded:
        url = guarded.url.replace("://", "://me:sesame-42@") if way == "inline" else guarded.url
        settings = {"sources": {"dial": {"index": "corp"}}, "index": [{"name": "corp", "url": url, "explicit": True}]}
        write_files(app, {"pyproject.toml": uv_project(["dial"], settings)})
        machine.environ["UV_CACHE_DIR"] = str(tmp_path / "cache")
        if way == "variables":
            machine.environ |= {"UV_INDEX_CORP_USERNAME": "me", "UV_INDEX_CORP_PASSWORD": "sesame-42"}
        if way == "netrc":
            machine.environ["NETRC"] = str(machine.write("/netrc", "machine 127.0.0.1 login me password sesame-42\n"))
        command = ("install", flag, app / "pyproject.toml", "--env", app / ".venv", "--cpu", "--no-torch", "--yes")
        assert "sesame-42" not in machine.gpuenv(*command).output
    assert origins(app / ".venv") == {"dial": "2.1.0+cu121 private"}


@pytest.mark.downloads
def test_a_python_that_must_be_fetched(machine, indexes, app):
    write_files(app, {"pyproject.toml": uv_project(["torch", "dial"]), ".python-version": "3.13\n"})
    del machine.environ["UV_PYTHON"]
    install(machine, indexes, app)
    assert check(app / ".venv/bin/python", "-V").startswith("Python 3.13.")
    assert_finished(machine, app)


def test_line_ends_and_a_byte_order_mark_stay(machine, indexes, app):
    text = "\ufeff# ours\r\n" + tomlkit.dumps(uv_project(["torch"])).replace("\n", "\r\n")
    install(machine, indexes, write_files(app, {"pyproject.toml": text}))
    written = (app / "pyproject.toml").read_bytes().decode()
    assert written.startswith(text) and "\n" not in written.replace("\r\n", "")
    assert_finished(machine, app)
    assert '"changed": false' in install(machine, indexes, app, "--json").stdout
    machine.gpuenv("undo", "--force", "--env", app / ".venv")
    assert project_files(app) == {"pyproject.toml": text.encode()}


HEAD = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["torch", "dial"]\n'
CORP = '{ name = "corp", url = "URL", explicit = true }'
LAYOUTS = {
    "dotted": f'{HEAD}[tool]\nuv.sources.dial.index = "corp"\nuv.sources.torch.index = "corp"\nuv.index = [{CORP}]',
    "inline": f'tool = {{ uv = {{ sources = {{ dial = {{ index = "corp" }} }}, index = [{CORP}] }} }}\n'
    f"dependency-groups = {{ dev = [] }}\n{HEAD}",
    "headers": f'{HEAD}[tool.uv]\nindex = [{CORP}]\n[tool.uv.sources.torch]\nindex = "corp"\n'
    '[[tool.uv.sources.dial]]\nindex = "corp"\n[[dependency-groups.dev]]\ninclude-group = "x"\n'
    "[dependency-groups]\nx = []\n",
    "scattered": '[[tool.uv.index]]\nname = "corp"\nurl = "URL"\nexplicit = true\n[tool.ruff]\nfix = true\n'
    f'[tool.uv.sources]\ndial = {{ index = "corp" }}\n{HEAD}[[tool.uv.index]]\nname = "spare"\nurl = "URL"\n'
    'explicit = true\n[tool.mypy]\nstrict = true\n[tool.uv]\nconstraint-dependencies = ["core<3"]  # ours\n',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_way_to_write_the_same_toml_is_edited(machine, indexes, app, layout):
    install(machine, indexes, write_files(app, {"pyproject.toml": LAYOUTS[layout].replace("URL", indexes.private.url)}))
    assert origins(app / ".venv") == {"torch": "2.16.0+cpu", "dial": "2.1.0+cu121 private"}
    assert_finished(machine, app)
    assert '"changed": false' in install(machine, indexes, app, "--json").stdout
    with Index(indexes.vendor.folder) as mirror:
        install(machine, indexes, app, "--index-url", mirror.url)
        assert_finished(machine, app)
    assert indexes.vendor.url not in (app / "pyproject.toml").read_text()


@pytest.mark.parametrize("is_linked", [False, True], ids=["spaces", "symlink"])
def test_a_project_in_an_awkward_place(machine, indexes, tmp_path, is_linked):
    wheel = toy(tmp_path / "my work/wheels", "near", "0.5", "file")
    toy(tmp_path / "my work/café app/links", "solo", "0.7", "folder")
    sources = {"near": {"path": f"../wheels/{wheel.name}"}, "solo": {"index": "here"}}
    settings = {"sources": sources, "index": [{"name": "here", "url": "links", "format": "flat", "explicit": True}]}
    data = uv_project(["torch", "near", "solo"], settings) | {"build-system": PACKAGED}
    folder = write_files(tmp_path / "my work/café app", {"pyproject.toml": data, "src/app/__init__.py": ""})
    (link := tmp_path / "link").symlink_to(folder)
    install(machine, indexes, link if is_linked else folder)
    assert origins(folder / ".venv") == {"app": "0.1", "near": "0.5 file", "solo": "0.7 folder", "torch": "2.16.0+cpu"}
    assert_finished(machine, folder)
    assert "gpuenv-" not in (folder / "uv.lock").read_text()


BY_SYSTEM = """\
[tool.poetry]
package-mode = false

[tool.poetry.dependencies]
python = "^3.10"
torch = [
    # The laptops
    { version = "^2.14", platform = "darwin", optional = true },
    { version = "~2.14", platform = "linux", optional = true },  # The servers
]

[tool.poetry.extras]
gpu = ["torch"]
"""


def with_public_source(indexes, text):
    return f'{text}\n[[tool.poetry.source]]\nname = "public"\nurl = "{indexes.public.url}"\n'


@pytest.mark.downloads
def test_poetrys_own_entries_for_torch_stay(machine, indexes, app):
    write_files(app, {"pyproject.toml": with_public_source(indexes, BY_SYSTEM)})
    install(machine, indexes, app, "--extra", "gpu")
    assert (app / "pyproject.toml").read_text().startswith(BY_SYSTEM)
    run_poetry(machine, app, "lock")
    assert versions(app / ".venv")["torch"] in (app / "poetry.lock").read_text()


def plan_on_a_gpu(machine, app, tmp_path):
    machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("595.45")
    return machine.json("install", "--project", app, "--env", tmp_path / "elsewhere", "--dry-run")


def test_the_users_range_counts_on_the_next_machine(machine, indexes, app, tmp_path):
    text = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "~2.14"\n'
    install(machine, indexes, write_files(app, {"pyproject.toml": with_public_source(indexes, text)}))
    assert plan_on_a_gpu(machine, app, tmp_path)["torch"].startswith("2.14.1+cu")


EDITED_BY_A_RELEASE = {
    "classic": '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.10"\nmodel = "*"\n',
    "project": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = [\n    "model",\n'
    '    "torch", # gpuenv\n]\n[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\n',
}


@pytest.mark.downloads
@pytest.mark.parametrize("kind", EDITED_BY_A_RELEASE)
def test_a_poetry_project_that_an_earlier_release_edited(machine, indexes, app, tmp_path, kind):
    text = with_public_source(
        indexes, EDITED_BY_A_RELEASE[kind] + 'torch = {version = "==2.14.1+cpu", source = "gpuenv"}\n'
    )
    text += f'\n[[tool.poetry.source]]\nname = "gpuenv"\nurl = "{indexes.vendor.url}"\npriority = "explicit"\n'
    install(machine, indexes, write_files(app, {"pyproject.toml": text}))
    run_poetry(machine, app, "lock")
    assert versions(app / ".venv")["torch"] in (app / "poetry.lock").read_text()
    write_files(app, {"pyproject.toml": text})
    assert "+cu" in plan_on_a_gpu(machine, app, tmp_path)["torch"]


PINNED_TOO_OLD = {
    "classic": '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "1.4.0"\n',
    "project": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["torch==1.4.0"]\n'
    "[tool.poetry]\npackage-mode = false\n",
}


@pytest.mark.downloads
@pytest.mark.parametrize("kind", PINNED_TOO_OLD)
def test_poetry_accepts_a_pin_that_gave_way(machine, indexes, app, kind):
    write_files(app, {"pyproject.toml": with_public_source(indexes, PINNED_TOO_OLD[kind])})
    nearest = machine.json("install", "--project", app, "--cpu", "--nearest", "--dry-run")["torch"]
    indexes.vendor.add("torch", nearest, torch_files(nearest))
    indexes.vendor.add("numpy", "1.26")
    for name, version in (("torch", "1.4.0"), ("numpy", "1.26")):
        indexes.public.add(name, version)
    install(machine, indexes, app, "--nearest")
    run_poetry(machine, app, "lock")
    assert all(f'version = "{version}"' in (app / "poetry.lock").read_text() for version in (nearest, "1.4.0"))
    assert '"changed": false' in install(machine, indexes, app, "--json").stdout


@pytest.mark.downloads
def test_an_addition_to_a_poetry_project_keeps_its_source(machine, indexes, app):
    text = '[tool.poetry]\nname = "app"\nversion = "1"\n[tool.poetry.dependencies]\npython = "^3.10"\n'
    text += 'dial = { version = "<1.1", source = "corp" }\n'
    text += f'[[tool.poetry.source]]\nname = "corp"\nurl = "{indexes.private.url}"\npriority = "explicit"\n'
    install(machine, indexes, write_files(app, {"pyproject.toml": with_public_source(indexes, text), "app.py": ""}))
    files, packages = project_files(app), origins(app / ".venv")
    assert check(app / ".venv/bin/python", "-c", "import app; print(app.__file__)") == f"{app}/app.py\n"
    machine.gpuenv("add", "dial>=1.1,<2", "core", "--env", app / ".venv")
    assert origins(app / ".venv") == packages | {"dial": "1.2.0 private", "core": "3.0.0 public"}
    machine.gpuenv("undo", "--env", app / ".venv")
    assert (project_files(app), origins(app / ".venv")) == (files, packages)
    machine.gpuenv("add", "dial>=1.1,<2", "core", "--env", app / ".venv")
    run_poetry(machine, app, "lock")
    assert "No dependencies to install or update" in run_poetry(machine, app, "install").stdout
