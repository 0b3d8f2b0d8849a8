"""Keep secrets out of what gpuenv prints and stores.

An address is `admitted` once, on the way in: its login is taken out, and any other secret becomes a `${VARIABLE}`.
Only the clients see it `revealed`, and what they answer is `concealed` before it is shown or written.
"""

import os
import posixpath
import re
from urllib.parse import quote

from gpuenv.errors import Refusal

# A password may hold a slash, which a port may not be followed by: `host:8080/a@b` has no login.
_LOGIN = re.compile(r"(?:(?<=://)|(?<=http:/)|(?<=https:/))(?!git@)(?:[^/\s\"']+@|[^/\s:\"']+:(?!\d+/)[^\s\"']*@)")
_LOGIN_BY_VARIABLE = re.compile(r"(?:[^:]*:)?\$\{\w+\}@")
_SECRET_NAME = r"[\w.-]*(?:token|key|secret|pass(?:word|wd)?|sig(?:nature)?|auth|credentials?)"
_SECRET_QUERY = re.compile(rf"([?&]({_SECRET_NAME})=)(?!\$\{{)([^&#\s'\"`)]+)", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(?:token|secret|key|pass(?:word|wd)?|credentials?|auth|pat)(?![^\W_])", re.IGNORECASE)
_PATH_TOKEN = re.compile(r"(://\S+?/t/)([\w-]{8,})")
_VARIABLE = re.compile(r"\$(?:\{|%7B)(\w+)(?:\}|%7D)")
_ADDRESS = re.compile(r"[\w+.-]+://[^\s\"'`<>\\]+")
_SHORTEST_SECRET = 6
"""A shorter value, such as a build tag, would be found in places where it is no secret."""

_values: dict[str, str] = {}
"""The secrets that this process has met, by the variable that stands for each."""
_logins: dict[str, str] = {}
"""By admitted address."""


def admitted(address: str) -> str:
    """The address with no secret in it. This process can still reach it; a later one needs the variables."""
    login = _LOGIN.search(address)
    if login and _LOGIN_BY_VARIABLE.fullmatch(login[0]):
        login = None
    bare = _LOGIN.sub("", address, count=1) if login else address
    if "://" in bare and not bare.startswith("file:"):
        bare = _with_variables(bare)
    if login:
        _logins[bare] = login[0]
    return bare


def _with_variables(address: str) -> str:
    server = re.split("[/?#]", address.partition("://")[2])[0].rpartition("@")[2]
    for name, value in os.environ.items():
        if len(value) >= 8 and value in address and "://" not in value and _SECRET_VARIABLE.search(name):
            _values[name] = value
            address = _replace_whole(address, value, name)
    address = _PATH_TOKEN.sub(lambda found: found[1] + _variable_for(found[2], f"token_{server}"), address)
    return _SECRET_QUERY.sub(lambda found: found[1] + _variable_for(found[3], f"{found[2]}_{server}"), address)


def _variable_for(secret: str, label: str) -> str:
    """Named after the server, so that one server's token is never sent to another."""
    name = "GPUENV_" + re.sub(r"\W", "_", label, flags=re.ASCII).upper()
    while _values.setdefault(name, secret) != secret:
        name += "_"
    return f"${{{name}}}"


def _replace_whole(text: str, value: str, name: str) -> str:
    spellings = "|".join(map(re.escape, {value, quote(value, safe="")}))
    return re.sub(rf"(?<![^\W_])(?:{spellings})(?![^\W_])", lambda _: f"${{{name}}}", text)


def expanded(text: str) -> str:
    """With the value of each `${VARIABLE}` that is set, as pip reads a requirements file."""
    return _VARIABLE.sub(lambda found: _values.get(found[1]) or os.environ.get(found[1], found[0]), text)


def revealed(address: str) -> str:
    """An admitted address, or one below it, as its server wants it."""
    whole = _VARIABLE.sub(lambda found: _value_of(found[1], address), address)
    if login := _LOGIN.search(whole):
        if whole != address:  # The files that this index lists need the login too.
            _logins.setdefault(_LOGIN.sub("", whole), login[0])
        return whole
    same_server = [known for known in _logins if _server(expanded(known)) == _server(whole)]
    nearest = max(same_server, key=lambda known: len(posixpath.commonpath([expanded(known), whole])), default=None)
    return whole.replace("://", f"://{_logins[nearest]}", 1) if nearest else whole


def with_addresses_revealed(line: str) -> str:
    """For a line of a requirements file."""
    return " ".join(revealed(word) if "://" in word or _VARIABLE.search(word) else word for word in line.split(" "))


def needed_variables(text: str) -> set[str]:
    """Those that stand for secrets in its addresses."""
    return {name for address in _ADDRESS.findall(text) for name in _VARIABLE.findall(address)}


def _value_of(name: str, address: str) -> str:
    if not (value := _values.get(name) or os.environ.get(name)):
        raise Refusal(
            f"{without_credentials(address)} needs the variable {name}, which is not set",
            f"gpuenv stores no secret. Set {name} to that part of the address, and run the command again.",
        )
    _values[name] = value
    return value


def _server(address: str) -> list[str]:
    return _LOGIN.sub("", address).removeprefix("git+").split("/")[:3]


def concealed(text: str, besides: str = "") -> str:
    """With a variable for each secret in its addresses, and none of the logins. What `besides` holds is no secret."""

    def conceal(found: re.Match[str]) -> str:
        address = found[0]
        for login in (login for login in _logins.values() if login not in besides):
            address = address.replace(f"://{login}", "://")
        for name, value in sorted(_values.items(), key=lambda item: -len(item[1])):
            if len(value) >= _SHORTEST_SECRET and value not in besides:
                address = _replace_whole(address, value, name)
        return address

    return _ADDRESS.sub(conceal, text) if _values or _logins else text


def without_credentials(text: str) -> str:
    """Fit to be shown, also where it holds addresses that were never admitted, such as those in pip's settings."""
    return masked(concealed(text))


def masked(text: str) -> str:
    """With `****` for each secret that its form gives away. Every process gives the same result."""
    return _SECRET_QUERY.sub(r"\1****", _PATH_TOKEN.sub(r"\1****", _LOGIN.sub("****@", text)))


def without_login(url: str) -> str:
    """The address alone, for comparing it with another."""
    bare = _SECRET_QUERY.sub(lambda found: found[1][0], _LOGIN.sub("", url))
    return re.sub(r"[?&]+(?=#|$)", "", re.sub(r"([?&])&+", r"\1", bare))


def with_login_of(index: str, url: str) -> str:
    """A file's address with the login of the index that lists it, if both are on one server."""
    login = _LOGIN.search(revealed(index))
    if not login or _LOGIN.search(url) or _server(url) != _server(revealed(index)):
        return url
    return url.replace("://", f"://{login[0]}", 1)
