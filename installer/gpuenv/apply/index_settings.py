"""The variables that uv runs with: the user's mirror, proxy and certificates, and none of their other indexes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuenv.environment.pip_config import config_folders, pip_settings
from gpuenv.errors import Refusal
from gpuenv.textfiles import read_toml

# These say how to connect or where to keep files. The rest could change what is resolved.
_HARMLESS = (
    "UV_CACHE_DIR",
    "UV_COMPILE_BYTECODE",
    "UV_CONCURRENT_",
    "UV_CREDENTIALS_DIR",
    "UV_HTTP_",
    "UV_INSECURE_HOST",
    "UV_KEYRING_PROVIDER",
    "UV_LINK_MODE",
    "UV_NATIVE_TLS",
    "UV_NO_CACHE",
    "UV_OFFLINE",
    "UV_PYTHON_INSTALL_DIR",
    "UV_SYSTEM_CERTS",
)
# AMD's `rocm` source package would otherwise fail on a stale value.
_MISLEADING = ("ROCM_SDK_TARGET_FAMILY", "PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")


def uv_variables(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """UV_DEFAULT_INDEX holds the PyPI mirror, if there is one. uv's own settings win over pip's."""
    pip, uv = pip_settings(prefix, environ), _uv_settings(environ)
    variables = {
        name: value
        for name, value in environ.items()
        if name not in _MISLEADING and (not name.startswith("UV_") or name.startswith(_HARMLESS))
    }
    if variables.get("UV_LINK_MODE") == "symlink":
        del variables["UV_LINK_MODE"]  # nvcc finds its parts from its own path.
    certificate = pip.get("cert") or environ.get("REQUESTS_CA_BUNDLE") or environ.get("CURL_CA_BUNDLE") or ""
    certificate = os.path.expanduser(certificate)
    timeout = (pip.get("timeout") or pip.get("default-timeout") or "").partition(".")[0]
    insecure = [*pip.get("trusted-host", "").split(), *uv.get("allow-insecure-host", ())]
    mirrors = (environ.get("UV_DEFAULT_INDEX"), environ.get("UV_INDEX_URL"), environ.get("PIP_INDEX_URL"))
    defaults = {
        "UV_DEFAULT_INDEX": next(filter(None, (*mirrors, uv.get("index-url"), pip.get("index-url"))), None),
        "UV_CACHE_DIR": uv.get("cache-dir"),
        "UV_SYSTEM_CERTS": "1" if uv.get("system-certs") or uv.get("native-tls") else None,
        "UV_INSECURE_HOST": " ".join(map(str, insecure)),
        "UV_HTTP_TIMEOUT": timeout if timeout.isdigit() else None,
        "UV_KEYRING_PROVIDER": uv.get("keyring-provider")
        or ("subprocess" if pip.get("keyring-provider") == "subprocess" else None),
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "HTTP_PROXY": None if "http_proxy" in environ else uv.get("http-proxy"),
        "HTTPS_PROXY": None if "https_proxy" in environ else uv.get("https-proxy"),
    }
    variables = {name: str(value) for name, value in defaults.items() if value} | variables
    if proxy := pip.get("proxy"):  # As in pip, it beats the general variables.
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy)
    if certificate and os.path.exists(certificate) and (pip.get("cert") or "SSL_CERT_FILE" not in environ):
        variables["SSL_CERT_DIR" if os.path.isdir(certificate) else "SSL_CERT_FILE"] = certificate
    return variables


def other_indexes(prefix: Path, environ: Mapping[str, str]) -> list[str]:
    """uv's options for the user's further indexes and find-links, which only their own packages may come from."""
    pip = pip_settings(prefix, environ)
    pips = pip.get("extra-index-url", "").split()
    uvs = f"{environ.get('UV_INDEX', '')} {environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    links = [*pip.get("find-links", "").split(), *filter(None, environ.get("UV_FIND_LINKS", "").split(","))]
    options = [
        *(f"--index={url}" for url in (*uvs, *pips)),
        *(f"--find-links={place}" for place in links if "://" in place or os.path.exists(place)),
    ]
    # pip takes the best version of all its indexes. The guard keeps that from reaching the GPU stack.
    return [*options, "--index-strategy=unsafe-best-match"] if pips else options


def _uv_settings(environ: Mapping[str, str]) -> dict[str, Any]:
    system, user = config_folders()
    files = [Path("/etc/uv/uv.toml"), *(folder / "uv/uv.toml" for folder in (*reversed(system), user))]
    files += [Path("pyproject.toml"), Path("uv.toml")]
    if chosen := environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        files = []
    settings: dict[str, Any] = {}
    for path in filter(os.path.isfile, files):
        data = read_toml(path)
        try:
            data = data.get("tool", {}).get("uv", {}) if path.name == "pyproject.toml" else data
            settings |= data
            for index in data.get("index", ()):
                if index.get("default"):
                    settings["index-url"] = index["url"]
            settings |= data.get("pip", {})
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Refusal(f"uv's index settings in {path} are malformed", "Correct that file.") from None
    return settings
