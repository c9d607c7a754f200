"""Nested state as JSON and plain arrays. Unpacking runs no pickled code."""

import io
import json
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lookback.core.errors import LookbackError


def pack(state: dict[str, Any]) -> tuple[str, bytes]:
    arrays: list[NDArray[Any]] = []

    def refer(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        array = value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
        if not isinstance(array, np.ndarray) or array.dtype.hasobject:
            raise LookbackError(
                f"A checkpoint cannot hold a {type(value).__name__}. Have the strategy's state_dict() "
                "return only JSON values, numeric NumPy arrays and tensors."
            )
        arrays.append(array)
        return {"$tensor" if isinstance(value, torch.Tensor) else "$array": f"arr_{len(arrays) - 1}"}

    _require_text_keys(state)
    text, archive = json.dumps(state, default=refer), io.BytesIO()
    np.savez(archive, *arrays)
    return text, archive.getvalue()


def _require_text_keys(value: object) -> None:
    """JSON would give a number's key back as text, and the resumed run would silently differ."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise LookbackError(
                    f"A checkpoint cannot hold a dict with the key {key!r} ({type(key).__name__}). Have the "
                    "strategy's state_dict() use only text keys, such as class names, or give a list of pairs."
                )
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _require_text_keys(item)


def unpack(text: str, archive: bytes) -> dict[str, Any]:
    arrays = np.load(io.BytesIO(archive), allow_pickle=False)

    def resolve(value: dict[str, Any]) -> object:
        if "$tensor" in value:
            return torch.from_numpy(arrays[value["$tensor"]])
        return arrays[value["$array"]] if "$array" in value else value

    state: dict[str, Any] = json.loads(text, object_hook=resolve)
    return state
