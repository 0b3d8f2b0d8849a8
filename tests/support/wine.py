"""Windows Python, pip, uv and cmd under Wine, with a stand-in NVIDIA driver.

Wine 10 and mingw are unpacked from Debian 13 into .test-cache, and laid over /usr in a namespace of the test's own.
That takes a Debian host that allows user namespaces, and no root.
"""

import contextlib
import filecmp
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from support.tools import CHECKOUT, cached, check, from_pypi, program, run

RELEASE = "trixie"
PACKAGES = ("wine64", "gcc-mingw-w64-x86-64-win32", "dash", "libc-bin")  # The last has the locale for file names.
WINE, SERVER = "/usr/lib/wine/wine64", "/usr/lib/wine/wineserver64"
APT_SETTINGS = """
Dir "{0}";
Dir::State::status "/dev/null";
Dir::Etc::Trusted "/usr/share/keyrings/debian-archive-keyring.gpg";
APT::Install-Recommends "false";
APT::Sandbox::User "{1}";
#clear APT::Update::Post-Invoke;
"""
RTX_5090 = '{"NVIDIA GeForce RTX 5090", 120, 0x2b85, 1}'


def on_z(path):
    """A path of this machine, as Windows programs write it."""
    return "Z:" + str(path).replace("/", "\\")


def _debian_mirror():
    sources = check("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    return next(source for source in sources if source.endswith("/debian/"))


def _fetch_debian(folder):
    apt = folder / "apt"
    for name in ("var/lib/apt/lists", "var/cache/apt/archives", "etc/apt/preferences.d"):
        (apt / name / "partial").mkdir(parents=True)
    shutil.copytree("/etc/apt/apt.conf.d", apt / "etc/apt/apt.conf.d", ignore=shutil.ignore_patterns("docker*"))
    (apt / "etc/apt/sources.list").write_text(f"deb {_debian_mirror()} {RELEASE} main\n")
    (apt / "settings").write_text(APT_SETTINGS.format(apt, check("id", "-un").strip()))
    variables = os.environ | {"APT_CONFIG": str(apt / "settings")}
    check("apt-get", "update", env=variables)
    check("apt-get", "install", "-dy", *PACKAGES, env=variables)
    for package in apt.rglob("*.deb"):
        check("dpkg-deb", "--extract", package, folder)
    shutil.rmtree(apt)
    # Wine loads a library from its own folder only if it bears this mark, which Debian's install script adds.
    marked = shutil.copy(folder / "usr/x86_64-w64-mingw32/lib/zlib1.dll", next(folder.glob("usr/lib/*/wine/*-windows")))
    with open(marked, "r+b") as library:
        library.seek(0x40)
        library.write(b"Wine builtin DLL" + bytes(16))


def from_conda_forge_for_windows(spec):
    def make(folder):
        options = (
            "--root-prefix",
            folder / "mamba",
            "--platform",
            "win-64",
            "--override-channels",
            "-c",
            "conda-forge",
        )
        check(program("micromamba"), "create", "-qy", *options, "-p", folder / "app", spec)
        for name in ("mamba", "app/conda-meta", "app/lib"):  # Without the second, it is nobody's conda environment.
            shutil.rmtree(folder / name, ignore_errors=True)

    return cached(f"conda-forge win-64 {spec}", make) / "app"


class Windows:
    """One machine, which runs until the block ends. Programs work in `folder`."""

    def __init__(self, folder):
        self.folder, self.python = folder, from_conda_forge_for_windows("python=3.12") / "python.exe"
        self.uv = next(from_pypi("uv", "--python-platform=windows").rglob("uv.exe"))
        self._debian, self._prefix = (
            cached(f"Debian {RELEASE} Wine", _fetch_debian),
            cached("Wine's prefix", Path.mkdir),
        )
        self.environ = {
            **{
                name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "TMPDIR", "UV_CACHE"))
            },
            **{
                name: on_z(os.environ[name])
                for name in os.environ
                if os.path.isabs(os.environ[name]) and "CERT" in name
            },
            "WINEPREFIX": str(self._prefix),
            "XDG_RUNTIME_DIR": str(folder),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
            "WINEPATH": ";".join(map(on_z, (self.python.parent, self.python.parent / "Library/bin", self.uv.parent))),
            "PIP_CONFIG_FILE": "nul",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_PYTHON_DOWNLOADS": "never",
        }
        self.environ.pop("REQUESTS_CA_BUNDLE", None)
        self._ending = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as ending:
            ending.enter_context(FileLock(f"{self._prefix}.running"))
            script = 'mount --bind "$0" /usr && echo ready && read -r line'
            self._namespace = ending.enter_context(
                subprocess.Popen(
                    ["unshare", "--map-root-user", "--mount", "sh", "-c", script, self._debian / "usr"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                )
            )
            assert self._namespace.stdout.readline(), "this machine allows no user namespace"
            ending.callback(self._unheard, SERVER, "--wait")
            ending.callback(self._unheard, SERVER, "--kill")
            self._unheard(SERVER, "--persistent")
            self._unheard(WINE, "wineboot")
            self._share_libraries()
            self.remove_driver()
            self.tool = cached(
                f"gpuenv for Windows {CHECKOUT} {(CHECKOUT / 'pyproject.toml').read_text()}", self._install
            )
            self._ending = ending.pop_all()
        return self

    def __exit__(self, *_):
        self._ending.close()

    def _share_libraries(self):
        """A new prefix holds a copy of each of Wine's libraries, 700 MB in all."""
        for original in self._debian.glob("usr/lib/*/wine/*-windows/*.dll"):
            copy = self.system32 / original.name
            if copy.exists() and not copy.samefile(original) and filecmp.cmp(copy, original, shallow=False):
                copy.unlink()
                copy.hardlink_to(original)

    def _install(self, folder):
        self.check(self.uv, "venv", "--python", self.python, folder)
        self.check(self.uv, "pip", "install", "--python", folder, "--editable", CHECKOUT)

    def _inside(self, *command):
        entering = ("--target", self._namespace.pid, "--user", "--mount", "--preserve-credentials")
        return list(map(str, ("nsenter", *entering, f"--wd={self.folder}", *command)))

    def _unheard(self, *command):
        """What it leaves running would hold a pipe open."""
        subprocess.run(
            self._inside(*command), env=self.environ, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        )

    def _under_wine(self, command):
        return self._inside(WINE, *(on_z(word) if isinstance(word, Path) else word for word in command))

    def run(self, *command, **variables):
        """A `Path` among the words is given as Windows writes it."""
        return run(
            *self._under_wine(command), env=self.environ | variables, encoding="cp1252", errors="replace", timeout=600
        )

    def check(self, *command, **variables):
        result = self.run(*command, **variables)
        assert result.returncode == 0, result.output
        return result.stdout

    def gpuenv(self, *arguments, status=0, **variables):
        result = self.run(self.tool / "Scripts/gpuenv.exe", *arguments, **variables)
        assert result.returncode == status, result.output
        return result

    def batch(self, *lines, **variables):
        """What cmd prints for these lines of a batch file."""
        (self.folder / "script.bat").write_text("\r\n".join(["@echo off", *lines, ""]), encoding="ascii")
        return self.run("cmd", "/c", "script.bat", **variables).output

    def on_console(self, *command, **variables):
        """The status, and the text that a console showed."""
        line = f"stty cols 500 rows 50; {shlex.join(self._under_wine(command))}"
        recorder = ["script", "--quiet", "--return", "--command", line, os.devnull]
        with subprocess.Popen(
            recorder, env=self.environ | variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            shown = re.sub(r"\x1b\[\d*C", " ", process.stdout.read().decode())
            return process.wait(), re.sub(r"\x1b\[[\d;?]*\w|\x1b\].*?\x07|\r", "", shown)

    def powershell(self, script, *arguments, **variables):
        """Run a file in PowerShell 7 for Windows, which under Wine needs a console and Wine's own mscoree."""
        shell = next(from_conda_forge_for_windows("powershell").rglob("pwsh.exe"))
        variables |= {
            "WINEDLLOVERRIDES": "winedbg.exe=",
            "POWERSHELL_TELEMETRY_OPTOUT": "1",
            "POWERSHELL_UPDATECHECK": "Off",
        }
        return self.on_console(
            shell, "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", script, *arguments, **variables
        )

    @contextlib.contextmanager
    def running(self, python, code):
        """A Python that has run this code, and lives until the block ends."""
        command = self._under_wine([python, "-c", f"{code}\nprint('ready', flush=True); input()"])
        with subprocess.Popen(command, env=self.environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline().strip() == b"ready"
            yield
            process.communicate(b"\n")

    def build_dll(self, target, source, *options):
        """`source` is C, as text or as a file."""
        if isinstance(source, str):
            (file := target.with_suffix(".c")).write_text(source)
            source = file
        check(*self._inside("/usr/bin/x86_64-w64-mingw32-gcc-win32", "-shared", source, "-o", target, *options))
        return target

    @property
    def system32(self):
        return self._prefix / "drive_c/windows/system32"

    def add_nvidia(self, gpus=RTX_5090, driver="617.14"):
        source = Path(__file__).with_name("nvidia_driver.c")
        self.build_dll(self.system32 / "nvml.dll", source, f"-DGPUS={gpus}", f'-DVERSION="{driver}"')
        shutil.copy(self.system32 / "nvml.dll", self.system32 / "nvcuda.dll")

    def remove_driver(self):
        for name in ("nvml.dll", "nvcuda.dll"):
            (self.system32 / name).unlink(missing_ok=True)

    def venv(self, folder):
        """As Python's own venv module makes it, with pip. Returns its Python."""
        self.check(self.python, "-m", "venv", "--without-pip", folder)
        self._add_pip(folder / "Scripts/python.exe")
        return folder / "Scripts/python.exe"

    def embedded(self, folder):
        """An imitation of python.org's embeddable package as applications ship it, with pip. Returns its Python."""
        home = self.python.parent
        (folder / "Lib/site-packages").mkdir(parents=True)
        for file in (
            *home.glob("python*.[de]??"),
            *home.glob("vcruntime*"),
            *home.glob("z*.dll"),
            *home.glob("DLLs/*"),
            *home.glob("Library/bin/*.dll"),
        ):
            shutil.copy(file, folder)
        left_out = shutil.ignore_patterns("site-packages", "venv", "ensurepip", "test", "idlelib", "tkinter")
        shutil.copytree(home / "Lib", folder / "library", ignore=left_out)
        (folder / "python312._pth").write_text("library\r\n.\r\nimport site\r\n")
        self._add_pip(folder / "python.exe")
        return folder / "python.exe"

    def _add_pip(self, python):
        self.check(
            self.uv, "pip", "install", "--python", python, next(self.python.parent.glob("Lib/ensurepip/*/pip-*"))
        )
