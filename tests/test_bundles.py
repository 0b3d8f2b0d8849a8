import tarfile
import zipfile
from dataclasses import replace

import pytest

from gpuenv.apply.archives import unpack
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import read_state
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.plan.bundles import Artifact, choose_artifact
from gpuenv.records import encode
from support.machines import files_of
from support.plans import host, plan
from support.releases import ASSET, FAMILIES, publish, tar_of
from support.tools import activated
from support.wheels import Quiet, Server

CLASSES = {"portable": "70 75 80 86 89 90 100 120", "older": "70 75 80 86 89", "newer": "86 89 90 100 120"}
ARTIFACTS = [
    Artifact("windows", "windows-rocm", mapped_targets=("gfx1036", "gfx1100")),
    *(Artifact(family, "linux-rocm", family, targets) for family, targets in FAMILIES.items()),
    *(
        Artifact(f"{line}-{name}", "linux-cuda", None, None, line, name, tuple(sms.split()))
        for line in ("cuda13", "cuda12")
        for name, sms in CLASSES.items()
    ),
]


def chosen(*cards, driver=None):
    return choose_artifact("llama.cpp", ARTIFACTS, plan(host(*cards, driver=driver)).state, "x86_64").asset_name


@pytest.mark.parametrize(
    ("family", "arch"), [(family, arch) for family, targets in FAMILIES.items() for arch in targets]
)
def test_each_radeon_gets_its_family(family, arch):
    assert chosen(arch) == family


@pytest.mark.parametrize(
    ("cards", "reason"), [(["gfx1036"], "has code for gfx1036"), (["gfx1030", "gfx1100"], "no single")]
)
def test_a_prefix_is_no_match(cards, reason):
    with pytest.raises(Refusal, match=reason):
        chosen(*cards)


def test_cuda_takes_torchs_line_and_the_narrowest_class():
    assert chosen("sm_120", driver="595") == "cuda13-newer"
    assert chosen("sm_70", driver="580") == "cuda12-older"
    assert chosen("sm_75", "sm_90", driver="535") == "cuda12-portable"
    with pytest.raises(Refusal, match=r"on CUDA 11\.8"):
        chosen("sm_86", driver="470")


class Flaky(Quiet):
    """Sends at most 100 kB of the archive at a time, and nothing past the server's `dies_at`."""

    def do_GET(self):
        if ASSET not in self.path:
            return super().do_GET()
        data = (self.server.folder / ASSET).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.end_headers()
        return self.wfile.write(data[start : min(start + 100_000, self.server.dies_at)])


@pytest.fixture
def release(tmp_path):
    with Server(tmp_path / "release", Flaky) as served:
        served.server.folder, served.server.starts, served.server.dies_at = served.folder, [], 1 << 30
        publish(served.folder)
        yield served


@pytest.fixture
def add(machine, env, pypi, release, tmp_path):
    """The command, for an environment whose state says gfx1201."""
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", env)
    state = replace(read_state(read_prefix(env)), backend="rocm", archs=("gfx1201",), compile_archs=("gfx1201",))
    (env / "etc/gpuenv/state.json").write_text(encode(state))
    machine.environ["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return ("add", "llama.cpp", "--env", env, "--bundle-url", release.url)


def test_a_bundle_resumes_lands_on_path_and_can_be_undone(machine, env, add, release):
    before = files_of(env)
    assert "llama-cli starts" in machine.gpuenv(*add).stderr
    assert release.server.starts == [0, 100_000, 200_000, 300_000]
    assert activated(env, "llama-cli").stdout == f"version 1 {env}/etc/gpuenv/bundles/llama.cpp/files/app\n"
    after = files_of(env)
    machine.gpuenv(*add)
    assert files_of(env) == after
    machine.gpuenv("undo", "--env", env)
    assert files_of(env) == before


@pytest.mark.slow
def test_a_cut_off_download_installs_nothing_and_the_next_run_resumes(machine, env, add, release):
    before, release.server.dies_at = files_of(env), 150_000
    assert "cut off after 150000" in machine.gpuenv(*add, status=1).stderr and files_of(env) == before
    release.server.dies_at, release.server.starts = 1 << 30, []
    machine.gpuenv(*add)
    assert release.server.starts[0] == 150_000
    machine.gpuenv(*add[:-1], release.folder)


@pytest.mark.parametrize(
    ("fault", "cause"), [({"checksum": "0" * 64}, "checksum"), ({"program": "echo no luck; exit 3"}, "no luck")]
)
def test_a_bad_bundle_installs_nothing(machine, env, add, release, fault, cause):
    publish(release.folder, **fault)
    before = files_of(env)
    assert cause in machine.gpuenv(*add, status=1).stderr and files_of(env) == before


@pytest.mark.parametrize(
    ("text", "cause"), [("<html>", "not JSON"), ("{}", "'artifacts' is missing"), ('{"artifacts": {}}', "no SHA-256")]
)
def test_a_malformed_release_is_named(machine, add, release, text, cause):
    (release.folder / "llama-prebuilt-sha256.json").write_text(text)
    assert cause in machine.gpuenv(*add, status=1).stderr


@pytest.mark.parametrize(
    "members",
    [
        [("../outside", "x")],
        [("{outside}", "x")],
        [("link", tarfile.SYMTYPE, ".."), ("link/outside", "x")],
        [("link", tarfile.SYMTYPE, "{outside}")],
        [("a/up", tarfile.SYMTYPE, ".."), ("escape", tarfile.SYMTYPE, "a/up/..")],
        [("link", tarfile.LNKTYPE, "../archive")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_nothing_lands_outside_the_folder(tmp_path, members):
    filled = [
        [part.format(outside=tmp_path / "outside") if isinstance(part, str) else part for part in member]
        for member in members
    ]
    (tmp_path / "archive").write_bytes(tar_of(*filled))
    with pytest.raises(GpuenvError, match="cannot unpack"):
        unpack(tmp_path / "archive", tmp_path / "folder", "archive")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "folder"]


def test_a_zip_gets_its_execute_bits_back(tmp_path):
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        archive.writestr("bin/llama-cli", "#!/bin/sh\n")
    unpack(tmp_path / "archive", tmp_path / "folder", "archive")
    assert (tmp_path / "folder/bin/llama-cli").stat().st_mode & 0o111
