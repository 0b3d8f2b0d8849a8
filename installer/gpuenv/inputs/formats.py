"""Files that list packages and are no requirements files, with the way to install each."""

import re
from pathlib import Path

from gpuenv.errors import Refusal

_THEN_ADD = "then give that file to -r"
_BY_NAME = {
    "pipfile": ("Pipenv's project file", f"Run `pipenv requirements > requirements.txt`, {_THEN_ADD}."),
    "pipfile.lock": ("Pipenv's lock", f"Run `pipenv requirements > requirements.txt`, {_THEN_ADD}."),
    "poetry.lock": ("Poetry's lock", "Run `gpuenv install --project {folder}`, which keeps its versions."),
    "uv.lock": ("uv's lock", "Run `gpuenv install --project {folder}`, which keeps its versions."),
    "pdm.lock": ("PDM's lock", f"Run `pdm export -f pylock -o pylock.toml`, {_THEN_ADD}."),
    "setup.py": ("a package's build script", "Install the package itself: `gpuenv install -e {folder}`."),
    "setup.cfg": ("a package's build settings", "Install the package itself: `gpuenv install -e {folder}`."),
    "pixi.toml": (
        "pixi's manifest",
        f"Run `pixi workspace export conda-environment environment.yml`, {_THEN_ADD}; or `pixi install`, then "
        "`gpuenv fix`.",
    ),
    "pixi.lock": ("pixi's lock", "Run `pixi install`, then `gpuenv fix`."),
}
_CONDA_LINE = re.compile(r"(?m)^(?:@EXPLICIT|[\w.-]+=\d[^=\s]*=\w\S*)\s*$")


def refuse_by_name(path: Path) -> None:
    if found := _BY_NAME.get(path.name.lower()):
        raise _refusal(path, *found)


def refuse_conda_list(path: Path, text: str) -> None:
    if _CONDA_LINE.search(text):
        raise _refusal(
            path,
            "conda's list of packages (`conda list --export`)",
            f"Put its lines under `dependencies:` in an environment.yml, or run `conda env export`, {_THEN_ADD}.",
        )


def unknown_toml(path: Path, tables: set[str]) -> Refusal:
    """For a TOML file that is no project and no pylock.toml. `tables` has its top-level keys and those under `tool`."""
    if "pixi" in tables or {"workspace", "dependencies"} <= tables:
        return _refusal(path, *_BY_NAME["pixi.toml"])
    ways = [f"`gpuenv install -e {path.parent}`"] if (path.parent / "setup.py").exists() else []
    ways += (f"`gpuenv install -r {file}`" for file in path.parent.glob("requirements.txt"))
    return Refusal(
        f"{path} declares no dependencies: it has no [project], [dependency-groups] or [tool.poetry] table",
        f"Run {' or '.join(ways)}." if ways else "Name the file that lists the packages.",
    )


def _refusal(path: Path, what: str, way: str) -> Refusal:
    return Refusal(f"{path} is {what}, not a requirements file", way.replace("{folder}", str(path.parent)))
