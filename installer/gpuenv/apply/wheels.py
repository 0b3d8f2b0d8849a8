"""Install wheels without ever letting uv touch the environment.

uv installs into a stage that holds a stub of each installed distribution, so it resolves against what
the user has and downloads only the difference. The stubs that it removes say what must go.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.clients.disk import check_space
from gpuenv.clients.uv import Uv
from gpuenv.environment.distributions import Distribution, allows, follow, matches, normalise, read_distributions
from gpuenv.environment.prefix import read_prefix, site_for
from gpuenv.frameworks import FRAMEWORK
from gpuenv.journal import snapshots
from gpuenv.journal.transaction import Transaction
from gpuenv.model.prefix import Prefix
from gpuenv.plan.model import Plan
from gpuenv.privacy import concealed
from gpuenv.progress import Progress
from gpuenv.rules.ranges import within
from gpuenv.solve.solution import Packages

_STUB_MARK = "gpuenv-stub"


@dataclass(frozen=True)
class Staged:
    folder: Path
    incoming: dict[str, Distribution]
    outgoing: list[Distribution]
    newly_unmet: list[str]
    """Requirements of the user's packages that this change breaks."""
    seen: dict[str, Distribution]
    """What was installed when staging began."""


class Stage:
    def __init__(
        self, changes: Transaction, prefix: Prefix, constraints: Sequence[str], replace: Sequence[str] = ()
    ) -> None:
        assert prefix.site and prefix.python
        self.folder, self.constraints = changes.scratch(), changes.scratch()
        self.site, self._python = site_for(self.folder, prefix.python), prefix.python
        self._final_site = self.folder / prefix.site.relative_to(prefix.path)
        self._installed = read_distributions(prefix.site)
        self.site.mkdir(parents=True)
        # uv refuses to work beside a version that it cannot read.
        self._hidden = {n for n, dist in self._installed.items() if not within(dist.version, ">=0.dev0")} - {*replace}
        for dist in self._installed.values():
            if dist.name not in replace and dist.name not in self._hidden:
                _write_stub(self.site, dist)
        self.constrain(constraints)

    def constrain(self, lines: Sequence[str]) -> None:
        with self.constraints.open("a", encoding="utf-8") as stream:
            stream.writelines(f"{line}\n" for line in lines)

    def finish(self, packages: Packages, gpu_stack: tuple[str, ...]) -> Staged:
        installed, staged = self._installed, read_distributions(self.site)
        incoming = {name: dist for name, dist in staged.items() if not (dist.info / _STUB_MARK).exists()}
        surviving = {name: installed[name] for name in staged.keys() - incoming.keys()}
        for name in surviving:
            snapshots.remove(staged[name].info)
        surviving |= {name: installed[name] for name in self._hidden - incoming.keys()}
        for dist in incoming.values():
            _conceal_origin(dist)
        (self.folder / ".lock").unlink(missing_ok=True)
        for name in _orphans(packages, gpu_stack, installed, surviving, incoming, self._python):
            del surviving[name]
        outgoing, after = [dist for name, dist in installed.items() if name not in surviving], surviving | incoming
        unmet = [
            f"{dist.name} requires {requirement}"
            for dist in (surviving.values() if outgoing else ())
            for requirement in dist.requirements(self._python)
            if _met(requirement, installed) and not _met(requirement, after) and requirement.name != FRAMEWORK.name
        ]
        if self._final_site != self.site:  # Debian calls it dist-packages.
            os.renames(self.site, self._final_site)
        return Staged(self.folder, incoming, outgoing, unmet, installed)


def stage_pack(
    changes: Transaction, plan: Plan, gpu_stack: tuple[str, ...], environ: Mapping[str, str], progress: Progress
) -> Staged | None:
    """Take the wheels from the plan's pack. Returns None if there is nothing to do."""
    assert plan.pack
    prefix, packages = read_prefix(plan.prefix.path), plan.packages
    wanted = map(Requirement, packages.requirements)
    if not packages.replace and not follow(wanted, read_distributions(prefix.site), prefix.python or "")[1]:
        return None
    stage = Stage(changes, prefix, packages.constraints, packages.replace)
    check_space(prefix.path, prefix.path, packages.size_mb, False, environ)
    progress.step("Unpacking wheels")
    # A cache of its own on the same disk, so that nothing but the pack's files can be taken.
    options = ["--offline", "--no-index", "--no-deps", f"--cache-dir={changes.scratch()}"]
    options.append(f"--find-links={(plan.pack.folder / 'wheels').as_uri()}")
    Uv(prefix.path, environ, progress).install(stage.folder, packages.requirements, stage.constraints, options)
    return stage.finish(packages, gpu_stack)


def _conceal_origin(dist: Distribution) -> None:
    """uv leaves a login out of the record of a package's URL, but no other secret."""
    file = dist.info / "direct_url.json"
    if not file.exists() or (text := concealed(file.read_text("utf-8"))) == file.read_text("utf-8"):
        return
    file.write_text(text, "utf-8")
    record, listed = dist.info / "RECORD", f"{dist.info.name}/{file.name}"
    rows = record.read_text("utf-8").splitlines()
    lines = [f"{listed},," if line.startswith(f"{listed},") else line for line in rows]
    record.unlink()  # It may be a link into uv's cache.
    record.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _met(requirement: Requirement, installed: Mapping[str, Distribution]) -> bool:
    found = installed.get(normalise(requirement.name))
    return bool(found and allows(requirement, found.version))


def _write_stub(site: Path, dist: Distribution) -> None:
    info = site / f"{dist.name.replace('-', '_')}-{dist.version}.dist-info"
    info.mkdir()
    files = {
        "METADATA": dist.core_metadata,
        _STUB_MARK: "",
    }
    files["RECORD"] = "".join(f"{info.name}/{name},,\n" for name in (*files, "RECORD"))
    for name, text in files.items():
        (info / name).write_text(text, encoding="utf-8")


def _orphans(
    packages: Packages,
    gpu_stack: tuple[str, ...],
    before: Mapping[str, Distribution],
    surviving: Mapping[str, Distribution],
    incoming: Mapping[str, Distribution],
    python: str,
) -> set[str]:
    served_old, _ = follow(map(Requirement, packages.retire), before, python)
    candidates = {name for name in served_old & surviving.keys() if matches(name, gpu_stack)}
    if not candidates:
        return set()
    # Which extras the user asked for is not recorded, so any of a package's extras counts as a need.
    needs = [
        requirement
        for dist in surviving.values()
        if dist.name not in candidates
        for requirement in dist.requirements(python, () if matches(dist.name, gpu_stack) else dist.extras)
    ]
    needed, _ = follow([*map(Requirement, packages.requirements), *needs], {**surviving, **incoming}, python)
    return candidates - needed


def remove_distributions(changes: Transaction, prefix: Prefix, outgoing: list[Distribution]) -> None:
    if not outgoing:
        return
    names = {dist.name for dist in outgoing}
    shared = {
        file for dist in read_distributions(prefix.site).values() if dist.name not in names for file in dist.files()
    }
    files = {
        file
        for dist in outgoing
        for file in dist.files()
        if prefix.path in file.parents and not snapshots.is_folder(file)
    }
    files -= shared
    for cache in {file.parent / "__pycache__" for file in files if file.suffix == ".py"}:
        compiled = os.listdir(cache) if cache.is_dir() else ()
        files.update(cache / name for name in compiled if cache.with_name(f"{name.partition('.')[0]}.py") in files)
    infos = {dist.info for dist in outgoing}
    changes.remove(
        [*sorted(file for file in files if infos.isdisjoint(file.parents)), *sorted(infos)], tidy_below=prefix.site
    )
