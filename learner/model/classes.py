"""The classes that a model knows. A class's index is its place: its column in the classifier's output."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from lookback.core.errors import BadRecordError
from lookback.core.settings.model import DecisionSettings

NO_PLACE = 1 << 30
"""The index of a class that has no place yet."""
_INHERITED_LABELS = 1000
"""What a class that came with the model is taken to have had, since nobody knows."""
_VACANT = ""
"""The name of a place whose class was merged into another."""


class Classes:
    """A class is *active* while a label of it stands, or if it came with the model. Only active ones are answered."""

    def __init__(self, names: Sequence[str], limit: int) -> None:
        """The given classes came with the model."""
        self.names = list(names)
        """In order of index."""
        self.inherited = set(names)
        self.labels: Counter[str] = Counter()
        """How many labels stand for each name. A name with none has no entry."""
        self.renames: list[tuple[str, str]] = []
        self._limit = limit
        self._indices = {name: index for index, name in enumerate(names)}
        self._new_names: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self.names)

    def is_active(self, name: str) -> bool:
        return name in self.labels or name in self.inherited

    def size(self, name: str) -> int:
        """About how many labels the model has had of a class."""
        return self.labels[name] + _INHERITED_LABELS * (name in self.inherited)

    def active(self) -> set[str]:
        return self.inherited | self.labels.keys()

    @cached_property
    def answers(self) -> list[str | None]:
        """The names in order of index, with None for each place that may not be answered."""
        return [name if self.is_active(name) else None for name in self.names]

    def index(self, name: str) -> int:
        return self._indices.get(name, NO_PLACE)

    def resolve(self, name: str) -> str:
        """The name that a class has today.

        >>> classes = Classes(["cta", "dog"], limit=9)
        >>> classes.rename("cta", "kat"), classes.rename("kat", "cat"), classes.resolve("cta"), classes.names
        (None, None, 'cat', ['cat', 'dog'])
        """
        return self._new_names.get(name, name)

    def under_new_names(self, decision: DecisionSettings) -> DecisionSettings:
        """The thresholds and costs, with each following its class's renames. One under today's name wins."""
        if not self._new_names:
            return decision
        update = {}
        for key, values in (("threshold", decision.threshold), ("cost", decision.cost)):
            kept = {name: value for name, value in values.items() if name not in self._new_names}
            update[key] = {self.resolve(name): value for name, value in values.items()} | kept
        return decision.model_copy(update=update)

    def require_room(self, name: str, replaces: str | None) -> None:
        """Raises `BadRecordError` if a label of this class would make one active class too many."""
        if self.is_active(name) or (replaces and self.labels[replaces] == 1 and replaces not in self.inherited):
            return
        if (active := len(self.active())) >= self._limit:
            raise BadRecordError(
                "too_many_classes",
                f"{name!r} would be one more than the {active} classes of model.max_classes. Check its spelling. "
                "Or merge classes with `lookback classes`, or restart with a higher limit, and send the label again.",
            )

    def add(self, name: str, is_taught: Callable[[str], bool] = lambda name: False) -> int:
        """Give a new class a place. At the limit, it takes that of a class which the model no longer holds."""
        index = len(self.names)
        if index >= self._limit:
            idle = (at for at, answer in enumerate(self.answers) if answer is None and not is_taught(self.names[at]))
            index = next(idle, index)
        self._set_name(index, name)
        return index

    def relabel(self, old: str | None, new: str | None) -> int | None:
        """Count a label that replaces another. Returns the old class's index if it is no longer active.

        >>> classes = Classes([], limit=9)
        >>> classes.add("typo"), classes.relabel(None, "typo"), classes.relabel("typo", "cat"), classes.answers
        (0, None, 0, [None])
        """
        if new is not None:
            if new not in self.labels:
                self._changed()
            self.labels[new] += 1
        if old is None or old not in self.labels:
            return None
        self.labels[old] -= 1
        if self.labels[old]:
            return None
        del self.labels[old]
        self._changed()
        return None if old in self.inherited else self._indices.get(old)

    def rename(self, old: str, new: str) -> tuple[int, int] | None:
        """Returns the indices of the two classes if both have a place. The classifier must then merge them."""
        self.renames.append((old, new))
        self._follow(old, new)
        if old in self.labels:
            self.labels[new] += self.labels.pop(old)
        if old in self.inherited:
            self.inherited = self.inherited - {old} | {new}
        source, target = self._indices.get(old), self._indices.get(new)
        self._changed()
        if source is not None:
            self._set_name(source, new if target is None else _VACANT)
        return None if source is None or target is None else (source, target)

    def state_dict(self) -> dict[str, Any]:
        return {
            "classes": self.names,
            "inherited": sorted(self.inherited),
            "labels": sorted(self.labels.items()),
            "renames": self.renames,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.names, self.inherited = list(state["classes"]), set(state["inherited"])
        self._indices = {name: index for index, name in enumerate(self.names) if name != _VACANT}
        self.renames, self._new_names = [(old, new) for old, new in state["renames"]], {}
        for old, new in self.renames:
            self._follow(old, new)
        self.set_labels(Counter(dict(state["labels"])))

    def inherit(self, keep_renames: bool) -> None:
        """Begin a new run, in which the active classes came with the model."""
        changes = {"inherited": self.active(), "labels": [], "renames": self.renames if keep_renames else []}
        self.load_state_dict(self.state_dict() | changes)

    def set_labels(self, labels: Counter[str]) -> None:
        self.labels = +labels
        self._changed()

    def _follow(self, old: str, new: str) -> None:
        """A name that is given to a class means that class, even if it was once another's."""
        earlier = {name: new if now == old else now for name, now in self._new_names.items() if name != new}
        self._new_names = earlier | {old: new}

    def _set_name(self, index: int, name: str) -> None:
        if index < len(self.names):
            self._indices.pop(self.names[index], None)
        self.names[index : index + 1] = [name]
        if name != _VACANT:
            self._indices[name] = index
        self._changed()

    def _changed(self) -> None:
        self.__dict__.pop("answers", None)
