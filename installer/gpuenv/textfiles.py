"""Text and TOML files as people and their editors save them."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from gpuenv.errors import Refusal


def decode_text(data: bytes) -> str:
    """Decode UTF-8 or UTF-16, with or without a byte order mark, or else cp1252, and normalise line ends."""
    import charset_normalizer  # It is slow to import, and most commands read no such file.

    # Latin-1 takes any bytes, such as those of a garbled log.
    encodings = [json.detect_encoding(data).removesuffix("-sig").replace("-", "_"), "cp1252", "latin_1"]
    fitting = charset_normalizer.from_bytes(
        data, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    # The first that fits counts: the library's own ranking is a guess, and often wrong for a short text.
    text = str(min(fitting, key=lambda match: min(map(encodings.index, match.could_be_from_charset))))
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def read_user_text(path: Path, limit_mb: int) -> str:
    """The text of a file that the user named, or a refusal that says why not."""
    limit = limit_mb << 20
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}", "Check the path and its permissions.") from None
    if len(data) > limit:
        raise Refusal(f"{path} is over the limit of {limit_mb} MB", "Check that it is the right file.")
    return decode_text(data)


def read_toml(path: Path, limit_mb: int = 1) -> dict[str, Any]:
    return parse_toml(read_user_text(path, limit_mb), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """`path` is only for the error."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refusal(f"{path} is not valid TOML: {error}", "Correct the file or move it away.") from None
