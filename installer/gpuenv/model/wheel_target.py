"""The Python and the platform that wheels are chosen for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from packaging.markers import Marker
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

from gpuenv.model.platforms import LINUX, PLATFORMS, PlatformName
from gpuenv.urls import file_name
from gpuenv.versions import major_minor, numbers

_GLIBCS_THAT_UV_NAMES = (17, 28, *range(31, 41))
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class WheelTarget:
    python: str
    machine: str
    glibc: str
    platform: PlatformName = LINUX

    @cached_property
    def _glibc_minor(self) -> int:
        minor = max(numbers(self.glibc or "2.17")[1], 17)
        return max(known for known in _GLIBCS_THAT_UV_NAMES if known <= minor)

    @property
    def uv_platform(self) -> str:
        return PLATFORMS[self.platform].uv_platform or f"{self.machine}-manylinux_2_{self._glibc_minor}"

    def _platform_tags(self) -> list[str]:
        if only := PLATFORMS[self.platform].wheel_tag:
            return [only]
        names: list[str] = []
        for minor in range(self._glibc_minor, 4, -1):
            names += filter(None, (f"manylinux_2_{minor}", _OLD_NAMES.get(minor)))
        return [f"{name}_{self.machine}" for name in (*names, "linux")]

    @cached_property
    def tags(self) -> list[Tag]:
        """Those that install there, the most specific first."""
        platforms = self._platform_tags()
        version, abi = numbers(self.python)[:2], "cp" + major_minor(self.python).replace(".", "")
        return [*cpython_tags(version, [abi], platforms), *compatible_tags(version, abi, platforms)]

    @cached_property
    def _ranks(self) -> dict[Tag, int]:
        return {tag: rank for rank, tag in enumerate(self.tags)}

    @property
    def markers(self) -> dict[str, str]:
        """What differs from the markers of gpuenv's own process."""
        return {
            "python_version": major_minor(self.python),
            "python_full_version": self.python,
            "implementation_version": self.python,
            "platform_machine": self.machine,
            **PLATFORMS[self.platform].markers,
        }

    def meets(self, marker: str, extra: str = "") -> bool:
        """Whether a requirement with this marker applies there. An empty one always does."""
        return not marker or Marker(marker).evaluate({**self.markers, "extra": extra})

    def accepts(self, tags: Iterable[Tag]) -> bool:
        return any(tag in self._ranks for tag in tags)

    def is_for_the_system(self, url: str) -> bool:
        """Whether that wheel would install there with the right Python."""
        platforms = file_name(url).removesuffix(".whl").rpartition("-")[2].split(".")
        return not {"any", *self._platform_tags()}.isdisjoint(platforms)

    def best_wheel(self, urls: Iterable[str]) -> str | None:
        """The one that an installer would take: the most specific tag, then the highest build number."""
        ranked = []
        for url in urls:
            try:
                _, _, build, tags = parse_wheel_filename(file_name(url))
            except ValueError:
                continue
            if self.accepts(tags):
                ranked.append((-min(self._ranks[tag] for tag in tags if tag in self._ranks), build, url))
        return max(ranked)[2] if ranked else None
