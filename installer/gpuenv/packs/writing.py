"""Write a pack. It appears under its name only once it is whole."""

import dataclasses
import json
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuenv.backends import GPU_BACKENDS
from gpuenv.catalog.recipes import VENDOR_WHEELS, Recipes
from gpuenv.clients.conda_settings import conda_settings
from gpuenv.clients.downloads import Downloader
from gpuenv.digests import sha256_of
from gpuenv.environment.bundles import bundle_folder, read_bundles
from gpuenv.environment.conda_records import read_conda_packages
from gpuenv.environment.distributions import Distribution, matches, source_folder
from gpuenv.environment.facts import Environment
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.packs import InstalledBundle
from gpuenv.model.prefix import Prefix
from gpuenv.packs.manifest import MANIFEST, PYLOCK, Manifest, variables_advice, write_checksums
from gpuenv.packs.repacking import repack, wheel_name
from gpuenv.platform import PLATFORM
from gpuenv.progress import Progress
from gpuenv.records import encode
from gpuenv.versions import major_minor, numbers

_CONDA_LIMIT_MB = 8192
_REPODATA_KEYS = (
    "name",
    "version",
    "build",
    "build_number",
    "subdir",
    "depends",
    "constrains",
    "noarch",
    "timestamp",
    "python_site_packages_path",
)
_LEGACY_FLOORS = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


def write_pack(
    environment: Environment, out: Path, glibc: str, recipes: Recipes, environ: Mapping[str, str], progress: Progress
) -> list[str]:
    """Returns warnings."""
    if os.path.lexists(out) and not (out.is_dir() and not os.listdir(out)):
        raise Refusal(f"{out} exists already", "Name a new or empty folder.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        folder = Path(scratch, "pack")
        (folder / "wheels").mkdir(parents=True)
        warnings = _fill(environment, folder, glibc, recipes, environ, progress)
        os.rename(folder, out)
    return warnings


def _fill(
    environment: Environment, folder: Path, glibc: str, recipes: Recipes, environ: Mapping[str, str], progress: Progress
) -> list[str]:
    prefix, state = environment.prefix, environment.state
    assert state and prefix.python
    wheels = {dist: folder / "wheels" / wheel_name(dist) for dist in _packed_as_wheels(environment)}
    progress.step(f"Packing {len(wheels)} wheels")
    links: dict[str, str] = {}
    for dist, path in wheels.items():
        links |= repack(dist, prefix.path, path)
    digests = {path: sha256_of(path) for path in wheels.values()}
    (folder / PYLOCK).write_text(_pylock(wheels, digests, prefix.python))

    downloader = Downloader(prefix.path, conda_settings(prefix.path, environ).variables, progress)
    conda, conda_floors = _conda_channel(_conda_prefixes(prefix), folder / "conda", downloader, progress)
    floors = [*conda_floors, *(_glibc_floor(dist, path, glibc, recipes) for dist, path in wheels.items())]
    # What was stale in this user's shell means nothing elsewhere.
    activation = state.activation.with_own_guard().storable()._replace(stale={}, drops={}, prepends={})
    manifest = Manifest(
        state=dataclasses.replace(state, activation=activation),
        python=major_minor(prefix.python),
        machine=PLATFORM.identity()[1],
        glibc=max(["2.17", *floors], key=numbers),
        requirements=tuple(f"{dist.name}=={dist.version}" for dist in wheels),
        conda=conda,
        links=links,
        bundles=_pack_bundles(prefix, folder / "bundles"),
        variables=tuple(sorted(state.activation.conda_values)),
    )
    (folder / MANIFEST).write_text(encode(manifest))
    progress.step("Writing checksums")
    write_checksums(folder, digests)
    return list(_left_out(environment, manifest))


def _editable_source(dist: Distribution) -> Path | None:
    source = source_folder(dist)
    return source[0] if source and source[1] else None


def _packed_as_wheels(environment: Environment) -> Iterator[Distribution]:
    """All but the editable installs and what conda's packages bring."""
    prefix = environment.prefix
    condas = {file.rpartition("/")[0] for package in environment.conda_packages.values() for file in package.files}
    for dist in environment.distributions.values():
        from_conda = str(dist.info.relative_to(prefix.path)) in condas or (
            dist.info.is_file() and prefix.kind == "conda"
        )
        if not from_conda and not _editable_source(dist):
            yield dist


def _conda_prefixes(prefix: Prefix) -> dict[str, Path]:
    """The private ones by their names, and the environment itself by none."""
    private = {path.name: path for path in sorted(prefix.own.glob("conda-*"))}
    return private | {"": prefix.path} if prefix.kind == "conda" else private


def _pack_bundles(prefix: Prefix, folder: Path) -> dict[str, InstalledBundle]:
    bundles = read_bundles(prefix)
    for name in bundles:
        folder.mkdir(exist_ok=True)
        with tarfile.open(folder / f"{name}.tar", "w") as tar:
            tar.add(bundle_folder(prefix, name) / "files", ".")
    return bundles


def _left_out(environment: Environment, manifest: Manifest) -> Iterator[str]:
    for dist in environment.distributions.values():
        if source := _editable_source(dist):
            yield f"{dist.name} is an editable install of {source}, and is left out"
    toolchain = manifest.state.toolchain
    if toolchain and toolchain.kind == "system":
        yield f"the toolkit at {toolchain.base} is not packed; the other machine needs it at that path"
    if manifest.variables:
        yield variables_advice(manifest.variables)


def _glibc_floor(dist: Distribution, wheel: Path, own: str, recipes: Recipes) -> str:
    platforms = wheel.stem.rpartition("-")[2].split(".")
    floors = [f"{found[1]}.{found[2]}" for tag in platforms if (found := re.match(r"manylinux_(\d+)_(\d+)", tag))]
    floors += [floor for tag in platforms if (floor := _LEGACY_FLOORS.get(tag.partition("_")[0]))]
    if floors or platforms == ["any"]:
        return min(floors, key=numbers, default="0")
    # A bare linux tag promises nothing. Only the vendors' wheels are known not to have been built here.
    builds = [
        build for backend in GPU_BACKENDS for build in FRAMEWORK.builds(backend.name, PLATFORM.identity()[1], recipes)
    ]
    vendors = {build.tag: build.glibc for build in builds if build.runtime.style}
    if vendors and (matches(dist.name, recipes.names(VENDOR_WHEELS)) or dist.version.partition("+")[2] in vendors):
        return min(vendors.values(), key=numbers)
    return own


def _pylock(wheels: Mapping[Distribution, Path], digests: Mapping[Path, str], python: str) -> str:
    lines = ['lock-version = "1.0"', 'created-by = "gpuenv"', f'requires-python = "=={major_minor(python)}.*"']
    for dist, path in wheels.items():
        file = (
            f"name = {json.dumps(path.name)}, path = {json.dumps(f'wheels/{path.name}')}, size = {path.stat().st_size}"
        )
        lines += ["", "[[packages]]", f"name = {json.dumps(dist.name)}", f"version = {json.dumps(dist.version)}"]
        lines.append(f'wheels = [{{ {file}, hashes = {{ sha256 = "{digests[path]}" }} }}]')
    return "\n".join([*lines, *([] if wheels else ["packages = []"])]) + "\n"


def _conda_channel(
    prefixes: Mapping[str, Path], channel: Path, downloader: Downloader, progress: Progress
) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """Download what the prefixes hold into a channel. Returns each prefix's specs, and their glibc floors."""
    specs, floors = {}, []
    repodata: dict[str, dict[str, dict[str, object]]] = {}
    for name, path in prefixes.items():
        records = [package.data for package in read_conda_packages(path).values()]
        specs[name] = tuple(f"{record['name']} =={record['version']} {record['build']}" for record in records)
        progress.step(f"Packing {len(records)} conda packages")
        for record in records:
            file = channel / record["subdir"] / Path(record["fn"]).name
            file.parent.mkdir(parents=True, exist_ok=True)
            if not record.get("url") or not record.get("sha256"):
                raise GpuenvError(
                    f"conda's record of {record['name']} has no address or checksum",
                    "Reinstall that package with conda.",
                )
            cached = Path(record.get("package_tarball_full_path") or os.devnull)
            if cached.is_file() and not file.exists():
                shutil.copyfile(cached, file)
            downloader.checked(record["url"], file, record["sha256"], _CONDA_LIMIT_MB)
            entry = {key: record[key] for key in _REPODATA_KEYS if record.get(key) is not None}
            tables = repodata.setdefault(record["subdir"], {"packages": {}, "packages.conda": {}})
            tables["packages.conda" if file.suffix == ".conda" else "packages"][file.name] = entry | {
                "sha256": record["sha256"],
                "size": file.stat().st_size,
            }
            floors += re.findall(r"__glibc >=([\d.]+)", " ".join(record.get("depends", ())))
    for subdir in {"noarch", *repodata} if repodata else ():
        (channel / subdir).mkdir(exist_ok=True)
        (channel / subdir / "repodata.json").write_text(
            json.dumps({"info": {"subdir": subdir}, **repodata.get(subdir, {"packages": {}})})
        )
    return specs, floors
