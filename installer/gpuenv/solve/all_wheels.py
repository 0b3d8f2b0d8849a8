"""The wheels that a release has for any Python, which uv's answer for one Python leaves out."""

from collections.abc import Iterable, Iterator, Sequence

from gpuenv.clients.uv import Uv
from gpuenv.model.lock import Locked
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.solve.compiling import Question, Resolver, Unbuilt, Unsolved


def with_all_wheels(pins: Sequence[str], resolver: Resolver, uv: Uv, may_build: bool = False) -> Iterator[Locked]:
    """One that is gone tells nothing. Nor does one without wheels, unless its metadata may be built."""
    if not pins:
        return
    # Under this marker no pin's own floor for Python is in the way, and uv still lists the wheels for all.
    roots = [f"{pin} ; python_version >= '3.14'" for pin in pins]
    question = Question(roots, options=["--no-deps"] if may_build else ["--no-deps", "--no-build"], anywhere=True)
    try:
        yield from resolver.ask(uv, question).packages.values()
    except (Unsolved, Unbuilt):
        for half in (pins[: len(pins) // 2], pins[len(pins) // 2 :]) if len(pins) > 1 else ():
            yield from with_all_wheels(half, resolver, uv, may_build)


def is_for_other_pythons(release: Locked, target: WheelTarget) -> bool:
    """Its source seldom compiles for a Python that came after it."""
    return any(map(target.is_for_the_system, release.wheels)) and not target.best_wheel(release.wheels)


def sources_for_other_pythons(packages: Iterable[Locked], resolver: Resolver, uv: Uv) -> list[str]:
    """Those that uv took as source, since it does not mind that they were never built for this Python."""
    sources = [package for package in packages if package.from_source and not package.direct]
    releases: list[Locked] = []
    for is_built in (True, False):  # Metadata that has been built is in uv's cache.
        pins = [f"{source.name}=={source.version}" for source in sources if source.tells_needs == is_built]
        releases += with_all_wheels(pins, resolver, uv, may_build=is_built)
    return [release.name for release in releases if is_for_other_pythons(release, resolver.target)]
