"""Keep people's account names out of what is meant to be shared."""

import re
import unicodedata
from collections.abc import Mapping
from urllib.parse import quote

_NAME_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER")
_PLACEHOLDER = "$USER"
# These folders are named after an account, which need not be this one: WSL's user has another name in Windows.
_WINDOWS_HOME = re.compile(r"(?i)((?:/mnt/[a-z]|\b[a-z]:)[/\\]Users[/\\])(?:[^/\\\n:;,\"]+(?=[/\\])|[^/\\\s:;,\"]+)")
_POSIX_HOME = re.compile(r"((?:(?<![\w./~-])|(?<=file://)|(?<=-[IL]))/home/)[^/\s:;,'\"`)]+")
_PATH = re.compile(r"[/\\]\S*")


def without_user(text: str, environ: Mapping[str, str]) -> str:
    """Write the home folder as `~`, and an account's name inside any other path as `$USER`."""
    home = environ.get("HOME", "").rstrip("/")
    if home:
        text = re.sub(rf"(?<![\w./-]){re.escape(home)}(?![\w.-])", "~", text)
    for homes in (_WINDOWS_HOME, _POSIX_HOME):
        text = homes.sub(rf"\1{_PLACEHOLDER}", text)
    names = [home.rpartition("/")[2], *(environ.get(variable, "") for variable in _NAME_VARIABLES)]
    names = [name for name in names if name != "root"]  # It is nobody's, and many folders have that word in them.
    for name in sorted(_spellings(names), key=len, reverse=True):
        text = _without_name(text, name)
    return text


def _spellings(names: list[str]) -> set[str]:
    """Each name as a file system or a URL may spell it."""
    forms = {unicodedata.normalize(form, name) for name in names if name for form in ("NFC", "NFD")}
    return forms | {quote(form, errors="surrogateescape") for form in forms}


def _without_name(text: str, name: str) -> str:
    """A name counts wherever no letter touches it: `lab_ann` and `ann2` hold ann's, and `planning` does not."""
    word = re.compile(rf"(?i)(?<![^\W\d_])(?<!\$){re.escape(name)}(?![^\W\d_])")
    return _PATH.sub(lambda path: word.sub(_PLACEHOLDER, path[0]), text)
