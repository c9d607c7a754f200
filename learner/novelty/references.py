"""A bounded sample of the labeled images, with which new images are compared.

Every class has an equal share, and every source a place, so that what is rare is still familiar. The images' digests
stand in for random numbers, so the sample needs no generator.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_LEAST_CHANCE = 1 / 32
"""However many labels a class has had, this share of its new ones is taken, so that the sample follows the stream."""
_LOTS = 1 << 20


class Reference(NamedTuple):
    id: str
    label: str
    source: str | None
    time: int
    slot: int | None
    input: bytes


class References:
    def __init__(self) -> None:
        self._by_id: dict[str, Reference] = {}
        self._by_class: dict[str, list[str]] = {}
        self._sources: Counter[str | None] = Counter()

    def __len__(self) -> int:
        return len(self._by_id)

    def __iter__(self) -> Iterator[Reference]:
        return iter(list(self._by_id.values()))

    def wants(self, label: str, source: str | None, digest: int, class_labels: int, capacity: int) -> bool:
        """Whether to take an image of a class that has had `class_labels` labels. This is reservoir sampling."""
        held = len(self._by_class.get(label, ()))
        return (
            len(self._by_id) < capacity
            or (held + 1) * len(self._by_class) < capacity
            or 2 * (self._sources[source] + 1) * len(self._sources) < capacity
            or digest % _LOTS < _LOTS * max(held / max(class_labels, 1), _LEAST_CHANCE)
        )

    def add(self, reference: Reference) -> None:
        self.remove(reference.id)
        self._by_id[reference.id] = reference
        self._by_class.setdefault(reference.label, []).append(reference.id)
        self._sources[reference.source] += 1

    def make_room(self, capacity: int, digest: int) -> None:
        """Drop images of the largest class, from the source that has most of that class."""
        while len(self._by_id) >= capacity:
            _, largest = max((len(ids), label) for label, ids in self._by_class.items())
            ids = self._by_class[largest]
            if len(self._sources) > 1:
                [(source, _)] = Counter(self._by_id[id_].source for id_ in ids).most_common(1)
                ids = [id_ for id_ in ids if self._by_id[id_].source == source]
            self.remove(ids[digest // _LOTS % len(ids)])

    def remove(self, id_: str) -> Reference | None:
        if reference := self._by_id.pop(id_, None):
            self._by_class[reference.label].remove(id_)
            if not self._by_class[reference.label]:
                del self._by_class[reference.label]
            self._sources[reference.source] -= 1
            if not self._sources[reference.source]:
                del self._sources[reference.source]
        return reference

    def state_dict(self) -> dict[str, Any]:
        inputs = np.frombuffer(b"".join([reference.input for reference in self]), np.uint8)
        return {"facts": [reference[:-1] for reference in self], "inputs": inputs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._by_id, self._by_class, self._sources = {}, {}, Counter()
        rows = np.split(state["inputs"], len(state["facts"])) if state["facts"] else []
        for facts, row in zip(state["facts"], rows, strict=True):
            self.add(Reference._make([*facts, row.tobytes()]))
