"""Parse the recipes once, while the wheel is built, so that no command has to."""

import json
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class ParseRecipes(BuildHookInterface):
    def initialize(self, version, build_data):
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # A checkout reads the TOML files, so that edits count at once.
            return
        files = sorted(Path(self.root).glob("recipes/*.toml"))
        parsed = Path(self.scratch.name, "recipes.json")
        parsed.write_text(
            json.dumps({path.name: tomllib.loads(path.read_text("utf-8")) for path in files}, default=str)
        )
        build_data["force_include"][str(parsed)] = "gpuenv/recipes.json"
        # These stay files of their own, of which a command reads few or none.
        build_data["force_include"][str(Path(self.root, "recipes/survey"))] = "gpuenv/survey"

    def finalize(self, version, build_data, artifact_path):
        self.scratch.cleanup()
