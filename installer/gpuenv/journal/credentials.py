"""Store a reference to a credential in its place, and find the credential again in the files that hold it."""

import re
from collections.abc import Iterable
from typing import Any

from gpuenv.json_texts import map_texts
from gpuenv.privacy import masked

_MASK = "****"
_WORD = re.compile(r'[^\s"]+')
_HOST = re.compile(r"://(?:[^/@]*@)?([\w.:-]*)")
_REFERENCE = re.compile(r"<credential (\d+) of ([\w.:-]*)>")


class Credentials:
    """The credentials in some texts, numbered for each host in the order in which they first appear.

    A reference holds only the host and the number, so nothing can be guessed from it.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._by_host: dict[str, list[str]] = {}
        self.missing: list[str] = []
        """The hosts whose credentials `reveal` did not find."""
        for text in texts:
            for line in text.splitlines():
                self._hide_text(line)

    def hide(self, data: Any) -> Any:
        """JSON data with a reference for each credential."""
        return map_texts(data, self._hide_text)

    def reveal(self, data: Any) -> Any:
        """JSON data with the credential for each reference, or a mask where the texts lack it."""
        return map_texts(data, lambda text: _REFERENCE.sub(self._look_up, text))

    def _hide_text(self, text: str) -> str:
        if masked(text) == text:
            return text
        return _WORD.sub(lambda word: self._hide_word(word[0]), text)

    def _hide_word(self, word: str) -> str:
        if (covered := masked(word)) == word:
            return word
        host = "".join(_HOST.findall(covered)[:1])
        shown = covered.split(_MASK)
        hidden = re.fullmatch("(.*?)".join(map(re.escape, shown)), word)
        if not hidden:
            return self._refer_to(word, host)
        parts = (self._refer_to(secret, host) + rest for secret, rest in zip(hidden.groups(), shown[1:], strict=True))
        return shown[0] + "".join(parts)

    def _refer_to(self, secret: str, host: str) -> str:
        known = self._by_host.setdefault(host, [])
        if secret not in known:
            known.append(secret)
        return f"<credential {known.index(secret)} of {host}>"

    def _look_up(self, reference: re.Match[str]) -> str:
        number, host = int(reference[1]), reference[2]
        known = self._by_host.get(host, [])
        if number < len(known):
            return known[number]
        self.missing.append(host)
        return _MASK
