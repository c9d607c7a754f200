"""The labeled examples that wait for an update."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Example(NamedTuple):
    id: str
    input: bytes
    class_index: int
    time: int
    """The image's event time."""
    loss: float
    margin: float
    """The probability that the prediction gave this class, less that of the best other."""
    slot: int | None = None
    """The image's place in the archive, if there is one."""


def pack_examples(examples: Sequence[Example]) -> dict[str, Any]:
    inputs = np.frombuffer(b"".join(example.input for example in examples), np.uint8)
    return {"inputs": inputs, "rest": [(example.id, *example[2:]) for example in examples]}


def unpack_examples(packed: dict[str, Any]) -> list[Example]:
    inputs = np.split(packed["inputs"], len(packed["rest"]) or 1)
    return [Example(id_, row.tobytes(), *rest) for row, (id_, *rest) in zip(inputs, packed["rest"], strict=False)]


class Pool:
    """Examples in order of arrival, with their numbers in columns so that a strategy scores them at once."""

    def __init__(self) -> None:
        self._examples: dict[int, Example] = {}
        self._serial_of: dict[str, int] = {}
        self._next_serial = 0
        self._serials = np.empty(0, np.int64)
        self.class_indices = np.empty(0, np.int64)
        self.times = np.empty(0, np.int64)
        self.losses = np.empty(0)
        self.margins = np.empty(0)

    def __len__(self) -> int:
        return len(self._examples)

    def __contains__(self, id_: str) -> bool:
        return id_ in self._serial_of

    def at(self, indices: Sequence[int] | NDArray[np.integer]) -> list[Example]:
        return [self._examples[serial] for serial in self._serials[indices].tolist()]

    def add(self, examples: Sequence[Example]) -> None:
        if not examples:
            return
        ids, _, class_indices, times, losses, margins, _ = zip(*examples, strict=True)
        serials = range(self._next_serial, self._next_serial + len(examples))
        self._next_serial = serials.stop
        self._examples.update(zip(serials, examples, strict=True))
        self._serial_of.update(zip(ids, serials, strict=True))
        self._serials = np.concatenate([self._serials, serials])
        self.class_indices = np.concatenate([self.class_indices, class_indices])
        self.times = np.concatenate([self.times, times])
        self.losses = np.concatenate([self.losses, losses])
        self.margins = np.concatenate([self.margins, margins])

    def take(self, indices: Sequence[int] | NDArray[np.integer]) -> list[Example]:
        taken = [self._examples.pop(serial) for serial in self._serials[indices].tolist()]
        for example in taken:
            del self._serial_of[example.id]
        keep = np.ones(len(self._serials), bool)
        keep[indices] = False
        self._serials, self.class_indices, self.times = self._serials[keep], self.class_indices[keep], self.times[keep]
        self.losses, self.margins = self.losses[keep], self.margins[keep]
        return taken

    def take_id(self, id_: str) -> Example | None:
        if id_ not in self._serial_of:
            return None
        return self.take([int(np.searchsorted(self._serials, self._serial_of[id_]))])[0]

    def take_all(self) -> list[Example]:
        return self.take(np.arange(len(self)))

    def state_dict(self) -> dict[str, Any]:
        return pack_examples(list(self._examples.values()))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.add(unpack_examples(state))
