import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from gpuenv.catalog.loader import load_recipes
from gpuenv.clients.index_settings import uv_variables
from support.machines import Machine
from support.projects import Indexes
from support.wheels import Index
from support.wine import Windows

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

KEPT = (
    "HOME",
    "LANG",
    "TMPDIR",
    "SSL_",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "UV_CACHE_DIR",
    "UV_DEFAULT_INDEX",
    "XDG_CACHE_HOME",
    "GPUENV_TEST_",
    "PYTEST_",
)


def pytest_configure():
    """Keep the developer's way to PyPI, and none of their other pip, uv, GPU or compiler settings."""
    network = uv_variables(Path(os.devnull), os.environ)
    os.environ.clear()
    os.environ.update({k: v for k, v in network.items() if k.startswith(KEPT) or k.lower().endswith("_proxy")})
    os.environ.update(PATH="/usr/bin:/bin", PIP_CONFIG_FILE=os.devnull, XDG_CONFIG_HOME=os.devnull, UV_NO_CONFIG="1")
    os.environ.update(LANG="C.UTF-8", GPUENV_DEBUG="1")
    if "SSL_CERT_FILE" in network:
        os.environ["PIP_CERT"] = network["SSL_CERT_FILE"]
    if "UV_DEFAULT_INDEX" in network:
        os.environ["PIP_INDEX_URL"] = network["UV_DEFAULT_INDEX"]


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("torch") and not os.environ.get("GPUENV_TEST_TORCH"):
            item.add_marker(pytest.mark.skip(reason="downloads torch; set GPUENV_TEST_TORCH=1"))
        if item.get_closest_marker("qemu") and not os.environ.get("GPUENV_TEST_QEMU"):
            item.add_marker(pytest.mark.skip(reason="needs QEMU and a cross compiler; set GPUENV_TEST_QEMU=1"))
        if item.get_closest_marker("windows") and not os.environ.get("GPUENV_TEST_WINDOWS"):
            item.add_marker(pytest.mark.skip(reason="fetches Wine and a Windows Python; set GPUENV_TEST_WINDOWS=1"))
        if item.get_closest_marker("gpu") and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))):
            item.add_marker(pytest.mark.skip(reason="there is no GPU here"))


@pytest.fixture(scope="session")
def recipes():
    return load_recipes()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.fixture
def windows(tmp_path):
    """A Windows machine with no GPU yet, for a test that is marked `windows` and `downloads`."""
    with Windows(tmp_path) as running:
        yield running


@pytest.fixture
def env(tmp_path):
    """A place for an environment, freed afterwards because some hold gigabytes."""
    yield tmp_path / "env"
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index") as served:
        yield served


@pytest.fixture
def pypi(tmp_path, machine):
    """A small stand-in for PyPI, set as the machine's mirror."""
    with Index(tmp_path / "pypi") as served:
        for name in ("pip", "ninja", "setuptools"):
            served.add(name, "1.0")
        machine.environ |= {"UV_DEFAULT_INDEX": served.url, "UV_CACHE_DIR": str(tmp_path / "uv-cache")}
        yield served


@pytest.fixture(scope="session")
def served_indexes(tmp_path_factory):
    with Indexes(tmp_path_factory.mktemp("indexes")) as served:
        yield served


@pytest.fixture
def indexes(served_indexes, machine):
    """Several that have packages of the same names. The machine's uv reads its settings, and has `public` as PyPI."""
    served_indexes.serve(machine)
    return served_indexes


@pytest.fixture
def app(tmp_path):
    """A place for a project."""
    return tmp_path / "app"


@pytest.fixture(autouse=True)
def only_marked_tests_download(request, monkeypatch):
    if not request.node.get_closest_marker("downloads"):
        monkeypatch.setenv("UV_DEFAULT_INDEX", "file:///mark/this/test/with/downloads")
        monkeypatch.setenv("GPUENV_TEST_OFFLINE", "1")
