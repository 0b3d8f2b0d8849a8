"""Turn an installed distribution back into a wheel.

This, unlike downloading again, also serves what was built from source or came from an index that is gone.
"""

import base64
import csv
import hashlib
import io
import os
import re
import zipfile
from pathlib import Path

from gpuenv.environment.distributions import Distribution
from gpuenv.errors import GpuenvError

_INSTALLERS_OWN = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec'.*\n' '''\n|#!.*python.*\n")


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def wheel_name(dist: Distribution) -> str:
    tags = [tag.split("-") for tag in re.findall(r"(?m)^Tag: (\S+-\S+-\S+)", _text(dist.info / "WHEEL"))]
    if not tags or not dist.record:
        raise GpuenvError(
            f"{dist.name} {dist.version} was not installed from a wheel, so it cannot be packed",
            f"Reinstall it with `pip install --force-reinstall --no-deps {dist.name}`.",
        )
    compressed = "-".join(".".join(sorted({tag[part] for tag in tags})) for part in range(3))
    return f"{dist.name.replace('-', '_')}-{dist.version}-{compressed}.whl"


def repack(dist: Distribution, prefix: Path, target: Path) -> dict[str, str]:
    """Returns the distribution's links, by their path below site-packages."""
    site, data = dist.info.parent, dist.info.name.removesuffix(".dist-info") + ".data"
    sections = re.findall(r"(?ms)^\[(?:console|gui)_scripts\]$(.*?)(?=^\[|\Z)", _text(dist.info / "entry_points.txt"))
    generated = re.findall(r"(?m)^\s*([^\s=]+)\s*=", "".join(sections))
    rows, links = [], {}
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as wheel:
        for file in dict.fromkeys(dist.files()):
            script = file.parent == prefix / "bin"
            if (
                "__pycache__" in file.parts
                or (file.parent == dist.info and file.name in _INSTALLERS_OWN)
                or prefix not in file.parents
            ):
                continue
            if not file.exists() and file.suffix != ".pyc" and not script and not _is_consumed(file):
                raise GpuenvError(
                    f"{dist.name} has lost {file}, so it cannot be packed whole",
                    f"Reinstall it with `pip install --force-reinstall --no-deps {dist.name}=={dist.version}`.",
                )
            # A link to elsewhere, as into uv's cache, is packed as the file that it stands for.
            if file.is_symlink() and site in file.parents and file.resolve().is_relative_to(prefix):
                links[str(file.relative_to(site))] = os.readlink(file)
            elif file.is_file() and not (script and (file.name in generated or re.fullmatch(r"pip3\.\d+", file.name))):
                if site in file.parents:
                    name = str(file.relative_to(site))
                else:
                    name = f"{data}/scripts/{file.name}" if script else f"{data}/data/{file.relative_to(prefix)}"
                rows.append((name, *_add(wheel, name, file, script)))
        record = io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*rows, (f"{dist.info.name}/RECORD", "", "")])
        wheel.writestr(zipfile.ZipInfo(f"{dist.info.name}/RECORD"), record.getvalue())
    return links


def _is_consumed(file: Path) -> bool:
    """An SDK's archive is deleted when it is expanded."""
    return ".tar" in file.suffixes


def _add(wheel: zipfile.ZipFile, name: str, file: Path, script: bool) -> tuple[str, int]:
    """Stored, not deflated: GPU code is compressed already, and torch would take minutes."""
    member = zipfile.ZipInfo(name)
    member.external_attr, member.file_size = file.stat().st_mode << 16, file.stat().st_size
    digest, size = hashlib.sha256(), 0
    with file.open("rb") as source, wheel.open(member, "w") as stream:
        while chunk := source.read(1 << 20):
            if script and not size and (shebang := _SHEBANG.match(chunk)):
                chunk = b"#!python\n" + chunk[shebang.end() :]
            digest.update(chunk)
            size += stream.write(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("="), size
