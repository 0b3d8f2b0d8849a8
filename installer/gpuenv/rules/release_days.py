"""When the framework's releases came out."""

from datetime import date, timedelta

from gpuenv.catalog.survey import load_signs
from gpuenv.model.builds import Build
from gpuenv.versions import major_minor, numbers


def day_of_release(build: Build) -> str:
    """That of its first patch. One that is newer than the table is of today."""
    released = load_signs().framework[build.package].released
    later = (day for release, day in released.items() if numbers(release) >= numbers(major_minor(build.release)))
    return min(later, default=date.today().isoformat())


def day_of_extensions(build: Build) -> str:
    """By then, most packages that are built against it have caught up."""
    return (date.fromisoformat(day_of_release(build)) + timedelta(days=45)).isoformat()


def distance_from(day: str, build: Build) -> tuple[bool, int]:
    """Lower is nearer: the newest release of that day, then earlier ones, then the oldest of the later ones."""
    days = (date.fromisoformat(day_of_release(build)) - date.fromisoformat(day)).days
    return days > 0, abs(days)
