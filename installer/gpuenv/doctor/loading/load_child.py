"""Child process, in the environment's Python: load one package as a user's program would.

Its argument is a job's folder, which holds `job.json`. It leaves `output` and `report.json` there. The child that loads
the framework stays, and forks for each job that appears in its queue, so that the framework is imported only once.
"""

from __future__ import annotations

import _imp
import contextlib
import faulthandler
import functools
import gc
import importlib
import json
import marshal
import os
import signal
import sys
import time
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any, NoReturn

STEP = "<gpuenv>"
_WRITING = os.O_WRONLY | os.O_RDWR
_CHANGES = {"os.mkdir": 0, "os.remove": 0, "os.rmdir": 0, "os.rename": 1, "os.symlink": 1, "os.link": 1}
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_WATCHED = frozenset(("open", "socket.connect", *_CHANGES, *_LOOKUPS))
_LOCAL = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_IS_WINDOWS = sys.platform == "win32"
_WORTH_REPEATING_S = 0.5
_MOST_DLLS = 4096


class Guard:
    """Refuses the network, and writes into the environment, as an offline and read-only machine would."""

    def __init__(self, folders: list[str], host_name: str) -> None:
        self._folders = tuple(os.path.normcase(os.path.join(folder, "")) for folder in folders)
        self._host_name = host_name.lower()
        self.refused = ""

    def check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITING:
            self._write(arguments[0])
        elif event in _CHANGES:
            self._write(arguments[_CHANGES[event]])
        elif event in _LOOKUPS:
            self._reach(arguments[0])
        elif event == "socket.connect" and isinstance(arguments[1], tuple):
            self._reach(arguments[1][0])

    def _write(self, path: Any) -> None:
        if not isinstance(path, int) and os.path.normcase(os.fsdecode(path)).startswith(self._folders):
            self.refused = "to write into the environment"
            raise PermissionError(13, "gpuenv's test writes nothing here", path)

    def _reach(self, host: Any) -> None:
        if host not in _LOCAL and str(host).lower() != self._host_name:
            self.refused = "a network"
            raise OSError(101, "Network is unreachable")


class Compiler:
    """Compiles what the environment has no bytecode for, unless another child or the machine's cache has done so.

    Each has a .pyc file whose name starts with the SHA-256 of its source. New ones go into `folder`.
    """

    def __init__(self, folder: str, cached: list[str]) -> None:
        self._folder, self._cached = folder, cached

    @functools.cached_property
    def _entries(self) -> dict[str, str]:
        entries: dict[str, str] = {}
        for folder in self._cached:
            with contextlib.suppress(OSError):
                entries.update((name.partition(".")[0], f"{folder}/{name}") for name in os.listdir(folder))
        return entries

    def take_over(self) -> None:
        """Not where the user's settings change what compiling gives."""
        if sys.flags.optimize or any("error" in option for option in sys.warnoptions):
            return
        loader: Any = SourceFileLoader
        plainly, builtin = loader.source_to_code, builtin_sha256()

        def source_to_code(own: Any, source: Any, path: Any, *more: Any, **options: Any) -> Any:
            if options or not isinstance(source, bytes) or not isinstance(path, str):
                return plainly(own, source, path, *more, **options)
            sha256 = getattr(sys.modules.get("hashlib"), "sha256", builtin)  # The faster one, once it is there.
            digest = sha256(source).hexdigest()
            return self._find(digest, path) or self._keep(digest, path, plainly(own, source, path, *more))

        loader.source_to_code = source_to_code

    def _find(self, digest: str, path: str) -> CodeType | None:
        for entry in (self._entries.get(digest, ""), f"{self._folder}/{digest}"):
            with contextlib.suppress(OSError, EOFError, ValueError, TypeError), open(entry, "rb") as file:
                if file.read(16).startswith(MAGIC_NUMBER):
                    code: CodeType = marshal.loads(file.read())
                    # As Python does with a .pyc that was moved.
                    _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
                    return code
        return None

    def _keep(self, digest: str, path: str, code: CodeType) -> CodeType:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            stamp = (number.to_bytes(4, "little") for number in (0, int(status.st_mtime) % 2**32, status.st_size))
            publish(self._folder, digest, b"".join((MAGIC_NUMBER, *stamp, marshal.dumps(code))))
        return code


def builtin_sha256() -> Any:
    """hashlib would load OpenSSL before the package does, which can change the copy that the package gets."""
    for name in ("_sha2", "_sha256"):
        with contextlib.suppress(ImportError):
            return importlib.import_module(name).sha256
    return importlib.import_module("hashlib").sha256


def mapped_libraries() -> set[str]:
    """The shared libraries in this process."""
    if _IS_WINDOWS:
        return loaded_dlls()
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        return {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line and ".so" in line}
    return set()


def loaded_dlls() -> set[str]:
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        kernel, size = ctypes.CDLL("kernel32"), ctypes.c_uint32()
        modules, name = (ctypes.c_void_p * _MOST_DLLS)(), ctypes.create_unicode_buffer(1 << 15)
        kernel.K32EnumProcessModules(ctypes.c_void_p(-1), modules, ctypes.sizeof(modules), ctypes.byref(size))
        handles = map(ctypes.c_void_p, filter(None, modules))
        return {name.value for handle in handles if kernel.GetModuleFileNameW(handle, name, len(name))}
    return set()


def module_files() -> set[str]:
    """Read past `__getattribute__`, which would wake a lazy module."""
    files = set()
    for module in list(sys.modules.values()):
        with contextlib.suppress(AttributeError):
            files.add(object.__getattribute__(module, "__dict__").get("__file__"))
    return {file for file in files if isinstance(file, str)}


def settings() -> object:
    """What a package may set in order to change how the framework loads."""
    return dict(os.environ), list(sys.path), getattr(sys, "getdlopenflags", int)()


class Job:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(os.path.join(folder, "job.json")) as stream:
            self.facts: dict[str, Any] = json.load(stream)
        self._sought: set[str] = set()
        self._settings = settings()
        self._step = 0

    def find_spec(self, name: str, *_: object) -> None:
        """Sees every import, and finds none. A job that reaches the framework untouched goes on in a fork."""
        self._sought.add(name)
        if name != self.facts["stops_at"] or settings() != self._settings:
            return
        if time.process_time() < _WORTH_REPEATING_S and not is_only_a_query():
            self.report("stopped", libraries=sorted(mapped_libraries()))
            os._exit(0)

    def report(self, state: str, **more: object) -> None:
        for stream in (sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        publish(self.folder, "report.json", json.dumps({"state": state, "step": self._step, **more}).encode())

    def run(self, guard: Guard) -> bool:
        """Report how far it got. Returns whether all of it loaded."""
        output = os.open(os.path.join(self.folder, "output"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        faulthandler.enable(all_threads=False)
        sys.argv, guard.refused = ["-c"], ""
        sys.meta_path.insert(0, self)
        try:
            self._load()
        except BaseException:
            self.report("failed", traceback=traceback.format_exc(), refused=guard.refused)
            return False
        finally:
            with contextlib.suppress(ValueError):
                sys.meta_path.remove(self)
        libraries = mapped_libraries()
        self.report("passed", libraries=sorted(libraries), files=sorted(libraries | module_files()))
        return True

    def _load(self) -> None:
        for code, is_lenient in self.facts["steps"]:
            self.report("running")
            run_step(code, is_lenient)
            self._step += 1
        self.report("running")
        if self._sought.isdisjoint(self.facts["extensions"]) and sys.modules.keys().isdisjoint(
            self.facts["extensions"]
        ):
            load_one_of(self.facts["extensions"])


def is_only_a_query() -> bool:
    """Whether `importlib.util.find_spec` asks, which imports nothing."""
    return sys._getframe(3).f_code.co_name == "find_spec"


def run_step(code: str, is_lenient: bool) -> None:
    """A lenient step may use names that this release of the package does not have."""
    try:
        exec(compile(code, STEP, "exec"), {"__name__": "gpuenv_step"})
    except SystemExit as stop:
        if stop.code:
            raise
    except (ImportError, AttributeError, TypeError) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if not is_lenient or last.filename != STEP or is_the_loaders(error):
            raise


def is_the_loaders(error: BaseException) -> bool:
    """Whether the dynamic loader refused a file."""
    signs = ("cannot open shared object file", "undefined symbol", "' not found", "failed to import", "size changed")
    return any(sign in str(error) for sign in (*signs, "DLL load failed", "or one of its dependencies"))


def load_one_of(extensions: list[str]) -> None:
    """A package's compiled part is broken only if none of its modules loads. Any single one may be optional."""
    errors = []
    for name in extensions:
        try:
            importlib.import_module(name)
            return
        except Exception as error:
            errors.append(error)
    if errors and all(map(is_the_loaders, errors)):
        raise errors[0]


def publish(folder: str, name: str, data: bytes) -> None:
    """A reader never sees half of it."""
    with open(os.path.join(folder, f"partial-{os.getpid()}-{name}"), "wb") as stream:
        stream.write(data)
    os.replace(stream.name, os.path.join(folder, name))


def run_forked(folder: str, guard: Guard) -> NoReturn:
    try:
        for job in map(Job, [folder, *Job(folder).facts["then"]]):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(job.facts["seconds"])
            job.run(guard)
    finally:
        os._exit(0)


def serve(queue: str, guard: Guard) -> None:
    """Fork for each job in the queue, and note how it ended, for as long as gpuenv runs."""
    seen: set[str] = set()
    parent, running = os.getppid(), {}
    while os.getppid() == parent:
        for name in set(os.listdir(queue)) - seen:
            seen.add(name)
            folder = os.readlink(os.path.join(queue, name))
            running[os.fork() or run_forked(folder, guard)] = folder
        for process in list(running):
            ended, status = os.waitpid(process, os.WNOHANG)
            if ended:
                is_late = os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGALRM
                code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                publish(running.pop(process), "status", b"" if is_late else b"%d" % code)
        time.sleep(0.01)


def main(folder: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    job = Job(folder)
    guard = Guard(job.facts["read_only"], job.facts["host_name"])
    Compiler(job.facts["compiled"], job.facts["cached"]).take_over()
    # A plain function, since Python raises some events millions of times.
    sys.addaudithook(lambda event, arguments: guard.check(event, arguments) if event in _WATCHED else None)
    gc.disable()  # An import frees next to nothing, and spends a fifth of its time on looking.
    if job.run(guard) and job.facts["queue"]:
        serve(job.facts["queue"], guard)
    os._exit(0)  # What a package does at exit is no part of loading it.


if __name__ == "__main__":
    main(sys.argv[1])
