"""conda's and mamba's settings files."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from gpuenv.errors import Refusal
from gpuenv.textfiles import read_user_text


def read_conda_files(prefix: Path | None, environ: Mapping[str, str]) -> dict[str, Any]:
    """The settings of all the files together. Later files win, and tables are merged."""
    settings: dict[str, Any] = {}
    for path in filter(os.path.isfile, _possible_files(prefix, environ)):
        for key, value in _read(path).items():
            earlier = settings.get(key)
            settings[key] = earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value
    return settings


def _possible_files(prefix: Path | None, environ: Mapping[str, str]) -> Iterator[Path]:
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
        home,
        prefix,
    ]
    for folder in filter(None, folders):
        yield from (folder / ".condarc", folder / "condarc")
        yield from sorted(folder.glob("condarc.d/*.y*ml"))
        yield folder / ".mambarc"
    for name in ("CONDARC", "MAMBARC"):
        if environ.get(name):
            yield Path(environ[name])


def _read(path: Path) -> dict[str, Any]:
    import yaml

    try:
        data = yaml.safe_load(read_user_text(path, limit_mb=1))
    except yaml.YAMLError:
        raise Refusal(f"conda's settings in {path} are not valid YAML", "Correct that file.") from None
    return data if isinstance(data, dict) else {}
