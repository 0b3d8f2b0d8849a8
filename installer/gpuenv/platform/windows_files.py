"""Files on Windows: who holds them, how long their paths may be, and renaming beside a virus scanner."""

import contextlib
import ctypes
import functools
import os
import shutil
import stat
import sys
import time
import winreg
from collections.abc import Callable, Iterable, Iterator
from ctypes import wintypes
from pathlib import Path

from gpuenv.platform.protocol import FileUser

assert sys.platform == "win32"

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
_KERNEL.CreateFileW.restype = _KERNEL.OpenProcess.restype = wintypes.HANDLE
_UNLIMITED = "\\\\?\\"
_MAX_PATH = 259
_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32
_DELETE, _SHARE_ALL, _OPEN_EXISTING, _FOLDERS_TOO = 0x10000, 0x7, 3, 0x2000000
_QUERY_AND_READ = 0x410
_MOST = 8192
_LOADABLE = (".dll", ".pyd", ".exe")
_PAUSES_S = (0.05, 0.2, 0.5, 1, 2, 4)
"""A virus scanner or the search index holds a new file for a moment."""


class _RestartProcess(ctypes.Structure):
    """RM_PROCESS_INFO."""

    _fields_ = (
        ("pid", wintypes.DWORD),
        ("started", wintypes.FILETIME),
        ("name", ctypes.c_wchar * 256),
        ("service", ctypes.c_wchar * 64),
        ("unused", wintypes.DWORD * 4),
    )


def long_path(path: str | Path) -> str:
    whole = os.path.abspath(path)
    if whole.startswith(_UNLIMITED):
        return whole
    return f"{_UNLIMITED}UNC{whole[1:]}" if whole.startswith("\\\\") else _UNLIMITED + whole


def path_limit() -> int | None:
    settings = r"SYSTEM\CurrentControlSet\Control\FileSystem"
    with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, settings) as key:
        if winreg.QueryValueEx(key, "LongPathsEnabled")[0] == 1:
            return None
    return _MAX_PATH


def rename(source: Path, target: Path) -> None:
    for pause in _PAUSES_S:
        try:
            return os.replace(long_path(source), long_path(target))
        except OSError as error:
            if error.winerror not in (_ACCESS_DENIED, _SHARING_VIOLATION):
                raise
            time.sleep(pause)
    return os.replace(long_path(source), long_path(target))


def remove_tree(folder: Path) -> None:
    """Windows deletes no file that is marked read-only. What can go goes, even if a loaded DLL cannot."""
    shutil.rmtree(long_path(folder), ignore_errors=True)
    for parent, _, names in os.walk(long_path(folder)):
        for name in names:
            with contextlib.suppress(OSError):
                os.chmod(os.path.join(parent, name), stat.S_IWRITE)
                os.unlink(os.path.join(parent, name))
    if os.path.lexists(long_path(folder)):
        shutil.rmtree(long_path(folder))


def listed_sizes() -> Callable[[str], int | None]:
    """Asking for one file's size opens it, past every filter driver."""

    @functools.cache
    def listing(folder: str) -> dict[str, int]:
        try:
            return {entry.name: entry.stat().st_size for entry in os.scandir(folder)}
        except (OSError, ValueError):
            return {}

    def size_of(path: str) -> int | None:
        folder, _, name = path.rpartition("/")
        return listing(folder).get(name)

    return size_of


def users_of(paths: Iterable[str]) -> list[FileUser]:
    """A loaded DLL could be renamed, but its program would go on to import the rest of another release."""
    listed = list(paths)
    users = list(_loaders_of([path for path in listed if path.lower().endswith(_LOADABLE)]))
    held = [] if users else list(filter(_is_held, listed))
    for pause in _PAUSES_S[:-2] if held else ():
        time.sleep(pause)
        held = list(filter(_is_held, held))
    return users or [FileUser(path, name) for path in held[:5] for name in _openers_of(path) or [""]]


def _is_held(path: str) -> bool:
    """A rename needs the same access."""
    handle = _KERNEL.CreateFileW(long_path(path), _DELETE, _SHARE_ALL, None, _OPEN_EXISTING, _FOLDERS_TOO, None)
    if handle == wintypes.HANDLE(-1).value:
        return ctypes.get_last_error() == _SHARING_VIOLATION
    _KERNEL.CloseHandle(wintypes.HANDLE(handle))
    return False


def _loaders_of(paths: list[str]) -> Iterator[FileUser]:
    """By path, so that another environment's hard link to the same file does not count."""
    if not paths:
        return
    wanted = {os.path.normcase(os.path.abspath(path)): path for path in paths}
    names = {os.path.basename(path) for path in wanted}
    for pid in set(_process_ids()) - {os.getpid()}:
        modules = _modules_of(pid)
        alike = (module for module in modules if os.path.basename(module).lower() in names)
        for path in filter(None, (wanted.get(os.path.normcase(os.path.realpath(module))) for module in alike)):
            yield FileUser(path, f"{os.path.basename(modules[0])} (process {pid})")


def _process_ids() -> list[int]:
    ids, size = (wintypes.DWORD * _MOST)(), wintypes.DWORD()
    _KERNEL.K32EnumProcesses(ids, ctypes.sizeof(ids), ctypes.byref(size))
    return ids[: size.value // ctypes.sizeof(wintypes.DWORD)]


def _modules_of(pid: int) -> list[str]:
    """The program comes first. Another user's process tells nothing."""
    process = wintypes.HANDLE(_KERNEL.OpenProcess(_QUERY_AND_READ, False, pid))
    if not process:
        return []
    handles, size, name = (wintypes.HMODULE * _MOST)(), wintypes.DWORD(), ctypes.create_unicode_buffer(1024)
    _KERNEL.K32EnumProcessModules(process, handles, ctypes.sizeof(handles), ctypes.byref(size))
    modules = [
        name.value.removeprefix(_UNLIMITED)
        for handle in handles[: size.value // ctypes.sizeof(wintypes.HMODULE)]
        if _KERNEL.K32GetModuleFileNameExW(process, wintypes.HMODULE(handle), name, len(name))
    ]
    _KERNEL.CloseHandle(process)
    return modules


def _openers_of(path: str) -> list[str]:
    """By the Restart Manager, which installers use for this. It knows nothing of folders."""
    manager, session = ctypes.WinDLL("rstrtmgr"), wintypes.DWORD()
    if manager.RmStartSession(ctypes.byref(session), 0, ctypes.create_unicode_buffer(64)):
        return []
    found, count, needed, reasons = (_RestartProcess * 64)(), wintypes.UINT(64), wintypes.UINT(), wintypes.DWORD()
    failed = manager.RmRegisterResources(session, 1, (wintypes.LPCWSTR * 1)(os.path.abspath(path)), 0, None, 0, None)
    failed = failed or manager.RmGetList(session, *map(ctypes.byref, (needed, count, found, reasons)))
    manager.RmEndSession(session)
    return [] if failed else [f"{entry.name} (process {entry.pid})" for entry in found[: count.value] if entry.pid]
