"""Keep credentials out of what gpuenv prints and stores."""

import re

# A password may hold a slash, which a port may not be followed by: `host:8080/a@b` has no login.
_LOGIN = re.compile(r"(?:(?<=://)|(?<=http:/)|(?<=https:/))(?!git@)(?:[^/\s]+@|[^/\s:]+:(?!\d+/)\S*@)")
_SECRET_NAME = r"[\w.-]*(?:token|key|secret|pass(?:word|wd)?|sig(?:nature)?|auth|credentials?)"
_SECRET_QUERY = re.compile(rf"([?&]{_SECRET_NAME}=)[^&#\s'\"`)]+", re.IGNORECASE)


def without_credentials(text: str) -> str:
    """Fit to be shown."""
    return _SECRET_QUERY.sub(r"\1****", _LOGIN.sub("****@", re.sub(r"(://\S+?/t/)[\w-]{8,}", r"\1****", text)))


def without_login(url: str) -> str:
    """The address alone, fit to be stored and used again."""
    bare = _SECRET_QUERY.sub(lambda found: found[1][0], _LOGIN.sub("", url))
    return re.sub(r"[?&]+(?=#|$)", "", re.sub(r"([?&])&+", r"\1", bare))


def with_login_of(index: str, url: str) -> str:
    """A file's address with the login of the index that lists it, if both are on one server."""
    login = _LOGIN.search(index)
    server = without_login(index).split("/")[:3]
    return url.replace("://", f"://{login[0]}", 1) if login and url.split("/")[:3] == server else url
