"""A pack's description of itself, and the checksums that cover every file in it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv.digests import sha256_of
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.model.packs import InstalledBundle
from gpuenv.model.state import State
from gpuenv.records import SCHEMA, decode

MANIFEST, CHECKSUMS, PYLOCK = "plan.json", "SHA256SUMS", "pylock.toml"
_AGAIN = "Nothing was changed. Copy the pack again, or make a new one with `gpuenv pack`."


@dataclass(frozen=True)
class Manifest:
    state: State
    python: str
    machine: str
    glibc: str
    """The oldest that everything in the pack accepts."""
    requirements: tuple[str, ...]
    conda: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Exact specs by prefix: a private one's name, or "" for the environment itself."""
    links: dict[str, str] = field(default_factory=dict)
    """Links in site-packages, which wheels cannot hold."""
    bundles: dict[str, InstalledBundle] = field(default_factory=dict)
    variables: tuple[str, ...] = ()
    """The names of conda's variables. Their values may be secrets, and do not travel."""


def _files(folder: Path) -> list[str]:
    return sorted(
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and path != folder / CHECKSUMS
    )


def variables_advice(names: Sequence[str]) -> str:
    """What to tell whoever makes or installs a pack that lacks the values of these variables."""
    settings = " ".join(f"{name}=VALUE" for name in names)
    return (
        f"a pack holds no values of conda's variables; where it is installed, set {', '.join(names)} with "
        f"`conda env config vars set {settings}`"
    )


def write_checksums(folder: Path, known: Mapping[Path, str]) -> None:
    """In sha256sum's format, so that `sha256sum -c` checks a pack too. Files in `known` are not read again."""
    lines = (f"{known.get(folder / name) or sha256_of(folder / name)}  {name}\n" for name in _files(folder))
    (folder / CHECKSUMS).write_text("".join(lines))


def read_pack(folder: Path) -> Manifest:
    """Checks every file first."""
    if not (folder / CHECKSUMS).is_file() or not (folder / MANIFEST).is_file():
        raise Refusal(
            f"{folder} is not a pack: it lacks {MANIFEST} or {CHECKSUMS}", "Name the folder that `gpuenv pack` wrote."
        )
    lines = (folder / CHECKSUMS).read_bytes().decode(errors="replace").replace("\r\n", "\n").split("\n")
    rows = [re.fullmatch(r"([0-9a-f]{64})  (.+)", line) for line in lines[:-1]]
    if not all(rows) or lines[-1]:
        raise GpuenvError(f"the checksum file {folder / CHECKSUMS} is damaged", _AGAIN)
    expected, present = {row[2]: row[1] for row in rows if row}, _files(folder)
    # Notes and file managers' droppings are harmless, but an installer would pick up a stray package.
    counted = [
        name for name in present if name == MANIFEST or name.endswith((".whl", ".tar.gz", ".zip", ".conda", ".tar.bz2"))
    ]
    counted = [name for name in counted if not os.path.basename(name).startswith("._")]  # macOS's shadow files
    for name in sorted({*expected, *counted}):
        if name not in present:
            raise GpuenvError(f"{folder / name} is missing from the pack", _AGAIN)
        if expected.get(name) != sha256_of(folder / name):
            raise GpuenvError(f"{folder / name} does not match the pack's SHA-256 checksums", _AGAIN)
    try:
        data = json.loads((folder / MANIFEST).read_bytes())
        if data["schema"] != SCHEMA:
            raise GpuenvError(
                f"the pack has schema {data['schema']}, and this gpuenv reads {SCHEMA}", "Upgrade gpuenv."
            )
        return _checked(decode(Manifest, data))
    except (ValueError, LookupError, TypeError) as error:
        raise GpuenvError(f"{folder / MANIFEST} is damaged: {error}", _AGAIN) from None


def _checked(pack: Manifest) -> Manifest:
    """Nothing in it may name a place outside the environment, or be more than a pin."""
    toolchain, inside = pack.state.toolchain, f"{pack.state.activation.prefix}/"
    for name in (*pack.bundles, *filter(None, pack.conda)):
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"{name!r} is not a plain name")
    for path in (*pack.links, *(program for bundle in pack.bundles.values() for program in bundle.programs)):
        if os.path.isabs(path) or ".." in Path(path).parts:
            raise ValueError(f"{path!r} leads outside the environment")
    if toolchain and toolchain.conda_specs and not os.path.normpath(toolchain.base).startswith(inside):
        raise ValueError(f"{toolchain.base!r} lies outside the environment")
    if odd := [text for text in pack.requirements if not re.fullmatch(r"[\w.-]+==[\w.+!-]+", text)]:
        raise ValueError(f"{odd[0]!r} is not a pin")
    return pack
