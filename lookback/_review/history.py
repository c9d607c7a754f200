"""The labels that images have had: those in the checkpoint, and the desk's answers, which may be newer."""

from collections.abc import Iterable
from typing import NamedTuple

import orjson

from lookback._review.checkpoint import find_entries
from lookback._review.folder import Folder
from lookback.core.asking.desk import Answer, Desk
from lookback.core.times import FOREVER


class Said(NamedTuple):
    time: int = 0
    label: str | None = None
    answer: Answer | None = None
    """None for a label that came another way than through the desk."""


class History:
    def __init__(self, folder: Folder, desk: Desk, ids: Iterable[str]) -> None:
        ids, self._classes = list(dict.fromkeys(ids)), folder.saved().classes
        self.entries = find_entries(folder.path, ids)
        self._said: dict[str, dict[int, Said]] = {id_: {} for id_ in ids}
        for id_, entry in self.entries.items():
            if entry.label_time is not None:
                earlier = [(time, label) for time, label in orjson.loads(entry.earlier or b"[]")]
                # A label that was seen, and is later than the one that stands, was rejected.
                self._said[id_] = {
                    time: self._renamed(time, label) for time, label in earlier if time < entry.label_time
                }
                self._said[id_][entry.label_time] = Said(entry.label_time, entry.label)
        for answer in desk.answers_for(ids):
            self.add(answer)

    def add(self, answer: Answer) -> None:
        if not self.was_rejected(answer):
            own = self._said[answer.id]
            own[answer.time] = own.get(answer.time, self._renamed(answer.time, answer.label))._replace(answer=answer)

    def standing(self, id_: str, before: int = FOREVER) -> Said:
        """The label that stands, or that stood before the given time."""
        own = self._said[id_]
        return own.get(max((time for time in own if time < before), default=-FOREVER), Said())

    def by_key(self, id_: str, key: str) -> Said | None:
        return next((said for said in self._said[id_].values() if said.answer and said.answer.key == key), None)

    def has_arrived(self, answer: Answer) -> bool:
        """Whether the learner has dealt with this answer, in one way or another."""
        return (entry := self.entries.get(answer.id)) is not None and entry.has_label_at(answer.time)

    def was_rejected(self, answer: Answer) -> bool:
        return self.has_arrived(answer) and (self.entries[answer.id].label_time or 0) < answer.time

    def _renamed(self, time: int, label: str | None) -> Said:
        return Said(time, label and self._classes.resolve(label))
