"""The classes that a model knows. A class's index is its column in the classifier's output."""

from collections import Counter
from collections.abc import Sequence

from lookback.core.errors import BadRecordError


class Classes:
    def __init__(self, names: Sequence[str], limit: int) -> None:
        self.names = list(names)
        """In order of index. The list only grows."""
        self.standing = Counter(names)
        """How many labels stand for each name. An inherited class starts at one, so that withdrawals never empty it."""
        self._limit = limit
        self._indices = {name: index for index, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self.names)

    def add(self, name: str) -> int:
        """The index of a class, which is added if it is new. Raises `BadRecordError` past the limit."""
        if name not in self._indices:
            if len(self.names) >= self._limit:
                raise BadRecordError(
                    "too_many_classes",
                    f"{name!r} would be one more than the {len(self.names)} classes of model.max_classes. "
                    "Check its spelling, or start a run with a higher limit.",
                )
            self._indices[name] = len(self.names)
            self.names.append(name)
        return self._indices[name]

    def index(self, name: str) -> int:
        """The index of a class. An unknown name gets one that no class will ever have."""
        return self._indices.get(name, self._limit)

    def relabel(self, old: str | None, new: str | None) -> int | None:
        """Count a label that replaces another. Returns the old class's index if it has no label left.

        >>> classes = Classes([], limit=9)
        >>> classes.add("typo"), classes.relabel(None, "typo"), classes.relabel("typo", "cat")
        (0, None, 0)
        """
        if new is not None:
            self.standing[new] += 1
        if old is None:
            return None
        self.standing[old] -= 1
        return None if self.standing[old] else self._indices.get(old)

    def without_labels(self) -> list[int]:
        return [index for index, name in enumerate(self.names) if not self.standing[name]]
