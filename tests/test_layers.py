"""The shape of the code: each layer uses only those below it, and only backends and frameworks know names."""

import ast
import graphlib
import re

import pytest
from radon.complexity import cc_visit

from gpuenv.cli.parser import COMMANDS
from gpuenv.errors import Refusal
from gpuenv.model import archs
from gpuenv.model.goal import Goal
from support.plans import host, plan
from support.tools import CHECKOUT

PACKAGE = CHECKOUT / "installer/gpuenv"
LAYERS = [
    {"platform"},
    {
        "digests",
        "errors",
        "privacy",
        "processes",
        "progress",
        "records",
        "textfiles",
        "tomledit",
        "urls",
        "versions",
        "wording",
    }
    | {"account_names", "json_texts"},
    {"model", "catalog"},
    {"host", "environment"},
    {"journal", "activation", "toolchain"},
    {"clients"},
    {"inputs"},
    {"rules"},
    {"facts"},
    {"frameworks"},
    {"backends"},
    {"solve"},
    {"plan"},
    {"apply", "verify"},
    {"doctor", "packs"},
    {"workflows"},
    {"cli", "api", "testing", "__main__"},
]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}
# The probes and the recipes' sections are per vendor by nature, and one table holds the vendors' names.
MAY_NAME = ("backends", "frameworks", "host", "catalog", "model.vendors", "model.host", "model.toolchain")
READ_EVERY_VENDORS = ("cli.detect", "toolchain.binaries")
RELEASED_NAMES = {
    ("cli.plans", "torch"),
    ("cli.doctor", "torch"),
    ("cli.status", "torch"),
    ("model.state", "torch"),
    ("packs.lock_table", "torch"),
    ("testing", "torch"),
}


def imports_of(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("gpuenv"):
            module = node.module.removeprefix("gpuenv").lstrip(".")
            for alias in node.names:
                inner = f"{module}.{alias.name}".lstrip(".")
                yield from {inner if inner in MODULES else module} & MODULES.keys()


def level(module):
    return next(number for number, layer in enumerate(LAYERS) if module.split(".")[0] in layer)


def test_each_layer_uses_only_those_below_it():
    upward = [(name, used) for name, tree in MODULES.items() for used in imports_of(tree) if level(used) > level(name)]
    assert len(MODULES) > 100 and upward == []


def test_there_is_no_import_circle():
    graph = {name: set(imports_of(tree)) for name, tree in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()


def names_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node.value in (
            "cuda",
            "rocm",
            "xpu",
            "torch",
            "torchvision",
            "torchaudio",
        ):
            yield node.value
        for identifier in (getattr(node, key, None) for key in ("id", "attr", "name", "arg", "module")):
            yield from re.findall("(?i)cuda|rocm|xpu|torch", identifier) if isinstance(identifier, str) else ()


def test_nothing_else_asks_which_backend_or_framework_it_has():
    found = {
        (name, word)
        for name, tree in MODULES.items()
        if not name.startswith(MAY_NAME + READ_EVERY_VENDORS)
        for word in names_in(tree)
    }
    assert found == RELEASED_NAMES


def test_an_unknown_backend_fails_loudly():
    with pytest.raises(Refusal, match="metal"):
        plan(host(), backend="metal")
    with pytest.raises(ValueError, match="m3"):
        archs.backend_of("m3")


def test_nothing_below_the_workflows_asks_which_command_is_running():
    commands = set(COMMANDS) - {"lock", "env", "run", "status", "pack"}  # These are also words for other things.
    asking = [
        (name, ast.unparse(node))
        for name, tree in MODULES.items()
        if level("catalog") < level(name) < level("workflows") and not name.endswith("_child")
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        and commands & {getattr(part, "value", None) for part in ast.walk(node) if isinstance(part, ast.Constant)}
    ]
    assert asking == [] and commands.isdisjoint(
        name.removesuffix("ing") for name in Goal.__dataclass_fields__ if name != "remove"
    )


def test_few_functions_are_complex():
    blocks = [
        (block.complexity, path.stem, block.name) for path in PACKAGE.rglob("*.py") for block in functions_in(path)
    ]
    complex_ones = sorted((block for block in blocks if block[0] > 10), reverse=True)
    assert len(complex_ones) <= 0.04 * len(blocks) and all(block[0] <= 20 for block in complex_ones), complex_ones


def functions_in(path):
    return [block for block in cc_visit(path.read_text()) if block.letter != "C"]


# These tell the system apart, or exist on only one.
SYSTEMS_OWN = re.compile(
    r"sys\.(platform|getwindowsversion)|platform\.(system|machine|uname)|ctypes\.(windll|WinDLL)"
    r"|os\.(name|uname|killpg|fork|exec\w+|chown|get\w?[ug]id|statvfs|confstr|sched_\w+|environb|add_dll_directory)"
    r"|signal\.SIG(HUP|KILL|PIPE|ALRM|BREAK)"
    r"|(import|from) (fcntl|grp|pwd|resource|msvcrt|winreg|gpuenv\.platform\.(posix|windows)\w*)"
)


def systems_own_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Import | ast.ImportFrom):
            text = ast.unparse(node).partition(" import ")[0]
            yield from [text] if SYSTEMS_OWN.fullmatch(text) else []


def test_only_the_platform_folder_asks_which_system_this_is():
    """A script that runs in a child, in another Python or with no packages, cannot import that folder."""
    asking = {
        (name, text)
        for name, tree in MODULES.items()
        if not name.startswith(("platform", "activation.templates")) and not name.endswith(("_child", "_probe"))
        for text in systems_own_in(tree)
    }
    assert asking == set()
    assert "sys.platform" in systems_own_in(MODULES["platform"])
