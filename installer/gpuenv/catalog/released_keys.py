"""Open a user's package recipe that states keys where earlier releases had them."""

from typing import Any

from gpuenv.catalog.package_entries import ANY_BACKEND
from gpuenv.catalog.sections import edited

Table = dict[str, Any]

_PACKAGE_KEYS = {
    "cpu_extras": ("cpu", "extras"),
    "cpu_variables": ("cpu", "variables"),
    "falls_back": ("cpu", "falls_back"),
    "optional_kernels": ("cpu", "optional_kernels"),
    "library_per_runtime": ("picks_library", "name"),
    "nearest_from": ("picks_library", "nearest_from"),
    "runtime_variables": ("picks_library", "variables"),
    "needs_compiler": ("system", "compiler"),
    "system_libraries": ("system", "libraries"),
    "substitute": ("substitutes", ANY_BACKEND),
}
_VARIANT_KEYS = {
    "ptx_only": ("ptx", "gpus"),
    "ptx_driver": ("ptx", "driver"),
    "needs_devel": ("sdk", "devel"),
    "beside_runtime": ("sdk", "wheels"),
    "build_requires": ("build", "requires"),
    "build_targets": ("build", "targets"),
    "headers": ("build", "headers"),
}


def with_current_keys(stated: Table, earlier: Table, entry: str) -> Table:
    """A package's keys, each in its present place. One that moved into a table leaves the rest of that table alone."""
    stated = dict(stated)
    if isinstance(stated.get("substitute_on"), dict):
        general = earlier.get("substitutes", {}).get(ANY_BACKEND, "")
        stated["substitutes"] = {ANY_BACKEND: general, **stated.pop("substitute_on")}
    if "variants" in stated:
        stated["variants"] = _current_variants(stated["variants"], entry)
    return _moved(stated, earlier, _PACKAGE_KEYS, entry)


def _current_variants(stated: Any, entry: str) -> Any:
    """`stated` is a list of variants, or the lists to add and to remove. The decoder refuses anything else."""
    if isinstance(stated, dict):
        return {edit: _current_variants(variants, entry) for edit, variants in stated.items()}
    if isinstance(stated, list):
        return [_current_variant(variant, entry) for variant in stated]
    return stated


def _current_variant(stated: Any, entry: str) -> Any:
    if not isinstance(stated, dict):
        return stated
    variant = dict(stated)
    for switch in ("needs_runtime", "needs_devel"):
        if variant.get(switch) is False:
            del variant[switch]
    if variant.get("needs_runtime") is True:
        del variant["needs_runtime"]
        variant.setdefault("sdk", {})
    return _moved(variant, {}, _VARIANT_KEYS, f"{entry}.variants")


def _moved(stated: Table, earlier: Table, places: dict[str, tuple[str, str]], entry: str) -> Table:
    current = dict(stated)
    for old, (name, key) in places.items():
        table = current.get(name, earlier.get(name, {}))
        if old in current and isinstance(table, dict):
            current[name] = table | {key: edited(table.get(key), current.pop(old), f"{entry}.{old}")}
    return current
