"""What uv or Poetry must be told in pyproject.toml, so that it keeps the builds and the compiler that were chosen."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from tomlkit.items import Array, InlineTable

from gpuenv.catalog.recipes import VENDOR_WHEELS
from gpuenv.environment.distributions import matches, name_of, normalise
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.project_lines import OWN_GROUP
from gpuenv.plan.asks import Pick
from gpuenv.plan.model import NOTHING_NAMED, Plan, ProjectEdit
from gpuenv.privacy import without_login
from gpuenv.rules.pins import bracketed
from gpuenv.rules.ranges import could_meet
from gpuenv.rules.switches import own_variables
from gpuenv.versions import major_minor

_MARK = "gpuenv"


@dataclass(frozen=True)
class Kept:
    requirement: Requirement
    index: str | None = None


def project_edit(plan: Plan, situation: Situation, path: Path, before: str) -> ProjectEdit:
    """Comments and layout stay. What an earlier run wrote is replaced."""
    document = tomlkit.parse(re.sub(rf"(?m)^.*, *# {_MARK}\r?\n", "", before.removeprefix("\ufeff")))
    kept = list(_kept(plan, situation))
    indexes = dict.fromkeys(without_login(item.index) for item in kept if item.index)
    names = {url: OWN_GROUP + (f"-{number + 1}" if number else "") for number, url in enumerate(indexes)}
    is_poetrys = "poetry" in document.get("tool", {}) or "poetry" in str(
        document.get("build-system", {}).get("build-backend")
    )
    (_for_poetry if is_poetrys and "uv" not in document.get("tool", {}) else _for_uv)(document, plan, kept, names)
    after = tomlkit.dumps(document)
    if "[tool.uv]" not in before:
        after = re.sub(r"(?m)^\[tool\.uv\]\r?\n(?=\[)", "", after)
    after = re.sub(rf'(?m)(?<=\S)\r?\n(?=\[\[[\w.]+\]\]\r?\nname = "{OWN_GROUP})', "\n\n", after)
    after = re.sub(r"\r?\n", "\r\n", after) if "\r\n" in before else after
    return ProjectEdit(path, before, "\ufeff" * before.startswith("\ufeff") + after)


def _kept(plan: Plan, situation: Situation) -> Iterator[Kept]:
    """An index counts only for direct dependencies, so all that only a vendor serves is named."""
    packages, workload, recipes = plan.packages, plan.workload or NOTHING_NAMED, situation.recipes
    locked = plan.lock.packages if plan.lock else {}
    found = {name_of(text): Kept(Requirement(text)) for text in packages.pypi if text != "pip"}
    found |= {name_of(text): Kept(Requirement(text), packages.index) for text in packages.vendor}
    for pick in workload.picks:
        root = replace(
            pick.root(plan.state.archs), specifier=pick.versions if not pick.kept or not pick.variant.compiled else ""
        )
        found[pick.distribution] = Kept(Requirement(str(root)))
        found |= {
            name_of(text): Kept(Requirement(text))
            for text in (*pick.variant.requires, *pick.variant.build.headers)
            if not pick.served and name_of(text) not in found
        }
    own_indexes = {packages.index, *(pick.index for pick in workload.picks)} - {None}
    for package in locked.values():
        vendors = "+" in package.version or matches(package.name, recipes.names(VENDOR_WHEELS))
        if package.name not in found and (package.name in FRAMEWORK.family or vendors) and not package.direct:
            found[package.name] = Kept(
                Requirement(f"{package.name}=={package.version}"),
                (package.origin or packages.index) if vendors else None,
            )
        elif package.origin in own_indexes and package.name in found and not found[package.name].index:
            found[package.name] = Kept(Requirement(f"{package.name}=={package.version}"), package.origin)
    yield from found.values()


def _table(parent: Any, *keys: str) -> Any:
    for key in keys:
        if key not in parent:
            parent[key] = tomlkit.table(is_super_table=key != keys[-1])
        parent = parent[key]
    return parent


def _inline(**values: object) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _add_marked(table: Any, key: str, lines: Iterable[str]) -> None:
    """Beside the user's own entries, each of gpuenv's has a line and a comment to itself."""
    if not (lines := list(lines)):
        return
    if key not in table:
        table[key] = tomlkit.array()
    entries: Array = table[key].multiline(True)
    for line in (line for line in lines if line not in entries):
        entries.add_line(line, comment=_MARK)


def _marker(document: Any, plan: Plan) -> str:
    """uv locks for every system and Python that the project allows, and these builds are not for all."""
    allowed, python = str(document.get("project", {}).get("requires-python", "")), major_minor(plan.prefix.python or "")
    older = f" and python_version >= '{python}'" if could_meet(allowed, f"<{python}") else ""
    return f"sys_platform == 'linux'{older}"


def _for_uv(document: Any, plan: Plan, kept: list[Kept], names: Mapping[str, str]) -> None:
    marker, workload = _marker(document, plan), plan.workload or NOTHING_NAMED
    groups = _table(document, "dependency-groups")
    groups[OWN_GROUP] = tomlkit.array().multiline(True)
    groups[OWN_GROUP].extend(f"{item.requirement}; {marker}" for item in kept)
    uv = _table(document, "tool", "uv")
    _sync_by_default(groups, uv)
    limits = (
        line for line in (*workload.constraints, *plan.packages.constraints) if name_of(line) not in FRAMEWORK.family
    )
    _add_marked(uv, "constraint-dependencies", (f"{line}; {marker}" for line in limits))
    _add_marked(uv, "exclude-dependencies", workload.excludes)
    _write_sources(uv, kept, names, marker)
    flat = {url: {"format": "flat"} if url.endswith(".html") else {} for url in names if not url.endswith(".whl")}
    _replace_indexes(
        uv, "index", [{"name": names[url], "url": url, "explicit": True, **more} for url, more in flat.items()]
    )
    for pick in (pick for pick in workload.picks if pick.variant.compiled):
        _build_as_gpuenv_does(uv, pick, plan)


def _write_sources(uv: Any, kept: list[Kept], names: Mapping[str, str], marker: str) -> None:
    """The user's own sources for these packages go on serving the systems and Pythons that gpuenv's do not."""
    elsewhere = marker.replace("==", "!=").replace(">=", "<").replace(" and ", " or ")
    chosen = {item.requirement.name: without_login(item.index or "") for item in kept}
    for name in dict.fromkeys((*uv.get("sources", {}), *chosen)):
        listed = uv["sources"][name].unwrap() if name in uv.get("sources", {}) else []
        listed = listed if isinstance(listed, list) else [listed]
        url = chosen.get(name, "")
        sources = [s for s in listed if not str(s.get("index")).startswith(OWN_GROUP) and s.get("url") != url]
        if url or (name in FRAMEWORK.family and name in chosen):
            sources = [source | {"marker": _also(source.get("marker"), elsewhere)} for source in sources]
        if url:
            sources.append(({"url": url} if url.endswith(".whl") else {"index": names[url]}) | {"marker": marker})
        if sources != listed:
            _set_sources(_table(uv, "sources"), name, sources)


def _also(marker: str | None, condition: str) -> str:
    if not marker:
        return condition
    return marker if condition in marker else f"({marker}) and ({condition})"


def _set_sources(table: Any, name: str, sources: list[dict[str, Any]]) -> None:
    if not sources:
        del table[name]
    elif len(sources) == 1:
        table[name] = _inline(**sources[0])
    else:
        table[name] = tomlkit.array().multiline(True)
        table[name].extend(_inline(**source) for source in sources)


def _sync_by_default(groups: Any, uv: Any) -> None:
    chosen = uv.get("default-groups")
    if isinstance(chosen, list) and OWN_GROUP not in chosen:
        chosen.append(OWN_GROUP)
    elif chosen is None and {"include-group": OWN_GROUP} not in groups.setdefault("dev", tomlkit.array()):
        groups["dev"].append(_inline(**{"include-group": OWN_GROUP}))


def _replace_indexes(table: Any, key: str, own: list[dict[str, Any]]) -> None:
    listed = table.get(key, [])
    if [dict(index) for index in listed if str(index.get("name")).startswith(OWN_GROUP)] == own:
        return
    for position in reversed([n for n, index in enumerate(listed) if str(index.get("name")).startswith(OWN_GROUP)]):
        del listed[position]
    for index in own:
        table.setdefault(key, tomlkit.aot()).append(_inline(**index) if isinstance(table[key], Array) else index)


def _build_as_gpuenv_does(uv: Any, pick: Pick, plan: Plan) -> None:
    """Against the locked framework, for which uv needs the package's metadata without building it."""
    name, variant = pick.distribution, pick.variant
    if variables := own_variables(variant, plan.state, {}):
        _table(uv, "extra-build-variables")[name] = _inline(**variables)
    if not pick.ask.package.extends_framework:
        return
    needs = [_inline(requirement=FRAMEWORK.name, **{"match-runtime": True}), *variant.build.requires]
    _table(uv, "extra-build-dependencies")[name] = tomlkit.array().multiline(False)
    uv["extra-build-dependencies"][name].extend(needs)
    if all(entry.get("name") != name for entry in uv.get("dependency-metadata", ())):
        uv.setdefault("dependency-metadata", tomlkit.aot()).append(
            {"name": name, "requires-dist": [FRAMEWORK.name, *variant.requires]}
        )


def _for_poetry(document: Any, plan: Plan, kept: list[Kept], names: Mapping[str, str]) -> None:
    """A source counts only for a package that the project's own list names too."""
    poetry = _table(document, "tool", "poetry")
    dependencies, declared = _table(poetry, "dependencies"), document.get("project", {}).get("dependencies")
    for name in [
        name
        for name, entry in dependencies.items()
        if isinstance(entry, dict) and str(entry.get("source")).startswith(OWN_GROUP)
    ]:
        del dependencies[name]["source"]
    for item in kept:
        need, entry = item.requirement, dict[str, object]()
        entry["version"] = str(need.specifier) or "*"
        entry |= {"extras": sorted(need.extras)} if need.extras else {}
        entry |= {"source": names[without_login(item.index)]} if item.index else {}
        if need.specifier or need.extras or need.name not in dependencies:
            dependencies[need.name] = _inline(**entry)
    if declared is not None:
        named = {name_of(line) for line in declared}
        absent = (item.requirement for item in kept if normalise(item.requirement.name) not in named)
        _add_marked(
            document["project"], "dependencies", (f"{need.name}{bracketed(sorted(need.extras))}" for need in absent)
        )
    _replace_indexes(
        poetry, "source", [{"name": name, "url": url, "priority": "explicit"} for url, name in names.items()]
    )
