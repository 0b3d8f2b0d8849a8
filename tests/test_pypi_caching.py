"""uv is told PyPI's rules for caching, unless that would set aside the user's own settings."""

import sys

import pytest

from gpuenv.clients import pypi_caching
from gpuenv.clients.uv import Uv
from gpuenv.model.requested import RequirementSet
from gpuenv.progress import Progress


@pytest.fixture
def resolve(tmp_path, index, monkeypatch):
    """With an index that sends no caching headers in PyPI's place."""
    monkeypatch.setattr(pypi_caching, "pypi_address", lambda _: index.url)
    index.add("toy", "1")
    (project := tmp_path / "project" / "inner").mkdir(parents=True)
    (project / "wanted.txt").write_text("toy\n")
    environ = {"UV_CACHE_DIR": str(tmp_path / "cache"), "HOME": str(tmp_path), "PIP_CONFIG_FILE": "/dev/null"}

    def run():
        uv = Uv(tmp_path / "env", environ, Progress(), sources=RequirementSet(), folder=project)
        return uv.run("pip", "compile", "wanted.txt", "--no-header", "--python", sys.executable).stdout

    return run


def test_a_second_run_asks_for_nothing(resolve, index):
    assert "toy==1" in resolve()
    index.requests.clear()
    assert "toy==1" in resolve() and not index.requests


def test_settings_in_a_folder_above_still_count(resolve, index, pypi, tmp_path):
    pypi.add("toy", "2")
    (tmp_path / "project/uv.toml").write_text(f'[[index]]\nurl = "{pypi.url}"\n')
    assert "toy==2" in resolve() and not index.requests
