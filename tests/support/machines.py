"""Simulated machines that need no root: sysfs and friends in a folder, and a compiled stand-in driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

from gpuenv.catalog.loader import load_recipes
from gpuenv.host.detect import detect_host
from gpuenv.host.system import System
from support.forking import run_launcher

HERE = Path(__file__).parent
GLIBC_FILE = "/etc/glibc-version"
SIMULATED = (
    *("/sys", "/proc", "/dev", "/run", "/mnt/c", "/etc/nv_tegra_release", "/.dockerenv", "/.singularity.d"),
    *(
        "/etc/os-release",
        "/var/lib",
        "/opt",
        "/usr/local",
        "/usr/lib/wsl",
        "/usr/lib64",
        "/usr/bin/nvcc",
        "/usr/bin/hipcc",
        "/usr/bin/nvidia-smi",
    ),
)


class SimulatedSystem(System):
    def locate(self, path):
        return self.root + path if path.startswith(SIMULATED) else path

    def find(self, folder, pattern):
        """A pattern may lead from a real folder into a simulated one."""
        simulated = System(self.environ, self.root).find(folder, pattern) if self.root else []
        return sorted({*super().find(folder, pattern), *(path for path in simulated if path.startswith(SIMULATED))})

    def can_open(self, path):
        """Goes by the mode alone, so that root too can be refused."""
        return self.exists(path) and os.stat(self.locate(path)).st_mode & 0o600 == 0o600


class Machine:
    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.environ = dict(os.environ)
        self.cards = 0
        self.kfd_nodes = 0
        self.nvidia = []
        self.environ["GPUENV_DRIVER_TIMEOUT"] = "10"
        self.write("/proc/sys/kernel/osrelease", "6.18.9-generic\n")
        self._library("libnvidia-ml.so.1", "")  # Empty libraries hide a real driver from the probe.
        self._library("libcuda.so.1", "")

    def write(self, path, text=""):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755 if text.startswith("#!") else 0o644)
        return file

    def program(self, name, script):
        self.write(f"/bin/{name}", f"#!/bin/sh\n{script}\n")
        self.environ["PATH"] = f"{self.root}/bin:{os.environ['PATH']}"

    def _library(self, name, text):
        self.environ["LD_LIBRARY_PATH"] = str(self.root / "lib")
        return self.write(f"/lib/{name}", text)

    def pci(self, vendor, device, driver, pci_class=0x030000):
        self.cards += 1
        address = f"0000:{self.cards:02x}:00.0"
        folder = f"/sys/bus/pci/devices/{address}"
        for name, value in {"vendor": vendor, "device": device, "class": pci_class}.items():
            self.write(f"{folder}/{name}", f"{value:#06x}\n")
        if driver:
            target = self.write(f"/sys/bus/pci/drivers/{driver}/bind").parent
            (self.root / folder.lstrip("/") / "driver").symlink_to(target)
        return address

    def add_nvidia(self, name, device, sm, driver="nvidia"):
        self.pci(0x10DE, device, driver)
        if driver == "nvidia":
            self.nvidia.append((name, sm, device, self.cards))
        return self

    def nvidia_driver(self, version, *defines, nvml=True):
        """`defines` choose a fault of nvidia_driver.c."""
        self.write("/sys/module/nvidia/version", f"{version}\n")
        rows = ",".join(f'{{"{name}",{sm},{device},{bus}}}' for name, sm, device, bus in self.nvidia)
        flags = [f"-DGPUS={rows}", f'-DVERSION="{version}"', *(f"-D{define}" for define in defines)]
        self.compile("nvidia_driver.c", "libnvidia-ml.so.1" if nvml else "libcuda.so.1", *flags)
        return self

    def compile(self, source, library, *flags):
        command = ["g++" if source.endswith(".cpp") else "gcc", "-shared", "-fPIC", HERE / source, *flags]
        subprocess.run([*command, "-o", self._library(library, "")], check=True)

    def add_amd(self, device, target_version, driver="amdgpu", pci_class=0x030000):
        self.pci(0x1002, device, driver, pci_class)
        if target_version:
            if not self.kfd_nodes:
                self.kfd_node(cpu_cores_count=16, simd_count=0)
            minor = 127 + self.cards
            properties = {
                "vendor_id": 0x1002,
                "device_id": device,
                "location_id": self.cards << 8,
                "drm_render_minor": minor,
            }
            self.kfd_node(simd_count=96, gfx_target_version=target_version, **properties)
            self.write("/dev/kfd")
            self.write(f"/dev/dri/renderD{minor}")
        return self

    def kfd_node(self, **properties):
        text = "".join(f"{key} {value}\n" for key, value in properties.items())
        self.write(f"/sys/class/kfd/kfd/topology/nodes/{self.kfd_nodes}/properties", text)
        self.kfd_nodes += 1

    def wsl(self, *adapters):
        """Each adapter is (name, vendor id, device id, Windows driver version)."""
        self.write("/proc/version", "Linux version 6.6.87.2-microsoft-standard-WSL2\n")
        self.write("/dev/dxg")
        self.write("/usr/lib/wsl/lib/libdxcore.so")
        rows = [
            {"Name": n, "PNPDeviceID": f"PCI\\VEN_{v:04X}&DEV_{d:04X}&REV_C8", "DriverVersion": w}
            for n, v, d, w in adapters
        ]
        answer = self.write(
            "/adapters.json", json.dumps(rows[0] if len(rows) == 1 else rows, indent=4).replace("\n", "\r\n")
        )
        self.write("/mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe", f"#!/bin/sh\ncat '{answer}'\n")
        return self

    def detect(self, prefix=None):
        return detect_host(SimulatedSystem(self.environ, str(self.root)), load_recipes, prefix)

    def command(self, *arguments):
        return [sys.executable, HERE.with_name("launcher.py"), self.root, *map(str, arguments)]

    def gpuenv(self, *arguments, status=0, cwd=None, **variables):
        result = run_launcher(self.command(*arguments), cwd or self.root, self.environ | variables)
        result.output = result.stdout + result.stderr
        assert "Traceback" not in result.output and status in (None, result.returncode), result.output
        return result

    def json(self, *arguments, **options):
        data = json.loads(self.gpuenv(*arguments, "--json", **options).stdout)
        assert data["schema"] == 1
        return data

    def stages(self, *arguments, **options):
        return {
            stage["name"]: (stage["status"], stage["detail"]) for stage in self.json(*arguments, **options)["stages"]
        }


def statuses(stages):
    return " ".join(status for status, _ in stages.values())


def files_of(folder):
    """Everything below a folder, exactly enough to tell whether it was touched."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            status = path.lstat()
            small = path.is_file() and status.st_size < 1 << 16
            content = os.readlink(path) if path.is_symlink() else path.read_bytes() if small else None
            stamp = None if path.is_dir() else (status.st_size, status.st_mtime_ns)
            found[str(path.relative_to(folder))] = (status.st_mode, content, stamp)
    return found
