"""DLLs that hold only the tables which doctor reads, and Windows environments laid out on any system."""

import struct
import zipfile

from gpuenv.doctor.examination import inspect
from gpuenv.environment.distributions import read_distributions
from gpuenv.environment.facts import Environment
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.model.goal import Goal
from gpuenv.model.prefix import Interpreter, Prefix
from support.plans import RECIPES
from support.wheels import build_wheel

START = 0x1000
"""Of the one section, both in the file and in memory."""


def dll(imports=None, exports=(), version=None, linker=(14, 29)):
    """`imports` maps a DLL's name to the functions that are taken from it."""
    body = bytearray()

    def place(data):
        body.extend(data + bytes(-len(data) % 8))
        return START + len(body) - len(data) - (-len(data) % 8)

    def text(word):
        return place(word.encode() + b"\0")

    descriptors = b""
    for name, functions in (imports or {}).items():
        thunks = [place(b"\0\0" + function.encode() + b"\0") for function in functions]
        table = place(struct.pack(f"<{len(thunks) + 1}Q", *thunks, 0))
        descriptors += struct.pack("<5I", table, 0, 0, text(name), table)
    imported = place(descriptors + bytes(20))
    names = place(struct.pack(f"<{len(exports) + 1}I", *map(text, exports), 0))
    exported = place(struct.pack("<24xI4xI4x", len(exports), names))
    if version:
        place(struct.pack("<2I4H", 0xFEEF04BD, 0, version[1], version[0], 0, 0))
    body.extend(bytes(-len(body) % START))
    optional = struct.pack("<H2B20xQ2I16x2I44xI", 0x20B, *linker, 1 << 32, START, START, START + len(body), START, 16)
    optional += struct.pack("<4I112x", exported, 40, imported, len(descriptors) + 20)
    headers = struct.pack("<2s58xI4s2H12x2H", b"MZ", 64, b"PE\0\0", 0x8664, 1, len(optional), 0x2022) + optional
    headers += struct.pack("<8s4I12xI", b".rsrc", len(body), START, len(body), START, 0x40000040)
    return headers.ljust(START, b"\0") + body


class LaidOut:
    """A Python's folder with its packages, beside a System32."""

    def __init__(self, root):
        self.home, self.system32 = root / "python", root / "System32"
        self.site = self.home / "Lib/site-packages"
        self.site.mkdir(parents=True)
        self.system32.mkdir()
        (self.system32 / "KERNEL32.dll").write_bytes(dll())

    def add(self, name, version, files, requires=()):
        with zipfile.ZipFile(build_wheel(self.home, name, version, files, requires, tag="py3-none-win_amd64")) as wheel:
            wheel.extractall(self.site)

    def inspect(self, host, **variables):
        folders = [self.system32]

        class Windows(System):
            def library_folders(self):
                return folders

        prefix = Prefix(self.home, "system", "3.12.3", self.site, self.home / "python.exe")
        environment = Environment(prefix, distributions=read_distributions(self.site))
        installed = FRAMEWORK.read(self.site, environment.distributions)
        facts = (host, environment, RECIPES.on(host.platform), variables, Interpreter("3.12.3"), installed)
        return inspect(Situation(Goal(), *facts), Windows(variables))
