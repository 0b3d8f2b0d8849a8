"""Child processes on Windows: a job object stands for a process group, and threads read the pipes."""

import ctypes
import errno
import functools
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from ctypes import wintypes
from pathlib import Path
from typing import IO

from gpuenv.platform.protocol import POLL_S

assert sys.platform == "win32"

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
_KERNEL.CreateJobObjectW.restype = _KERNEL.GetCurrentProcess.restype = wintypes.HANDLE
_CREATE_SUSPENDED = 0x4
_EXTENDED_LIMITS = 9
_KILL_ON_JOB_CLOSE = 0x2000
_NO_ERROR_DIALOGS = 0x8003
_FIRST_CRASH = 0xC0000000
_CRASHES = {
    0xC0000005: "access violation",
    0xC000001D: "illegal instruction",
    0xC00000FD: "stack overflow",
    0xC0000135: "a DLL was not found",
    0xC0000139: "a DLL lacks a function",
    0xC0000142: "a DLL failed to start",
    0xC0000374: "heap corruption",
    0xC0000409: "aborted",
}
_Chunks = queue.SimpleQueue[tuple[IO[bytes], bytes]]


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION of a 64-bit process."""

    _fields_ = (("times", ctypes.c_int64 * 2), ("flags", wintypes.DWORD), ("unused", ctypes.c_byte * 124))


def _new_job() -> wintypes.HANDLE:
    """Its processes end when its handle closes, which it does when gpuenv ends, however that happens."""
    job, limits = wintypes.HANDLE(_KERNEL.CreateJobObjectW(None, None)), _JobLimits(flags=_KILL_ON_JOB_CLOSE)
    if not job or not _KERNEL.SetInformationJobObject(
        job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
    ):
        raise ctypes.WinError(ctypes.get_last_error())
    return job


class _Group:
    def __init__(self, child: "subprocess.Popen[bytes]", job: wintypes.HANDLE) -> None:
        self.job, self.chunks = job, _Chunks()
        self.open_pipes = set(filter(None, (child.stdout, child.stderr)))
        weakref.finalize(self, _KERNEL.CloseHandle, job)
        for pipe in self.open_pipes:
            threading.Thread(target=_pump, args=(pipe, self.chunks), daemon=True).start()


_GROUPS: "weakref.WeakKeyDictionary[subprocess.Popen[bytes], _Group]" = weakref.WeakKeyDictionary()


def _pump(pipe: IO[bytes], chunks: _Chunks) -> None:
    """Windows can wait for sockets, but not for pipes. An empty chunk marks the end."""
    with pipe:
        while chunk := os.read(pipe.fileno(), 1 << 16):
            chunks.put((pipe, chunk))
    chunks.put((pipe, b""))


@functools.cache
def _tie_children() -> None:
    """Covers the moment in which a new child has no job of its own yet."""
    _KERNEL.AssignProcessToJobObject(_new_job(), wintypes.HANDLE(_KERNEL.GetCurrentProcess()))


def start_group(
    command: Sequence[str | Path], environ: Mapping[str, str] | None, cwd: Path | None, tied: bool
) -> "subprocess.Popen[bytes]":
    if tied:
        _tie_children()
    # Children inherit this. Without it, a missing DLL or a crash would open a dialog and wait for a click.
    _KERNEL.SetErrorMode(_KERNEL.GetErrorMode() | _NO_ERROR_DIALOGS)
    job = _new_job()
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environ,
        cwd=cwd,
        # It waits until it is in the job, so that whatever it starts is in there too.
        creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED,
    )
    handle = wintypes.HANDLE(int(vars(child)["_handle"]))
    _GROUPS[child] = _Group(child, job)
    _KERNEL.AssignProcessToJobObject(job, handle)
    ctypes.windll.ntdll.NtResumeProcess(handle)
    return child


def end_group(child: "subprocess.Popen[bytes]") -> None:
    _KERNEL.TerminateJobObject(_GROUPS[child].job, 1)


def read_output(child: "subprocess.Popen[bytes]", deadline: float) -> Iterator[tuple[IO[bytes], bytes]]:
    group = _GROUPS[child]
    while group.open_pipes and (left := deadline - time.monotonic()) > 0:
        had_ended = child.poll() is not None
        try:
            pipe, chunk = group.chunks.get(timeout=min(left, 5 * POLL_S))
        except queue.Empty:
            if had_ended:
                return  # Only a grandchild still holds the pipes.
            continue
        if chunk:
            yield pipe, chunk
        else:
            group.open_pipes.discard(pipe)


def close_output(child: "subprocess.Popen[bytes]") -> None:
    """Each pipe is closed by its reader. Closing it here would wait for that thread."""


def decode_output(data: bytes) -> str:
    """uv writes UTF-8 to a pipe, and Python and most other programs the ANSI code page."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("mbcs", errors="replace")
    return text.replace("\r\n", "\n").removesuffix("\r")


def status_of(child: "subprocess.Popen[bytes]") -> int | None:
    status = child.poll()
    return ctypes.c_int32(status).value if status and status >= _FIRST_CRASH else status


def describe_crash(status: int) -> str:
    code = ctypes.c_uint32(status).value
    return f"{_CRASHES.get(code, 'exception')}, 0x{code:08X}"


def hand_over_to(command: Sequence[str], environ: Mapping[str, str]) -> int:
    """Windows has no exec, so gpuenv waits. Ctrl-C reaches every program of the console, and is the command's."""
    # By itself, Windows would look beside gpuenv's own Python first, and then on gpuenv's PATH.
    program = _find_program(command[0], environ)
    if not program:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    return ctypes.c_int32(subprocess.call([program, *command[1:]], env=environ)).value


def _find_program(name: str, environ: Mapping[str, str]) -> str | None:
    """Like PowerShell, and unlike cmd and `shutil.which`, this does not prefer the current folder."""
    folders = [""] if os.path.dirname(name) else filter(None, environ.get("PATH", "").split(";"))
    endings = environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
    names = [name] if name.lower().endswith(tuple(filter(None, endings))) else [name + ending for ending in endings]
    paths = (os.path.abspath(os.path.join(folder.strip('"'), name)) for folder in folders for name in names)
    return next(filter(os.path.isfile, paths), None)


def join_command(words: Sequence[str]) -> str:
    """Double quotes are the only ones that both cmd and PowerShell know."""
    return " ".join(word if re.fullmatch(r"[\w+=:./\\~-]+", word) else _quoted(word) for word in words)


def _quoted(word: str) -> str:
    quoted = subprocess.list2cmdline([f" {word}"])
    return f'"{quoted[2:]}'
