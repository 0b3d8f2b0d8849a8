"""Environments to diagnose, built from real files."""

import getpass
import json

from support.machines import files_of
from support.tools import check, plain_venv, site_of, uv_install
from support.wheels import build_wheel, torch_files


class Case:
    def __init__(self, machine, env, index, folder):
        self.machine, self.env, self.index, self.folder = machine, plain_venv(env), index, folder
        self.site = site_of(env)

    def install(self, name, version, files=None, requires=()):
        wheel = build_wheel(self.folder / "wheels", name, version, files, requires)
        uv_install(self.env / "bin/python", "--no-cache", "--no-deps", "--offline", "--reinstall", wheel)
        return self

    def torch(self, version, files=None, requires=(), **options):
        return self.install("torch", version, torch_files(version, **options) | (files or {}), requires)

    def library(self, name, source="", *flags):
        """A real shared library, in a folder of its own."""
        path = self.folder / "libraries" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name("source.c").write_text(source)
        check(
            "gcc",
            "-shared",
            "-fPIC",
            path.with_name("source.c"),
            f"-Wl,-soname,{path.name},--no-as-needed",
            *flags,
            "-o",
            path,
        )
        return path

    def findings(self, **variables):
        """The errors and warnings that the files show, by id. Few of these toy packages could be imported."""
        result = self.machine.gpuenv("doctor", "--quick", "--json", "--env", self.env, status=None, **variables)
        # pytest's folders are named after the account, which doctor's JSON leaves out.
        listed = json.loads(result.stdout.replace("pytest-of-$USER", f"pytest-of-{getpass.getuser()}"))["findings"]
        assert result.returncode == any(finding["severity"] == "error" for finding in listed)
        assert all(finding["evidence"] and finding["remedy"] for finding in listed)
        return {finding["id"]: finding for finding in listed if finding["severity"] != "info"}

    def fix(self, **options):
        return self.machine.json(
            "fix", "--quick", "--yes", "--no-launch", "--env", self.env, "--index-url", self.index.url, **options
        )

    def is_silent(self, **variables):
        assert self.findings(**variables) == {}

    def cures(self, name, evidence="", **variables):
        found = self.findings(**variables)
        assert name in found and found[name]["fixable"] and evidence in str(found[name]["evidence"]), found
        assert self.fix(**variables)["changed"]
        self.is_silent(**variables)

    def advises(self, name, words, **variables):
        found, before = self.findings(**variables), files_of(self.env)
        assert name in found and not found[name]["fixable"] and words in str(found[name]), found
        self.fix(status=int(found[name]["severity"] == "error"), **variables)
        assert files_of(self.env) == before
