"""Limits how deeply JSON from outside may nest. Python's `repr`, `str` and `==` fail on a value that is too deep."""

from typing import Any

import orjson

MAX_DEPTH = 100


def load_json(data: bytes) -> Any:
    """Raises `ValueError` if the data is not JSON in UTF-8, or is too deep."""
    value = orjson.loads(data)
    return value if len(data) <= 2 * MAX_DEPTH else shallow(value)  # Each level takes two bytes.


def shallow(value: Any) -> Any:
    """Return the parsed JSON unchanged. Raises `ValueError` if it is too deep."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)]
        if not containers:
            return value
        level = [item for container in containers for item in container]
    raise ValueError(f"its lists and objects nest more than {MAX_DEPTH} deep")
