"""Parts of the requirement lines that a project's files are read into."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

OWN_GROUP = "gpuenv"
"""The name of the dependency group and of the indexes that gpuenv writes into a project."""
BOUND_TO = "--bound-to"
"""Follows a requirement that may come from one index alone, which requirements files have no way to say."""


def bound(line: str, index: str | None) -> str:
    """The same line, for that index alone if there is one."""
    return f"{line} {BOUND_TO}={index}" if index else line


def located(name: str, place: Mapping[str, Any], folder: Path) -> str:
    """For a table that names a repository, a URL, or a path that counts from `folder`."""
    url = place.get("url") or ""
    if "git" in place:
        revision = place.get("rev") or place.get("tag") or place.get("branch")
        url = f"git+{place['git']}{f'@{revision}' if revision else ''}"
    if url:
        return f"{name} @ {url}" + (f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else "")
    editable = place.get("editable") or place.get("develop")
    return f"{'-e ' if editable else ''}{name} @ {(folder / place['path']).resolve().as_uri()}"


def with_login(url: str, stem: str) -> str:
    """With the login in the variables STEM_USERNAME and STEM_PASSWORD, which uv and Poetry read by an index's name."""
    stem = re.sub(r"\W", "_", stem).upper()
    login = [quote(os.environ.get(f"{stem}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
    return url.replace("://", f"://{':'.join(login)}@", 1) if any(login) and "@" not in url else url
