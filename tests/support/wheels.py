"""Wheels built on the spot, and a package index on loopback."""

import functools
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path

BACKEND = "import shutil\ndef build_wheel(out, *_, **__):\n shutil.copy({0!r}, out)\n return {0!r}\n"
PURE = "py3-none-any"


def build_wheel(folder, name, version, files=None, requires=(), scripts="", tag=PURE, python="", description=""):
    """`files` maps a path in the wheel to text, bytes, or a Path to copy. `python` is its Requires-Python."""
    stem = f"{name.replace('-', '_')}-{version}"
    extras = sorted({line.rpartition("extra == ")[2].strip("'\"") for line in requires if "extra == " in line})
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += f"Requires-Python: {python}\n" if python else ""
    metadata += "".join([*(f"Provides-Extra: {e}\n" for e in extras), *(f"Requires-Dist: {r}\n" for r in requires)])
    metadata += f"\n{description}\n" if description else ""
    files = {
        **({f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}\n"} if files is None else files),
        f"{stem}.dist-info/METADATA": metadata,
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {str(tag == PURE).lower()}\nTag: {tag}\n",
        **({f"{stem}.dist-info/entry_points.txt": f"[console_scripts]\n{scripts}\n"} if scripts else {}),
    }
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{stem}.dist-info/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in files.items():
            if isinstance(content, Path):
                wheel.write(content, member)
            else:
                wheel.writestr(member, content)
    return path


def torch_files(version, archs="sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"):
    """Enough of torch to be read from its files and imported."""
    tag = version.partition("+")[2]
    cuda = f"{tag[2:4]}.{tag[4:]}" if tag.startswith("cu") else None
    hip = "7.17.26434" if tag.startswith("rocm") else None
    return {
        "torch/__init__.py": "from torch.version import __version__\n",
        "torch/version.py": f"__version__ = {version!r}\ncuda: 'str | None' = {cuda!r}\nhip: 'str | None' = {hip!r}\n",
        "torch/lib/libtorch_python.so": f"\0other\0{archs if cuda else ''}\0",
    }


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.requests.append(self.path)


class Server:
    def __init__(self, folder, handler=Quiet):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=folder))
        self.requests = self.server.requests = []
        self.url = f"http://127.0.0.1:{self.server.server_port}/"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


class Index(Server):
    def add(self, name, version, files=None, requires=(), scripts="", **options):
        return build_wheel(self.folder / name, name, version, files, requires, scripts, **options)

    def add_sdist(self, name, version, backend="", **options):
        """A source package whose own build backend hands over a wheel. `backend` runs before that."""
        wheel = build_wheel(self.folder / ".drafts", name, version, **options)
        members = {
            wheel.name: wheel.read_bytes(),
            "PKG-INFO": zipfile.ZipFile(wheel).read(f"{wheel.name.rsplit('-', 3)[0]}.dist-info/METADATA"),
            "pyproject.toml": b'[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
            "backend.py": (backend + BACKEND.format(wheel.name)).encode(),
        }
        (self.folder / name).mkdir(exist_ok=True)
        with tarfile.open(self.folder / name / f"{name}-{version}.tar.gz", "w:gz") as archive:
            for member, data in members.items():
                info = tarfile.TarInfo(f"{name}-{version}/{member}")
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))

    def add_pypis_torch(self, label, requires=()):
        """PyPI's builds keep their tag out of the metadata."""
        self.add("torch", label.partition("+")[0], torch_files(label), requires)

    def add_torch(self, version, vision="0.29.2", audio="2.11.1", requires=(), **options):
        tag = version.partition("+")[2]
        self.add("torch", version, torch_files(version, **options), requires)
        self.add("torchvision", f"{vision}+{tag}", requires=["torch"])
        self.add("torchaudio", f"{audio}+{tag}", requires=["torch"])
