"""Nested state as JSON and plain arrays. Unpacking runs no pickled code."""

import io
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lookback.core.errors import LookbackError

_NESTED = dict, list, tuple


class Packed(NamedTuple):
    """A copy, which another thread may write."""

    text: str
    arrays: list[NDArray[Any]]

    @property
    def size(self) -> int:
        return len(self.text) + sum(array.nbytes for array in self.arrays)

    def archive(self) -> bytes:
        np.savez(file := io.BytesIO(), *self.arrays)
        return file.getvalue()


def pack(state: dict[str, Any]) -> Packed:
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
        arrays.append(array.copy("A"))
        return {"$tensor" if isinstance(value, torch.Tensor) else "$array": f"arr_{len(arrays) - 1}"}

    _require_text_keys(state)
    return Packed(json.dumps(state, default=refer), arrays)


def _require_text_keys(value: Iterable[object]) -> None:
    """JSON would give a number's key back as text, and the resumed run would silently differ."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise LookbackError(
                    f"A checkpoint cannot hold a dict with the key {key!r} ({type(key).__name__}). Have the "
                    "strategy's state_dict() use only text keys, such as class names, or give a list of pairs."
                )
        value = value.values()
    for item in value:
        if isinstance(item, _NESTED):
            _require_text_keys(item)


def unpack(text: str | bytes, archive: bytes) -> dict[str, Any]:
    arrays = np.load(io.BytesIO(archive), allow_pickle=False)

    def resolve(value: dict[str, Any]) -> object:
        if "$tensor" in value:
            return torch.from_numpy(arrays[value["$tensor"]])
        return arrays[value["$array"]] if "$array" in value else value

    state: dict[str, Any] = json.loads(text, object_hook=resolve)
    return state
