"""What several commands share: flags, output, and opening an environment."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from gpuenv.cli.choosing import chosen
from gpuenv.cli.terminal import show
from gpuenv.errors import Refusal
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.platform import PLATFORM
from gpuenv.privacy import concealed, without_credentials
from gpuenv.records import SCHEMA


def add_env(parser: argparse.ArgumentParser, or_python: bool = PLATFORM.LAYOUT.embeds_python) -> None:
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--env", metavar="DIR", help="the environment (default: the active one, else ./.venv)")
    place.add_argument("-n", "--name", metavar="NAME", help="a conda environment, by its name")
    if or_python:
        place.add_argument(
            "--python", dest="interpreter", metavar="PATH", help="a system's or an application's own Python"
        )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def folder_url(flag: str, text: str | None) -> str | None:
    """The value of a flag that takes a URL or a folder, as a URL."""
    if text is None:
        return None
    url = text.strip()
    if os.path.isdir(url):
        return Path(url).resolve().as_uri()
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "file" or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return url
    raise Refusal(
        f"{flag} {without_credentials(url)!r} is neither a URL nor a folder",
        "Give an http, https or file URL, or a folder.",
    )


def print_json(content: Mapping[str, object]) -> None:
    print(concealed(json.dumps({"schema": SCHEMA, **content}, indent=2)))


def warn(*texts: str) -> None:
    for text in texts:
        show(f"warning: {without_credentials(text)}", sys.stderr)


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the plan; use no network and change nothing")


def add_no_launch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-launch", action="store_true", help="skip the checks that need a GPU")


def path_to_read(options: argparse.Namespace) -> Path:
    """The environment's path, for a command that never writes to it."""
    path = chosen(options)
    if os.path.isdir(path / OWN_FOLDER / "pending"):
        from gpuenv.journal.history import refuse_if_half_applied

        refuse_if_half_applied(path)
    return path


def path_to_change(options: argparse.Namespace) -> Path:
    """The environment's path, after reversing any change to it that was cut short. A dry run only reads."""
    if vars(options).get("dry_run") or vars(options).get("resolve"):
        return path_to_read(options)
    from gpuenv.journal.history import recover

    path = chosen(options)
    if command := recover(path):
        warn(f"an interrupted `gpuenv {command}` was found and reversed")
    return path


def add_index(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--index-url", metavar="URL", help="replace the vendors' package indexes")
    source.add_argument("--pypi-only", action="store_true", help="take wheels from PyPI and from no vendor's index")


def on_a_terminal() -> bool:
    return bool(sys.stdin and PLATFORM.is_terminal(sys.stdin))


def confirmed(question: str) -> bool:
    """No is the answer where nobody can be asked."""
    if not on_a_terminal():
        warn("there is no terminal to ask on; pass --yes to go ahead")
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
