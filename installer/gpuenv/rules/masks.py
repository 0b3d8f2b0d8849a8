"""What visibility masks leave of a machine's GPUs."""

from collections.abc import Iterable, Sequence

MASK_ADVICE = "If a scheduler set it, ask it for a GPU; otherwise unset or correct it. gpuenv never widens a mask."


def visible_through(devices: Sequence[str], masks: Iterable[str]) -> Sequence[str] | None:
    """Each mask counts among what the one before left, up to its first invalid entry. None if one names UUIDs."""
    for mask in masks:
        visible = []
        for entry in map(str.strip, mask.split(",")):
            if entry.upper().startswith(("GPU-", "MIG-")):
                return None
            if not entry.isdecimal() or int(entry) >= len(devices):
                break
            visible.append(devices[int(entry)])
        devices = visible
    return devices
