"""Keep a power cut's damage from coming back through uv's cache."""

from collections.abc import Callable, Collection

from gpuenv.apply.wheels import Staged
from gpuenv.clients.uv import Uv
from gpuenv.environment.distributions import read_distributions
from gpuenv.environment.emptied import emptied_files
from gpuenv.plan.model import Plan


def staged_whole(stage: Callable[[], Staged | None], plan: Plan, uv: Uv) -> Staged | None:
    """Stage wheels, and once more if any arrive damaged. Installed files are hard links to those in uv's cache."""
    evict_damaged(plan, uv)
    staged = stage()
    damaged = emptied_files(staged.incoming.values()) if staged else {}
    if not damaged:
        return staged
    _evict(uv, damaged)
    return stage()


def evict_damaged(plan: Plan, uv: Uv) -> None:
    """Take the damaged packages that the plan replaces out of uv's cache, which also gives uv their metadata."""
    _evict(uv, emptied_files(read_distributions(plan.prefix.site).values(), plan.packages.replace))


def _evict(uv: Uv, names: Collection[str]) -> None:
    if names:
        # The damaged entries serve nobody, and without --force uv would wait for every `uv run` to end.
        uv.run("cache", "clean", "--force", *names)
