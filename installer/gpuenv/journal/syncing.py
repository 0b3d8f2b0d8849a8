"""Have the disk hold what a change wrote, before the change counts as made."""

import ctypes
import os
from pathlib import Path


def sync_file_system(folder: Path) -> None:
    """One call covers all of a change's files, and unlike `os.sync` waits for no other disk or network mount."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(descriptor)
