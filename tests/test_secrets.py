"""A secret is planted in every input and in every form. No command may show it, and no file may hold it."""

import base64
import contextlib
import io
import json
import os
import random
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv import privacy
from gpuenv.digests import sha256_of
from gpuenv.errors import Refusal
from support.releases import publish
from support.tools import versions
from support.wheels import Index, Quiet

FORMS = {
    "password": "http://me:{secret}@{server}/{path}",
    "token as login": "http://{secret}@{server}/{path}",
    "token in the path": "http://{server}/t/{secret}/{path}",
    "value of a variable": "http://{server}/{secret}/{path}",
    "variable in the path": "http://{server}/${{{variable}}}/{path}",
    "variable as password": "http://me:${{{variable}}}@{server}/{path}",
    "query": "http://{server}/{path}?access_token={secret}",
}
WITH_VARIABLES = ("variable in the path", "variable as password")


class Guarded(Quiet):
    """Serves only those who know the secret. One that takes it in a query signs its own links."""

    def do_GET(self):
        if self._is_let_in():
            super().do_GET()

    def do_HEAD(self):
        if self._is_let_in():
            super().do_HEAD()

    def _is_let_in(self):
        secret, login = self.server.secret, base64.b64decode(self.headers.get("Authorization", "")[6:]).decode()
        is_known = secret in self.path or secret in login or self.server.form == "query"
        self.path = self.path.replace(f"/t/{secret}", "").replace(f"/{secret}", "")
        if not is_known:
            self.send_error(401)
        return is_known


class Planter:
    """Gives each input a server and a secret of its own. Over all turns, each input meets each form."""

    def __init__(self, machine, folder, turn, stack):
        self.machine, self.folder, self.turn, self.stack = machine, folder, turn, stack
        self.secrets, self.said, self.users_files = [], [], set()

    def server(self, reads_variables=False, takes_a_query=True):
        number = len(self.secrets)
        forms = [form for form in FORMS if reads_variables or form not in WITH_VARIABLES]
        forms = [form for form in forms if takes_a_query or form != "query"]
        server = self.stack.enter_context(Index(self.folder / f"server-{number}", Guarded))
        server.server.form = form = forms[(self.turn + number) % len(forms)]
        server.server.secret = secret = f"{random.Random(f'{self.turn} {number}').getrandbits(80):020x}"
        variable = f"PART_{number}" if form in WITH_VARIABLES else f"LAB_{number}_TOKEN"
        self.machine.environ |= {variable: secret} if "variable" in form else {}
        self.secrets.append(secret)
        parts = {"secret": secret, "server": urlsplit(server.url).netloc, "variable": variable}
        server.address = lambda path="": FORMS[form].format(path=path, **parts)
        return server

    def serving(self, name, **options):
        """A server with this one package, and the package's file."""
        server = self.server(**options)
        return server, server.add(name, "1")

    def write(self, path, text):
        self.users_files.add(path)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *arguments, status=0):
        result = self.machine.gpuenv(*arguments, status=status)
        self.said.append(result.output)
        return result

    def leaks(self, *folders):
        texts = {f"output {number}": text.encode() for number, text in enumerate(self.said)}
        for path in (Path(p, name) for folder in folders for p, _, names in os.walk(folder) for name in names):
            if path.suffix == ".whl":
                with zipfile.ZipFile(path) as wheel:
                    texts |= {f"{path}:{name}": wheel.read(name) for name in wheel.namelist()}
            elif path not in self.users_files and not path.is_symlink():
                texts[str(path)] = path.read_bytes()
        assert len(texts) > 40
        return [(place, n) for place, text in texts.items() for n, s in enumerate(self.secrets) if s.encode() in text]


@pytest.fixture(params=range(len(FORMS)))
def planter(request, machine, tmp_path, pypi):
    machine.environ["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    del machine.environ["UV_NO_CONFIG"]
    with contextlib.ExitStack() as stack:
        yield Planter(machine, tmp_path, request.param, stack)


def inspect_and_pack(planter, env, out):
    for command in (["status"], ["doctor"], ["verify", "--no-launch"], ["fix", "--dry-run"]):
        planter.run(*command, "--env", env, "--json", status=None)
    out.mkdir()
    planter.run("env", "--env", env)
    planter.run("report", "--no-launch", "--env", env, "-o", out / "report.json")
    planter.run("pack", "--env", env, out / "pack")


def requirements_file(planter):
    extra, _ = planter.serving("from-extra", reads_variables=True)
    links, _ = planter.serving("from-links", reads_variables=True)
    direct, wheel = planter.serving("by-url", reads_variables=True)
    (sources := planter.server(reads_variables=True)).add_sdist("built", "1")
    lines = [
        f"--extra-index-url {extra.address()}",
        f"--find-links={links.address('from-links/')}",
        f"by-url @ {direct.address(f'by-url/{wheel.name}')}",
        f"built @ {sources.address('built/built-1.tar.gz')}",
    ]
    return planter.write(planter.folder / "in/requirements.txt", "\n".join([*lines, "from-extra", "from-links"]))


def lock_file(planter):
    server, wheel = planter.serving("locked")
    file = f'url = "{server.address(f"locked/{wheel.name}")}", hashes = {{ sha256 = "{sha256_of(wheel)}" }}'
    text = f'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "locked"\nwheels = [{{ {file} }}]\n'
    return planter.write(planter.folder / "in/pylock.toml", text)


def poetry_file(planter):
    server, _ = planter.serving("sourced")
    text = '[tool.poetry.dependencies]\nsourced = { version = "*", source = "lab" }\n[[tool.poetry.source]]\n'
    text += f'name = "lab"\npriority = "explicit"\nurl = "{server.address()}"\n'
    return planter.write(planter.folder / "in/pyproject.toml", text)


@pytest.mark.slow
def test_an_environment_keeps_no_secret(planter, machine, env, tmp_path):
    (vendor := planter.server(takes_a_query=False)).add_torch("2.16.0+cpu")
    typed, wheel = planter.serving("typed")
    pips, _ = planter.serving("from-pip")
    machine.environ["PIP_EXTRA_INDEX_URL"] = pips.address()
    files = [word for make in (requirements_file, lock_file) for word in ("-r", make(planter))]
    command = ("install", "--cpu", "--env", env, "--index-url", vendor.address(), *files, "from-pip", "torch")
    for flags in (["--dry-run"], ["--resolve", "--json"], ["--verbose"]):
        planter.run(*command, *flags)
    add = ("add", "--env", env, *files[:2])  # No secret is remembered, so the file's indexes need theirs again.
    planter.run(*add, "-r", poetry_file(planter), typed.address(f"typed/{wheel.name}"), "--json", "-v")
    planter.run(*add, typed.address("absent-1-py3-none-any.whl"), status=1)
    wanted = {"torch", "from-extra", "from-links", "by-url", "built", "locked", "from-pip", "sourced", "typed"}
    assert wanted <= versions(env).keys()
    inspect_and_pack(planter, env, out := tmp_path / "out")
    assert planter.leaks(env, out, tmp_path / "cache") == []
    planter.run("undo", "--env", env)
    assert planter.leaks(env) == []


@pytest.mark.slow
def test_a_project_gains_no_secret(planter, machine, tmp_path):
    (vendor := planter.server(takes_a_query=False)).add_torch("2.16.0+cpu")
    extra, _ = planter.serving("from-extra", reads_variables=True, takes_a_query=False)
    added = planter.write(tmp_path / "in/more.txt", f"--extra-index-url {extra.address()}\nfrom-extra\n")
    (project := tmp_path / "app").mkdir()
    declared = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'
    (project / "pyproject.toml").write_text(declared)
    flags = ("--cpu", "--torch", "2.16", "--index-url", vendor.address(), "--yes", "--json")
    planter.run("install", "--project", project, *flags)
    planter.run("install", "--project", project, "--index-url", vendor.address(), "-r", added, "--yes")
    assert {"torch", "from-extra"} <= versions(project / ".venv").keys()
    inspect_and_pack(planter, project / ".venv", out := tmp_path / "out")
    assert planter.leaks(project, out, tmp_path / "cache") == []


@pytest.mark.slow
@pytest.mark.parametrize("planter", [0, 2, 3], indirect=True)
def test_a_bundles_address_is_recorded_without_its_secret(planter, machine, env, tmp_path):
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", env)
    publish((server := planter.server(takes_a_query=False)).folder, entry={"install_kind": "linux-cpu"})
    planter.run("add", "llama.cpp", "--env", env, "--bundle-url", server.address(), "--json")
    inspect_and_pack(planter, env, out := tmp_path / "out")
    assert planter.leaks(env, out, tmp_path / "cache") == []


@pytest.mark.downloads
@pytest.mark.parametrize("planter", [0, 2, 4], indirect=True)
def test_a_conda_channel_is_recorded_without_its_secret(planter, machine, env, tmp_path):
    publish_conda_package((channel := planter.server(reads_variables=True)).folder / "lab", "labtool")
    text = f"channels: ['{channel.address('lab')}']\ndependencies: [python=3.12, labtool]\n"
    planter.run(
        "install", "-r", planter.write(tmp_path / "in/environment.yml", text), "--cpu", "--no-torch", "--env", env
    )
    planter.run("status", "--json", "--env", env)
    assert (env / "share/labtool").exists() and planter.leaks(env / "conda-meta", env / "etc") == []


def publish_conda_package(channel, name):
    index = {"name": name, "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    paths = {"paths_version": 1, "paths": [{"_path": f"share/{name}", "path_type": "hardlink"}]}
    members = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths), f"share/{name}": "1"}
    for subdir in ("noarch", f"linux-{os.uname().machine.replace('x86_64', '64')}"):
        (channel / subdir).mkdir(parents=True)
        (channel / subdir / "repodata.json").write_text('{"packages": {}}')
    with tarfile.open(file := channel / f"noarch/{name}-1-0.tar.bz2", "w:bz2") as archive:
        for member, text in members.items():
            (info := tarfile.TarInfo(member)).size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    record = index | {"sha256": sha256_of(file), "size": file.stat().st_size}
    (channel / "noarch/repodata.json").write_text(json.dumps({"packages": {file.name: record}}))


@pytest.mark.slow
def test_a_later_run_takes_the_secret_from_the_variable_that_it_names(machine, env, pypi, tmp_path):
    with Index(tmp_path / "lab", Guarded) as lab:
        lab.server.secret, lab.server.form = "0123456789abcdef", "token in the path"
        for name in ("first", "second"):
            lab.add(name, "1")
            pypi.add(name, "9")
        (file := tmp_path / "r.txt").write_text(f"--extra-index-url {lab.url}t/0123456789abcdef/\nfirst\n")
        machine.gpuenv("install", "--cpu", "--no-torch", "--env", env, "-r", file)
        variable = f"GPUENV_TOKEN_127_0_0_1_{urlsplit(lab.url).port}"
        assert f"Set {variable}" in machine.gpuenv("add", "second", "--env", env, status=2).stderr
        machine.gpuenv("add", "second", "--env", env, **{variable: "0123456789abcdef"})
    assert versions(env)["second"] == "1"


@given(st.sampled_from(sorted(FORMS)), st.from_regex(r"[A-Za-z0-9]{10,30}", fullmatch=True))
def test_an_admitted_address_holds_no_secret_and_still_leads_there(form, secret):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(privacy, "_values", {})
        patch.setattr(privacy, "_logins", {})
        patch.setenv("LAB_TOKEN", secret)
        address = FORMS[form].format(secret=secret, server="lab.example", variable="LAB_TOKEN", path="simple")
        stored = privacy.admitted(address)
        assert secret not in stored and privacy.admitted(stored) == stored
        assert privacy.revealed(stored) == address.replace("${LAB_TOKEN}", secret)
        assert secret not in privacy.concealed(f"cannot fetch `{privacy.revealed(stored)}`")


def test_one_servers_login_goes_to_no_other(monkeypatch):
    monkeypatch.setattr(privacy, "_logins", {})
    privacy.admitted("https://me:hunter2@lab.example/simple")
    assert privacy.revealed("https://lab.example/files/a.whl") == "https://me:hunter2@lab.example/files/a.whl"
    for other in ("https://lab.example.org/simple", "http://lab.example/simple", "https://lab.example:8443/simple"):
        assert privacy.revealed(other) == other
    with pytest.raises(Refusal, match="UNSET_PART"):
        privacy.revealed("https://lab.example/${UNSET_PART}/simple")
