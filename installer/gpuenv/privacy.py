"""Keep credentials and account names out of what gpuenv prints and stores."""

import re
from collections.abc import Mapping

_CREDENTIALS = re.compile(r"(?:(?<=://)|(?<=http:/)|(?<=https:/))[^/\s]+@")


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("****@", text)


def without_login(url: str) -> str:
    """The address alone, fit to be stored and used again."""
    return _CREDENTIALS.sub("", url)


def without_user(text: str, environ: Mapping[str, str]) -> str:
    """Write the home folder as `~`, and the account's name inside any other path as `$USER`."""
    home = environ.get("HOME", "").rstrip("/")
    if home:
        text = re.sub(rf"(?<![\w./-]){re.escape(home)}(?![\w.-])", "~", text)
    names = {environ.get("USER"), environ.get("LOGNAME"), home.rpartition("/")[2]}
    for name in filter(None, names):
        text = re.sub(rf"(?<=/){re.escape(name)}(?![^\W_])", "$USER", text)
    return text
