"""Parts of URLs."""

from urllib.parse import unquote, urlsplit


def file_name(url: str) -> str:
    """The last part of its path."""
    return unquote(urlsplit(url).path.rpartition("/")[2])
