"""Source packages that cannot tell their needs until the framework and the compiler are there."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import build_failure
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Locked
from gpuenv.model.requested import Requested
from gpuenv.privacy import revealed, without_login
from gpuenv.solve.compiling import Unbuilt


class UnreadSources:
    """A release on an index gets an empty stand-in. A folder or URL is left out, and added at install."""

    def __init__(self, stand_ins: StandIns, releases: Iterable[Locked], failures: dict[str, str]) -> None:
        """`failures` has the output for each `name==version` that failed before, and gains those that fail now."""
        self._stand_ins, self._failures = stand_ins, failures
        self._releases: dict[str, Locked] = {}
        self.places: list[Requested] = []
        self.needs_framework = False
        for release in releases:
            self._stand_in_for(release)
        for release in map(_release_called, failures):
            stand_ins.add(release.name, release.version)

    def _stand_in_for(self, release: Locked) -> None:
        self._releases[release.name] = replace(release, tells_needs=False)
        self._stand_ins.add(release.name, release.version)

    def pins(self) -> list[str]:
        return [f"{release.name}=={release.version}" for release in self._releases.values()]

    def others(self, roots: Iterable[str]) -> list[str]:
        """The roots that uv can be asked for."""
        left_out = set(map(str, self.places))
        return [root for root in roots if root not in left_out]

    def within(self, packages: Mapping[str, Locked]) -> dict[str, Locked]:
        """uv's answer, with the real releases in place of their stand-ins."""
        for subject, said in self._failures.items():
            release = _release_called(subject)
            if release.name in packages and packages[release.name].version == release.version:
                self._releases.setdefault(release.name, release)
                self.needs_framework |= _names_the_framework(said)
        real = {
            name: replace(release, required_by=packages[name].required_by)
            for name, release in self._releases.items()
            if name in packages and packages[name].version == release.version
        }
        return {**packages, **real}

    def set_aside(
        self, failure: Unbuilt, roots: Sequence[Requested], failure_alone: Callable[[Requested], str | None]
    ) -> None:
        """Raises the build's own error if it is none that can wait."""
        suspects = [root for root in roots if root.location and root not in self.places]
        said = self._by_name(failure, suspects) if failure.message else self._by_trial(failure, suspects, failure_alone)
        self.needs_framework |= _names_the_framework(said)

    def _by_name(self, failure: Unbuilt, suspects: Sequence[Requested]) -> str:
        name, pinned, _ = failure.message.partition("==")
        if located := [root for root in suspects if _is_called(failure.message, root)]:
            # One folder may lie in another, or begin with its name.
            self.places.append(min(located, key=lambda root: len(root.location)))
        elif pinned and name not in self._releases:
            self._stand_in_for(_release_called(failure.message))
            self._failures[failure.message] = failure.output
        else:
            raise build_failure(failure.output)
        return failure.output

    def _by_trial(
        self, failure: Unbuilt, suspects: Sequence[Requested], failure_alone: Callable[[Requested], str | None]
    ) -> str:
        """uv names no folder or URL that has not told its name yet."""
        outputs = {root: output for root in suspects if (output := failure_alone(root))}
        # If none fails alone, the empty stand-in of an installed build tool got into the build.
        outputs = outputs or {root: failure.output for root in suspects if not root.name}
        if not outputs:
            raise build_failure(failure.output)
        self.places += outputs
        return "\n".join(outputs.values())


def _release_called(subject: str) -> Locked:
    name, _, version = subject.partition("==")
    return Locked(name, version, from_source=True, tells_needs=False)


def _names_the_framework(said: str) -> bool:
    return bool(re.search(rf"\b{FRAMEWORK.name}\b", said))


def _is_called(subject: str, root: Requested) -> bool:
    """`subject` is `name @ url`, `name==version` or a URL."""
    name, place = re.split(r"[ =]", subject)[0], subject.rpartition(" @ ")[2]
    return root.name == name or without_login(revealed(root.location)).startswith(place)
