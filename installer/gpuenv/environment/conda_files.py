"""conda's and mamba's settings files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from gpuenv.errors import Refusal
from gpuenv.textfiles import read_user_text


def read_conda_files(prefix: Path | None, environ: Mapping[str, str]) -> dict[str, Any]:
    """Later files win."""
    import yaml

    home = Path(environ.get("HOME") or os.path.expanduser("~"))
    roots = [
        environ.get("CONDA_ROOT"),
        environ.get("MAMBA_ROOT_PREFIX"),
        environ.get("CONDA_EXE", "").removesuffix("/bin/conda"),
    ]

    folders = [
        Path("/etc/conda"),
        Path("/var/lib/conda"),
        *map(Path, filter(None, roots)),
        platformdirs.user_config_path("conda"),
        home / ".conda",
    ]
    files = [
        file
        for folder in (*folders, home, *([prefix] if prefix else []))
        for file in (
            folder / ".condarc",
            folder / "condarc",
            *sorted(folder.glob("condarc.d/*.y*ml")),
            folder / ".mambarc",
        )
    ]
    files += [Path(environ[name]) for name in ("CONDARC", "MAMBARC") if environ.get(name)]
    settings: dict[str, Any] = {}
    for path in filter(os.path.isfile, files):
        try:
            data = yaml.safe_load(read_user_text(path, limit_mb=1))
        except yaml.YAMLError:
            raise Refusal(f"conda's settings in {path} are not valid YAML", "Correct that file.") from None
        for key, value in data.items() if isinstance(data, dict) else ():
            earlier = settings.get(key)
            settings[key] = earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value
    return settings
