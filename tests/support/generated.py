"""Small uv and Poetry projects, each made from a seed."""

import random
import sys
from dataclasses import dataclass, field

from support.projects import NAMES, PACKAGED, toy

PYTHON = "{}.{}".format(*sys.version_info)
HOLDING = ("sys_platform == 'linux'", f"python_version >= '{PYTHON}'", "os_name == 'posix'")
FAILING = ("sys_platform == 'darwin'", f"python_version > '{PYTHON}'", "sys_platform != 'linux'")


@dataclass
class Case:
    files: dict = field(default_factory=dict)
    folder: str = "."
    """The project to install, which may be a member of the workspace."""
    extras: list = field(default_factory=list)
    groups: list = field(default_factory=list)
    has_older_lock: bool = False
    is_run_inside: bool = False
    pins_a_build: bool = False
    """It names a CUDA build of torch, which gives way only to --nearest."""


class _Dice(random.Random):
    def chance(self, percent):
        return self.randrange(100) < percent

    def some(self, items, most):
        return self.sample(list(items), self.randint(0, min(most, len(items))))


class UvProject:
    def __init__(self, seed, indexes):
        self.dice, self.indexes, self.case = _Dice(seed), indexes, Case()
        dice, case = self.dice, self.case
        shape = dice.choice(["single", "single", "root", "member", "virtual"])
        root = self._package("app", ".") if shape != "virtual" else self._virtual_root()
        if shape != "single":
            self._add_members(root)
        case.folder = "packages/lib" if shape == "member" else "."
        chosen = case.files[f"{case.folder}/pyproject.toml"]
        if "project" in chosen and dice.chance(25):
            self._add_path_dependency(chosen)
        if "project" in chosen and dice.chance(35):
            self._add_torch(chosen)
        self._add_settings(root)
        case.extras = dice.some(chosen.get("project", {}).get("optional-dependencies", ()), 2)
        case.groups = dice.some(chosen.get("dependency-groups", ()), 1)
        case.has_older_lock, case.is_run_inside = dice.chance(35), dice.chance(50)

    def _requirement(self, name):
        dice = self.dice
        line = name + ("[fast]" if name == "acme" and dice.chance(30) else "")
        line += dice.choice(["", "", "", ">=1", "<3", ">=1,<2.3", "!=3.0.0", "<=2.0.0"])
        return f"{line}; {dice.choice(HOLDING + FAILING)}" if dice.chance(20) else line

    def _requirements(self, most=2):
        return [self._requirement(name) for name in self.dice.some(NAMES, most)]

    def _virtual_root(self):
        data = {"dependency-groups": {"dev": self._requirements()}} if self.dice.chance(60) else {}
        self.case.files["./pyproject.toml"] = data | {"tool": {"uv": {}}}
        return self.case.files["./pyproject.toml"]

    def _package(self, name, folder, has_sources=True):
        dice = self.dice
        project = {"name": name, "version": "0.1", "requires-python": dice.choice([">=3.9", f">={PYTHON}"])}
        data = {"project": project | {"dependencies": self._requirements(3)}, "tool": {"uv": {}}}
        if dice.chance(55):
            extras = {"test": self._requirements(), "Big_One": self._requirements()}
            data["project"]["optional-dependencies"] = extras | ({"all": [f"{name}[test]"]} if dice.chance(50) else {})
        if dice.chance(60):
            self._add_groups(data)
        if dice.chance(35):
            data["build-system"] = PACKAGED
            self.case.files[f"{folder}/src/{name}/__init__.py"] = ""
        if has_sources:
            self._add_sources(data)
        self.case.files[f"{folder}/pyproject.toml"] = data
        return data

    def _add_groups(self, data):
        dice = self.dice
        groups = data["dependency-groups"] = {"Lint_Tools": self._requirements(), "docs": self._requirements()}
        if dice.chance(70):
            groups["dev"] = self._requirements()
            groups["dev"] += [{"include-group": "lint-tools"}] if dice.chance(40) else []
        if "optional-dependencies" in data["project"] and dice.chance(50):
            groups[dice.choice(sorted(groups))].append(f"{data['project']['name']}[test]")
        if dice.chance(35):
            data["tool"]["uv"]["default-groups"] = dice.choice(["all", [], ["docs"], ["docs", "lint-tools"]])
        if dice.chance(10):
            data["tool"]["uv"]["dev-dependencies"] = self._requirements()

    def _add_sources(self, data):
        dice, uv = self.dice, data["tool"]["uv"]
        scopes = [("extra", data["project"].get("optional-dependencies", {})), ("group", data.get("dependency-groups"))]
        used = set()
        for name in dice.some(NAMES, 2):
            source = {"index": dice.choice(["private", "private", "other", "flat"])}
            places = [
                {kind: key}
                for kind, table in scopes
                for key, lines in (table or {}).items()
                if any(str(line).startswith(name) for line in lines)
            ]
            sources = [source]
            if places and dice.chance(50):
                source |= dice.choice(places)
            elif dice.chance(25):
                source["marker"] = dice.choice(HOLDING + FAILING)
            elif dice.chance(20):
                source["marker"] = "sys_platform == 'linux'"
                sources.insert(0, {"index": "other", "marker": "sys_platform != 'linux'"})
            uv.setdefault("sources", {})[name] = sources if len(sources) > 1 else source
            used.update(source["index"] for source in sources)
        if used:
            uv["index"] = [self._index(name) | {"explicit": True} for name in sorted(used)]

    def _index(self, name):
        return {"name": name, "url": getattr(self.indexes, name).url} | ({"format": "flat"} if name == "flat" else {})

    def _add_members(self, root):
        lib = self._package("lib", "packages/lib", has_sources=self.dice.chance(30))
        self._package("tool", "packages/tool", has_sources=False)
        root["tool"]["uv"]["workspace"] = {"members": ["packages/*"]}
        for owner, name in ((root, "lib"), (lib, "tool")):
            if "project" in owner and self.dice.chance(60):
                owner["project"]["dependencies"].append(name)
                owner["tool"]["uv"].setdefault("sources", {})[name] = {"workspace": True}

    def _add_path_dependency(self, data):
        up = "../" if self.case.folder == "." else "../../../"
        if self.dice.chance(40):
            wheel = toy(self.indexes.folder / "files", "near", "0.5", "file", ["dial"])
            self.case.files[f"../{wheel.name}"] = wheel.read_bytes()
            source = {"path": up + wheel.name}
        else:
            project = {"name": "near", "version": "0.5", "dependencies": self._requirements()}
            self.case.files["../near/pyproject.toml"] = {"project": project, "build-system": PACKAGED}
            self.case.files["../near/src/near/__init__.py"] = ""
            source = {"path": f"{up}near", "editable": self.dice.chance(50)}
        data["project"]["dependencies"].append("near")
        data["tool"]["uv"].setdefault("sources", {})["near"] = source

    def _add_torch(self, data):
        dice, uv = self.dice, data["tool"]["uv"]
        line = dice.choice(["torch", "torch>=2.14", "torch<2.15", "model", "torch==2.14.1"])
        places = [data["project"]["dependencies"]] * 3
        places += data["project"].get("optional-dependencies", {}).values()
        places += data.get("dependency-groups", {}).values()
        dice.choice(places).append(line)
        if dice.chance(15):
            uv["override-dependencies"] = [dice.choice(["torch>=2.14", "torch==2.14.1"])]
        if line != "model" and dice.chance(35):
            uv.setdefault("sources", {})["torch"] = {"index": "private"}
            if all(index["name"] != "private" for index in uv.setdefault("index", [])):
                uv["index"].append(self._index("private") | {"explicit": True})

    def _add_settings(self, root):
        dice, uv = self.dice, root["tool"]["uv"]
        if dice.chance(25):
            uv["constraint-dependencies"] = [f"{dice.choice(NAMES)}{dice.choice(['<2.3', '<2', '!=2.0.0'])}"]
        if dice.chance(15):
            uv.setdefault("override-dependencies", []).append(f"core{dice.choice(['==1.0.0', '>=2'])}")
        shared = dice.choice([None, None, None, "private", "other", "flat"])
        if not shared:
            return
        index = self._index(shared) | {"name": "shared"}
        if shared == "private" and dice.chance(40):
            index["default"] = True
        if "sources" not in uv and dice.chance(50):
            self.case.files["uv.toml"] = {"index": [index]}
        else:
            uv.setdefault("index", []).append(index)
        if dice.chance(20):
            self.case.files.get("uv.toml", uv)["index-strategy"] = "unsafe-best-match"


class PoetryProject:
    RANGES = ("*", "*", ">=1", "^2 || ^1", "^1 || ^3", "^2", ">=1,<2.3", "!=3.0.0", "~2.0 || ~1.0", "<3")

    def __init__(self, seed, indexes):
        self.dice, self.indexes, self.case = _Dice(seed), indexes, Case()
        dice, case = self.dice, self.case
        self.sources = self._sources()
        names = dice.sample(NAMES, 4)
        poetry = {"name": "app", "version": "0.1", "dependencies": {"python": dice.choice(["^3.9", f"^{PYTHON}"])}}
        poetry["dependencies"] |= {name: self._entry(name) for name in names[: dice.randint(1, 2)]}
        self._add_unusual(poetry["dependencies"])
        if dice.chance(50):
            poetry["dependencies"][names[2]] = {"version": dice.choice(self.RANGES), "optional": True}
            poetry["extras"] = {"Big_One": [names[2]]}
            case.extras = dice.some(["big-one"], 1)
        if dice.chance(60):
            # Not the extra's package: Poetry would lock two releases of that, and install one over the other.
            name, is_optional = names[3], dice.chance(50)
            poetry["group"] = {"docs": {"optional": is_optional, "dependencies": {name: self._entry(name)}}}
            case.groups = dice.some(["docs"] if is_optional else [], 1)
        data = {"tool": {"poetry": poetry | {"source": self.sources}}}
        if dice.chance(30):
            self._as_standard(data)
        self._package(data)
        case.files["pyproject.toml"] = data
        case.has_older_lock, case.is_run_inside = dice.chance(30), dice.chance(50)

    def _sources(self):
        """`public` is always among them, so that Poetry never asks PyPI."""
        dice = self.dice
        priorities = {
            "public": "primary",
            "private": dice.choice(["explicit", "explicit", "supplemental", "primary"]),
            "other": dice.choice(["explicit", "supplemental", "supplemental", "primary"]),
        }
        if priorities["private"] == "primary" and dice.chance(40):
            priorities["public"] = "supplemental"
        names = dice.sample(sorted(priorities), 3)
        return [{"name": n, "url": getattr(self.indexes, n).url, "priority": priorities[n]} for n in names]

    def _entry(self, name):
        dice = self.dice
        kind = dice.choice(["range", "range", "source", "source", "python", "markers", "several", "odd"])
        entry = {"version": dice.choice(self.RANGES)}
        if name == "acme" and dice.chance(30):
            entry["extras"] = ["fast"]
        if kind == "source":
            entry["source"] = dice.choice(["private", "other"])
        elif kind == "python":
            entry["python"] = dice.choice([PYTHON, f"~{PYTHON}", f">{PYTHON}", f">={PYTHON},<4", "3.9"])
        elif kind == "markers":
            entry |= dice.choice([{"markers": dice.choice(HOLDING + FAILING)}, {"platform": "win32"}])
        elif kind == "several":
            here = entry | {"platform": "linux"} | ({"source": "private"} if dice.chance(50) else {})
            return dice.sample([here, {"version": "^2", "platform": "darwin", "source": "public"}], 2)
        elif kind == "odd":
            entry |= {"version": dice.choice(["^2.1.0+cu121", "1.0.0-rc1", "2.1.0+cu121", "^1.0.0-beta.1"])}
            entry["source"] = "private"
        return entry["version"] if len(entry) == 1 else entry

    def _add_unusual(self, dependencies):
        dice = self.dice
        if dice.chance(20):
            wheel = toy(self.indexes.folder / "files", "near", "0.5", "file", ["core"])
            self.case.files[f"wheels/{wheel.name}"] = wheel.read_bytes()
            dependencies["near"] = {"path": f"wheels/{wheel.name}"}
        if dice.chance(40) and any(s["name"] == "other" and s["priority"] != "explicit" for s in self.sources):
            dependencies["rare"] = "*"
        if dice.chance(35):
            by_system = [
                {"version": "^2.14", "platform": "darwin", "source": "public"},
                {"version": "^2.14", "platform": "linux", "source": "private"},
            ]
            tagged = {"version": "2.14.1+cu126", "source": "private"}
            choices = [{"torch": entry} for entry in ("^2.14", "~2.14", by_system, tagged)]
            dependencies |= dice.choice([*choices, {"model": "*"}])
            self.case.pins_a_build = dependencies.get("torch") is tagged

    def _as_standard(self, data):
        """With a [project] table, whose dependencies are Poetry's own or plain lines that those enrich."""
        poetry = data["tool"]["poetry"]
        data["project"] = {"name": poetry.pop("name"), "version": poetry.pop("version"), "requires-python": ">=3.9,<4"}
        del poetry["dependencies"]["python"]
        if "extras" in poetry or "near" in poetry["dependencies"]:
            data["project"]["dynamic"] = ["dependencies"]
        else:
            data["project"]["dependencies"] = list(poetry["dependencies"])

    def _package(self, data):
        if self.dice.chance(80):
            data["tool"]["poetry"]["package-mode"] = False
            return
        self.case.files["app/__init__.py"] = ""
        if self.dice.chance(60):
            data["build-system"] = {"requires": ["poetry-core"], "build-backend": "poetry.core.masonry.api"}
