"""conda's version ranges, in the form that rattler gives them, as the rest of gpuenv reads them."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.versions import major_minor, major_of, numbers

_OPERATORS = "<>=!~"
_MINORS = range(10)


def as_specifier(version: str | None) -> str:
    """The same range for pip, which has no `|`: of several, the newest counts, as conda would prefer it.

    Raises ValueError for a range that pip cannot express.
    """
    newest = max((version or "*").split("|"), key=lambda choice: numbers(choice.lstrip(_OPERATORS)))
    specifier = ",".join(_as_clause(clause) for clause in newest.split(",") if clause != "*")
    SpecifierSet(specifier)
    return specifier


def _as_clause(clause: str) -> str:
    if clause[0] in _OPERATORS:
        return clause
    start = Version(clause.removesuffix(".*"))
    # A whole version stays a pin, which `2.1.0.*` would not be taken for.
    return f"=={start}" if len(start.release) >= 3 or start.is_prerelease else f"=={start}.*"


def newest_runtime(version: str | None) -> str:
    """The newest runtime in a range, as `12` or `12.4`. It is empty for a range with no upper end."""
    specifier = as_specifier(version)
    if specifier.startswith("==") and "," not in specifier:
        return major_minor(specifier.lstrip("="))
    allowed = SpecifierSet(specifier)
    beyond = 1 + max((major_of(clause.version) for clause in allowed), default=0)
    if allowed.contains(str(beyond)):
        return ""
    for major in reversed(range(max(beyond - 3, 0), beyond)):
        if minors := [minor for minor in _MINORS if _allows_release(allowed, f"{major}.{minor}")]:
            return str(major) if minors[-1] == _MINORS[-1] else f"{major}.{minors[-1]}"
    return ""


def _allows_release(allowed: SpecifierSet, release: str) -> bool:
    return not (allowed & SpecifierSet(f"=={release}.*,>={release}")).is_unsatisfiable()
