"""A launcher whose commands see the same Linux everywhere: x86-64, with only the simulated machine's programs."""

import os
import platform
import sys

import gpuenv.host.system
import gpuenv.toolchain.loader
from gpuenv.cli.main import main
from support.machines import GLIBC_FILE, SIMULATED, SimulatedSystem


class SealedSystem(SimulatedSystem):
    def __init__(self, environ=os.environ, root=None):
        super().__init__(environ, root or sys.argv[1])

    def locate(self, path):
        return self.root + path if path.startswith((*SIMULATED, "/usr", "/bin", "/sbin", "/lib", "/etc")) else path

    def platform(self):
        return "Linux", "x86_64"

    def glibc(self):
        return self.read(GLIBC_FILE)


def launch(python):
    """`python` is the version that gpuenv takes its own Python for."""
    if python:
        platform.python_version = lambda: python
    return main(sys.argv[2:])


gpuenv.host.system.System = SealedSystem
gpuenv.toolchain.loader.loaders_cache = bytes  # This machine's libraries do not count.
