"""Keep install.sh from removing the copy of gpuenv that this process runs from."""

import contextlib
import os
import sys
from collections.abc import Sequence

from gpuenv.platform import PLATFORM

_MARK = "gpuenv-install.log"


def hold_own_copy(arguments: Sequence[str]) -> None:
    """Share a lock on the copy until this process ends. install.sh leaves a locked copy to the next update.

    A copy that install.sh did not make has no such file, and a file system may have no locks.
    """
    if "self" in arguments[:1]:  # An update replaces the very copy that runs it.
        return
    with contextlib.suppress(OSError):
        PLATFORM.hold_shared(os.path.join(sys.prefix, _MARK))
