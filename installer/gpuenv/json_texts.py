"""Change the texts inside JSON data, where no escape hides what they say."""

from collections.abc import Callable
from typing import Any


def map_texts(data: Any, change: Callable[[str], str]) -> Any:
    """The same data with `change` applied to each text that is not a key."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {key: map_texts(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [map_texts(item, change) for item in data]
    return data
