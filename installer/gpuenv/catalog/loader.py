"""Read the shipped recipes, then the user's on top of them."""

import json
import os
from pathlib import Path

from gpuenv.catalog.gpu_entries import GpuTables
from gpuenv.catalog.sections import RecipeFile
from gpuenv.textfiles import parse_toml, read_toml

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuenv.catalog.recipes import Recipes


def load_recipes(own_folder: Path | None = None) -> "Recipes":
    """The user's files are checked whole and at once. The test suite checks the shipped ones."""
    from gpuenv.catalog.recipes import Recipes

    own = [RecipeFile(str(path), read_toml(path)) for path in _own_files(own_folder)]
    recipes = Recipes([*_shipped(), *own])
    if own:
        from gpuenv.catalog.consistency import check

        check(recipes)
    return recipes


def load_gpu_tables() -> GpuTables:
    """The tables of GPUs alone, for `detect`, which has no use for the types of the other sections."""
    return load_recipes() if _own_files(None) else GpuTables(_shipped())


def _own_files(folder: Path | None) -> list[Path]:
    import platformdirs

    folder = folder or platformdirs.user_config_path("gpuenv") / "recipes"
    return sorted(folder.glob("*.toml")) if os.path.isdir(folder) else []


def _shipped() -> list[RecipeFile]:
    """A platform's own come last, since they amend the others."""
    return sorted(_read_shipped(), key=lambda file: "platform" in file.data)


def _read_shipped() -> list[RecipeFile]:
    """A wheel holds them parsed, as hatch_build.py wrote them: JSON reads many times faster than TOML."""
    package = Path(__file__).resolve().parents[1]
    if (parsed := package / "recipes.json").exists():
        return [RecipeFile(*item) for item in json.loads(parsed.read_bytes()).items()]
    paths = sorted(package.parents[1].glob("recipes/*.toml"))
    return [RecipeFile(path.name, parse_toml(path.read_text(encoding="utf-8"), path)) for path in paths]
