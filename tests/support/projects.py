"""Indexes whose packages share names and tell where they came from, and the tools that install projects from them."""

import contextlib
import sys

import tomlkit
from uv import find_uv_bin

from support.tools import from_pypi, run, site_of, versions
from support.wheels import Index, Server, build_wheel, torch_files

NAMES = ("acme", "bolt", "core", "dial")
RELEASES = {
    "public": ("1.0.0", "1.5.0", "2.0.0", "2.5.0", "3.0.0"),
    "private": ("1.0.0rc1", "1.0.0", "1.2.0", "2.0.0", "2.1.0+cu121"),
    "other": ("1.0.0", "2.2.0", "4.0.0"),
    "flat": ("1.1.0", "2.0.0"),
}
PACKAGED = {"requires": ["uv_build"], "build-backend": "uv_build"}
"""uv builds with this one by itself."""


def _needs(name, version):
    if name == "acme":
        return ["core>=2" if version >= "2" else "core", "dial; extra == 'fast'"]
    return ["core<3"] if name == "bolt" else []


def toy(folder, name, version, origin, requires=()):
    files = {f"{name}/__init__.py": "", f"{name}/origin.txt": origin}
    return build_wheel(folder, name, version, files, requires)


class Indexes(contextlib.ExitStack):
    """`public` stands for PyPI and `vendor` for PyTorch's index. `flat` is a page of links."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        for origin in (*RELEASES, "vendor"):
            setattr(self, origin, self.enter_context((Server if origin == "flat" else Index)(folder / origin)))
        for origin, releases in RELEASES.items():
            for name, version in ((name, version) for name in NAMES for version in releases):
                toy(folder / origin / ("" if origin == "flat" else name), name, version, origin, _needs(name, version))
        for name in ("app", "lib", "tool", "near", "solo"):  # Strangers, under the names of the projects.
            toy(self.public.folder / name, name, "9.0", "public")
        toy(self.other.folder / "rare", "rare", "1.0", "other")
        for name in ("pip", "ninja", "setuptools"):
            self.public.add(name, "1.0")
        for index in (self.public, self.private):
            index.add("model", "1", requires=["torch", "core"])
        for release in ("2.14.1", "2.16.0"):
            self.public.add_pypis_torch(f"{release}+cu130")
            self.private.add("torch", f"{release}+cu126", torch_files(f"{release}+cu126"))
            self.vendor.add_torch(f"{release}+cpu")

    def serve(self, machine):
        """Make `public` the machine's default index, as a user's own uv.toml does, and let uv read its settings."""
        machine.write("/config/uv/uv.toml", f'[[index]]\nurl = "{self.public.url}"\ndefault = true\n')
        for name in ("UV_NO_CONFIG", "UV_DEFAULT_INDEX", "PIP_INDEX_URL"):
            machine.environ.pop(name, None)
        machine.environ |= {
            "XDG_CONFIG_HOME": str(machine.root / "config"),
            "UV_CACHE_DIR": str(self.folder / "uv-cache"),
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_PYTHON": sys.executable,
        }


def uv_project(dependencies, settings=None):
    project = {"name": "app", "version": "0.1", "requires-python": ">=3.10", "dependencies": dependencies}
    return {"project": project} | ({"tool": {"uv": settings}} if settings else {})


def write_files(folder, files):
    """A dict is written as TOML."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = tomlkit.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return folder


def project_files(folder):
    """The content of each file that a project's tool reads."""
    found = (path for pattern in ("*.toml", "*.lock") for path in folder.rglob(pattern) if ".venv" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def origins(env):
    """By name, each package's version and the index that it came from. A project's own folder tells none."""
    site, found = site_of(env), {}
    for name, version in versions(env).items():
        told = site / name / "origin.txt"
        found[name] = f"{version} {told.read_text()}" if told.exists() else version
    return {name: value for name, value in found.items() if name not in ("pip", "ninja", "setuptools")}


def run_uv(machine, folder, *arguments, ok=True):
    result = run(find_uv_bin(), *arguments, cwd=folder, env=machine.environ)
    assert not ok or result.returncode == 0, result.output
    return result


def run_poetry(machine, folder, *arguments, ok=True):
    """In the project's .venv. The project must have a primary source, or Poetry would ask PyPI."""
    if not (folder / ".venv").exists():
        run_uv(machine, folder, "venv", "--no-project")
    variables = {
        "PYTHONPATH": str(from_pypi("poetry")),
        "POETRY_CACHE_DIR": str(machine.root / "poetry-cache"),
        "POETRY_KEYRING_ENABLED": "0",
        "VIRTUAL_ENV": str(folder / ".venv"),
    }
    result = run(sys.executable, "-m", "poetry", "-n", *arguments, cwd=folder, env=machine.environ | variables)
    assert not ok or result.returncode == 0, result.output
    return result
