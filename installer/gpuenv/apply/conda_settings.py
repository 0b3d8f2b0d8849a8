"""The user's conda settings: where conda-forge is for them, and how to reach it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from gpuenv.errors import Refusal
from gpuenv.textfiles import read_user_text

CHANNEL = "conda-forge"


@dataclass(frozen=True)
class CondaSettings:
    channel: str
    variables: dict[str, str]


def conda_settings(prefix: Path, environ: Mapping[str, str]) -> CondaSettings:
    settings = _read_files(prefix, environ)
    for tool in ("CONDA", "MAMBA"):
        if alias := environ.get(f"{tool}_CHANNEL_ALIAS"):
            settings["channel_alias"] = alias
        if channels := environ.get(f"{tool}_CHANNELS"):
            settings["channels"] = channels.split(",")
    certificate = environ.get("CONDA_SSL_VERIFY") or settings.get("ssl_verify")
    variables = {
        f"{scheme}_proxy": str(url)
        for scheme, url in _table(settings, "proxy_servers").items()
        if url and scheme in ("http", "https")
    }
    if isinstance(certificate, str) and os.path.isfile(certificate):
        variables["SSL_CERT_FILE"] = certificate
    return CondaSettings(os.path.expandvars(_channel(settings)), {**environ, **variables})


def _table(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    return settings[key] if isinstance(settings.get(key), dict) else {}


def _channel(settings: Mapping[str, Any]) -> str:
    for key in ("mirrored_channels", "custom_multichannels"):
        if isinstance(mirrors := _table(settings, key).get(CHANNEL), list) and mirrors:
            return str(mirrors[0])
    if base := _table(settings, "custom_channels").get(CHANNEL):
        return f"{str(base).rstrip('/')}/{CHANNEL}"
    for channel in settings["channels"] if isinstance(settings.get("channels"), list) else ():
        if "://" in str(channel) and CHANNEL in str(channel).rstrip("/").rpartition("/")[2]:
            return str(channel).strip()
    if alias := settings.get("channel_alias"):
        return f"{str(alias).rstrip('/')}/{CHANNEL}"
    return CHANNEL


def _read_files(prefix: Path, environ: Mapping[str, str]) -> dict[str, Any]:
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
        for folder in (*folders, home, prefix)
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
            settings[key] = {**_table(settings, key), **value} if isinstance(value, dict) else value
    return settings
