"""What would stop a change midway on Windows, found before it begins."""

from collections.abc import Iterable
from pathlib import Path

from gpuenv.errors import GpuenvError, Refusal
from gpuenv.platform import PLATFORM
from gpuenv.wording import some_of

_ROOM = 115
"""For a package's metadata in the folder where a change is prepared."""
_LONG_PATHS = (
    "Choose a shorter folder, or have an administrator run "
    r"`reg add HKLM\SYSTEM\CurrentControlSet\Control\FileSystem /v LongPathsEnabled /t REG_DWORD /d 1 /f`."
)


def refuse_if_in_use(prefix: Path, paths: Iterable[str]) -> None:
    """`paths` are relative to the environment. They are not even listed where a file in use can be replaced."""
    users = PLATFORM.users_of(f"{prefix}/{path}" for path in paths)
    if not users:
        return
    programs = list(dict.fromkeys(user.program for user in users if user.program))
    unknown = f"the programs that use {prefix}, such as Python, an editor, or a terminal or Explorer window in there"
    raise GpuenvError(
        f"{Path(users[0].path)} is in use, and this change must move it",
        f"Nothing was changed. Close {some_of(programs) if programs else unknown}, then run the command again.",
    )


def refuse_if_too_long(prefix: Path, paths: Iterable[str]) -> None:
    """gpuenv could write such a file, but Python could not import it, nor pip remove it."""
    if not (limit := PLATFORM.path_limit()):
        return
    longest = str(prefix / max(paths, key=len, default=""))
    if len(longest) > limit:
        raise Refusal(
            f"the path {longest} would have {len(longest)} characters, and Windows allows {limit}",
            f"Nothing was changed. The environment's path must be {len(longest) - limit} shorter. {_LONG_PATHS}",
        )


def refuse_if_too_deep(prefix: Path) -> None:
    """Before anything is downloaded."""
    if (limit := PLATFORM.path_limit()) and len(str(prefix)) + _ROOM > limit:
        raise Refusal(
            f"the path {prefix} is too long: it leaves packages {limit - len(str(prefix))} of the {limit} characters "
            "that Windows allows",
            f"Nothing was changed. {_LONG_PATHS}",
        )
