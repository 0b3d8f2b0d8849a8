"""The user's conda settings: where conda-forge is for them, and how to reach it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuenv.environment.conda_files import read_conda_files
from gpuenv.privacy import admitted, revealed

CHANNEL = "conda-forge"


@dataclass(frozen=True)
class CondaSettings:
    channel: str
    variables: dict[str, str]

    def among(self, channels: Sequence[str]) -> list[str]:
        """These channels, with the user's conda-forge in that one's place or else last."""
        named = (self.channel if name == CHANNEL else name for name in (*channels, CHANNEL))
        return list(dict.fromkeys(map(revealed, named)))


def conda_settings(prefix: Path, environ: Mapping[str, str]) -> CondaSettings:
    settings = read_conda_files(prefix, environ)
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
    return CondaSettings(admitted(os.path.expandvars(_channel(settings))), {**environ, **variables})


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
