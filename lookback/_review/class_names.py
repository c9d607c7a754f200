"""The classes that a person can choose, and the rules for a new name."""

import unicodedata
from collections import Counter
from collections.abc import Collection

from lookback._pipeline.control import carry_out
from lookback._review.folder import Folder
from lookback.core import times
from lookback.core.asking.desk import Desk
from lookback.core.errors import BadRecordError
from lookback.core.kafka.wire import class_name
from lookback.learner.control.mailbox import Request

_ON_ITS_WAY, _MOST_ON_THEIR_WAY = 3 * times.SECOND, 500
"""On Kafka, an answer that the learner has passed on takes a moment to come back as a label."""


def known_classes(folder: Folder, desk: Desk | None) -> dict[str, int]:
    """Each class with its number of labels. One that only the latest answers name has 0."""
    saved, listing, counts = folder.saved(), folder.listing(), Counter[str]()
    listed = listing.classes if listing else {name: saved.classes.labels[name] for name in saved.classes.active()}
    for name, count in listed.items():
        counts[saved.classes.resolve(name)] += count
    if desk:
        taken, recent = (listing and listing.answers_taken) or saved.answers, times.now() - _ON_ITS_WAY
        for answer in {one.id: one for one in desk.answers_after(taken - _MOST_ON_THEIR_WAY)}.values():
            if answer.label and (answer.number > taken or answer.time > recent):
                counts[saved.classes.resolve(answer.label)] += 0
    return dict(sorted(counts.items()))


def same_class(name: str, classes: Collection[str]) -> str | None:
    """The class that this name spells, apart from case and spaces.

    >>> same_class("Tin  can", ["glass", "tin can"]), same_class("Cat", ["cat", "Cat"]), same_class("tin", ["tin can"])
    ('tin can', 'Cat', None)
    """
    return name if name in classes else next((other for other in classes if _folded(other) == _folded(name)), None)


def checked_name(text: str) -> str:
    """Raises `BadRecordError` if no class may have this name."""
    return str(class_name(text))


def rename_class(folder: Folder, old: str, text: str, may_merge: bool) -> dict[str, str]:
    """A merge cannot be undone. So unless `may_merge`, this only returns the class that it `would_merge` into."""
    with folder.desk() as desk:
        classes = known_classes(folder, desk)
    name = checked_name(text)
    other = same_class(name, classes.keys() - {old})
    if name == old:
        raise BadRecordError("unchanged", "The class already has this name.")
    if folder.learner()["state"] == "starting":  # Doing it here would lock the learner out.
        raise BadRecordError("starting", "The learner is starting. Try again when it runs.")
    if other and not may_merge:
        return {"would_merge": other}
    carry_out(folder.path, Request(renames=[(old, other or name)]))
    return {"name": other or name}


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
