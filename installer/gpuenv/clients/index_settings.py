"""The variables that uv runs with: the user's mirror, proxy and certificates, and none of their other indexes."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuenv.environment.distributions import matches, normalise
from gpuenv.environment.pip_config import config_folders, pip_settings
from gpuenv.errors import Refusal
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.model.requested import RequirementSet
from gpuenv.platform import PLATFORM
from gpuenv.privacy import revealed
from gpuenv.textfiles import read_toml, read_user_text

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
# gpuenv decides these itself, also for the user's own packages.
_OVERRULED = (
    "UV_CONSTRAINT",
    "UV_BUILD_CONSTRAINT",
    "UV_FROZEN",
    "UV_LINK_MODE",
    "UV_LOCKED",
    "UV_NO_SYNC",
    "UV_PROJECT",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_TORCH_BACKEND",
    "UV_WORKING_DIR",
)
# AMD's `rocm` source package would otherwise fail on a stale value.
_MISLEADING = ("ROCM_SDK_TARGET_FAMILY", "PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")


def uv_variables(prefix: Path, environ: Mapping[str, str], folder: Path = Path()) -> dict[str, str]:
    """UV_DEFAULT_INDEX holds the PyPI mirror, if there is one. uv's own settings win over pip's."""
    pip, uv = pip_settings(prefix, environ), _uv_settings(environ, folder)
    variables = {
        name: value
        for name, value in environ.items()
        if name not in _MISLEADING and (not name.startswith("UV_") or name.startswith(_HARMLESS))
    }
    if variables.get("UV_LINK_MODE") == "symlink":
        del variables["UV_LINK_MODE"]  # nvcc finds its parts from its own path.
    defaults = {"UV_DEFAULT_INDEX": _mirror(pip, uv, environ), "UV_CACHE_DIR": uv.get("cache-dir")}
    defaults |= _connection(pip, uv, environ)
    variables = {name: str(value) for name, value in defaults.items() if value} | variables
    if proxy := pip.get("proxy"):  # As in pip, it beats the general variables.
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy)
    return variables | _certificate(pip, environ)


def _mirror(pip: Mapping[str, str], uv: Mapping[str, Any], environ: Mapping[str, str]) -> str | None:
    return _mirror_in(environ) or uv.get("index-url") or pip.get("index-url")


def _mirror_in(environ: Mapping[str, str]) -> str | None:
    return environ.get("UV_DEFAULT_INDEX") or environ.get("UV_INDEX_URL")


def _connection(pip: Mapping[str, str], uv: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, str | None]:
    timeout = (pip.get("timeout") or pip.get("default-timeout") or "").partition(".")[0]
    insecure = [*pip.get("trusted-host", "").split(), *uv.get("allow-insecure-host", ())]
    keyring = "subprocess" if pip.get("keyring-provider") == "subprocess" else None
    return {
        "UV_SYSTEM_CERTS": "1" if uv.get("system-certs") or uv.get("native-tls") else None,
        "UV_INSECURE_HOST": " ".join(map(str, insecure)),
        "UV_HTTP_TIMEOUT": timeout if timeout.isdigit() else None,
        "UV_KEYRING_PROVIDER": uv.get("keyring-provider") or keyring,
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "HTTP_PROXY": None if "http_proxy" in environ else uv.get("http-proxy"),
        "HTTPS_PROXY": None if "https_proxy" in environ else uv.get("https-proxy"),
    }


def _certificate(pip: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    path = os.path.expanduser(pip.get("cert") or environ.get("REQUESTS_CA_BUNDLE") or environ.get("CURL_CA_BUNDLE", ""))
    if not os.path.exists(path) or ("SSL_CERT_FILE" in environ and not pip.get("cert")):
        return {}
    return {"SSL_CERT_DIR" if os.path.isdir(path) else "SSL_CERT_FILE": path}


def users_variables(
    prefix: Path, environ: Mapping[str, str], sources: RequirementSet, folder: Path = Path()
) -> dict[str, str]:
    """For the user's own packages. uv reads its own settings in `folder`, and pip's fill in what those leave open."""
    pip, uv = pip_settings(prefix, environ), _uv_settings(environ, folder)
    variables = uv_variables(prefix, environ, folder) | _users_own(environ)
    if "index-url" in uv and not _mirror_in(environ):
        del variables["UV_DEFAULT_INDEX"]  # Under its own name, it keeps its credentials.
    if sources.index:
        variables["UV_DEFAULT_INDEX"] = revealed(sources.index)
    has_own, further = _has_further_indexes(uv, environ), list(map(revealed, sources.extra_indexes))
    if sources.merges_indexes:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    elif not has_own:
        further += pip.get("extra-index-url", "").split()
    if further and not has_own and "index-strategy" not in uv and not sources.project_file:
        # pip would look in every index. This does too, but a private release still beats a newer public one.
        variables.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
    links = [*map(revealed, sources.links), *environ.get("UV_FIND_LINKS", "").split(",")]
    links += pip.get("find-links", "").split()
    return variables | {
        "UV_INDEX": " ".join([*environ.get("UV_INDEX", "").split(), *further]),
        "UV_FIND_LINKS": ",".join(filter(None, map(_as_link, links))),
    }


def project_variables(prefix: Path, environ: Mapping[str, str], folder: Path) -> dict[str, str]:
    """For uv's project commands, which must decide as the user's own uv would. So no index of pip's counts."""
    variables = uv_variables(prefix, environ, folder)
    variables.pop("UV_DEFAULT_INDEX", None)
    return variables | _users_own(environ) | {"UV_PROJECT_ENVIRONMENT": str(prefix)}


def pips_indexes(prefix: Path, environ: Mapping[str, str]) -> RequirementSet:
    """Those in pip's settings, where uv has no settings of its own for the same."""
    pip, uv = pip_settings(prefix, environ), _uv_settings(environ, Path(os.devnull))
    has_default = "index-url" in uv or _mirror_in(environ)
    further = () if _has_further_indexes(uv, environ) else pip.get("extra-index-url", "").split()
    return RequirementSet(index="" if has_default else pip.get("index-url", ""), extra_indexes=tuple(further))


def _users_own(environ: Mapping[str, str]) -> dict[str, str]:
    own = {name: value for name, value in environ.items() if name.startswith("UV_") and name not in _OVERRULED}
    return own | {name: os.path.abspath(own[name]) for name in ("UV_CACHE_DIR", "UV_CONFIG_FILE") if own.get(name)}


def _has_further_indexes(uv: Mapping[str, Any], environ: Mapping[str, str]) -> bool:
    if environ.get("UV_INDEX") or environ.get("UV_EXTRA_INDEX_URL") or uv.get("extra-index-url"):
        return True
    return any(not index.get("default") and not index.get("explicit") for index in uv.get("index", ()))


def _as_link(place: str) -> str:
    """Empty for a folder that does not exist, which pip passes over."""
    if "://" in place:
        return place
    return os.path.abspath(place) if os.path.exists(place) else ""


def users_options(prefix: Path, environ: Mapping[str, str]) -> list[str]:
    """The settings that `uv pip` takes from no variable."""
    settings = {
        "--no-index": pip_settings(prefix, environ).get("no-index"),
        "--only-binary=:all:": environ.get("UV_NO_BUILD"),
    }
    return [option for option, value in settings.items() if (value or "").lower() in ("1", "true", "yes", "on")]


def users_constraints(prefix: Path, stack: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    """The plain lines of their constraint files, less those about the GPU stack and any environment's guard."""
    files = [*pip_settings(prefix, environ).get("constraint", "").split(), *environ.get("UV_CONSTRAINT", "").split()]
    paths = (Path(PLATFORM.path_of_url(file) if file.startswith("file:") else file) for file in dict.fromkeys(files))
    theirs = (path for path in paths if os.path.isfile(path) and not path.match(f"{OWN_FOLDER}/*"))
    lines = (line.partition(" #")[0].strip() for path in theirs for line in read_user_text(path, 4).splitlines())
    return [line for line in lines if (name := re.match(r"\w[\w.-]*", line)) and not matches(normalise(name[0]), stack)]


def has_uv_settings(environ: Mapping[str, str], folder: Path) -> bool:
    """Whether uv, run in this folder, would find any in a file or be told an index of the older kind."""
    places = (folder.absolute(), *folder.absolute().parents)
    return bool(environ.get("UV_INDEX_URL")) or any(_uv_settings(environ, place) for place in places)


def _settings_files(environ: Mapping[str, str], project: Path) -> list[Path]:
    """The later ones win."""
    if chosen := environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        return []
    system, user = config_folders()
    files = [Path("/etc/uv/uv.toml"), *(folder / "uv/uv.toml" for folder in (*reversed(system), user))]
    return [*files, project / "pyproject.toml", project / "uv.toml"]


def _uv_settings(environ: Mapping[str, str], project: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for path in filter(os.path.isfile, _settings_files(environ, project)):
        try:
            data = read_toml(path)
        except Refusal:
            if path.name == "pyproject.toml":
                continue  # uv goes on too.
            raise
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
