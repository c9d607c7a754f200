"""Keeps the model's guess at an audit from the page, and makes a learning curve of the answered audits."""

import threading
from collections.abc import Sequence
from typing import Any

from lookback._review.folder import Folder
from lookback._review.history import History
from lookback.core.asking.audit_estimate import LEAST_AUDITS, wilson_interval
from lookback.core.asking.desk import Desk, Handout

_LEAST_WINDOW, _MOST_POINTS = 20, 60


class Audits:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._handouts: dict[str, Handout] = {}
        """The last handout of each audit."""
        self._read = 0

    def blind(self, desk: Desk) -> set[str]:
        """The images that are audits or are about to be, and have no answer."""
        listing = self._folder.listing()
        ids = self._handed_out(desk).keys() | {
            offer.id for offer in (listing.audits if listing else ()) if offer.is_shown
        }
        return ids - {id_ for id_, answer in desk.latest_answers(ids).items() if answer.label}

    def curve(self) -> dict[str, Any]:
        with self._folder.desk() as desk:
            handouts = sorted(self._handed_out(desk).values())
            history, leased = History(self._folder, desk, (one.id for one in handouts)), desk.leased()
        resolve, labels = (
            self._folder.saved().classes.resolve,
            {one.id: history.standing(one.id).label for one in handouts},
        )
        scores = [
            (one.labels, resolve(one.predicted) == labels[one.id])
            for one in handouts
            if one.predicted and labels[one.id]
        ]
        unanswered = sum(not label and id_ not in leased for id_, label in labels.items())
        return {
            "points": learning_curve(scores),
            "audits": len(scores),
            "least": LEAST_AUDITS,
            "unanswered": unanswered,
        }

    def _handed_out(self, desk: Desk) -> dict[str, Handout]:
        with self._lock:
            while handouts := desk.handouts_after(self._read):
                self._read = handouts[-1].number
                self._handouts |= {one.id: one for one in handouts if one.reason == "audit" and one.is_shown}
            return dict(self._handouts)


def learning_curve(scores: Sequence[tuple[int, bool]]) -> list[dict[str, float]]:
    """Each score is the number of labels that the model had, and whether it was right about the next audit.

    A point covers the later half of the audits so far, so that the early model's mistakes drop out.

    >>> last = learning_curve([(5 * n, n >= 30) for n in range(60)])[-1]
    >>> last["since"], last["labels"], last["audits"], last["accuracy"], round(last["low"], 2)
    (150, 295, 30, 1.0, 0.89)
    """
    points = {}
    for end in reversed(range(len(scores), LEAST_AUDITS - 1, -(len(scores) // _MOST_POINTS + 1))):
        window = scores[max(end - max(end // 2, _LEAST_WINDOW), 0) : end]
        accuracy = sum(is_right for _, is_right in window) / len(window)
        low, high = wilson_interval(accuracy, len(window))
        span = {"since": window[0][0], "labels": window[-1][0], "audits": len(window)}
        points[span["labels"]] = {**span, "accuracy": accuracy, "low": low, "high": high}
    return list(points.values())


def without_guesses(value: Any, blind: set[str]) -> Any:
    """A body of the dashboard, without its cards of these images.

    >>> without_guesses({"images": [{"id": "a", "predicted": "cat"}, {"id": "b", "predicted": "dog"}]}, {"a"})
    {'images': [{'id': 'b', 'predicted': 'dog'}]}
    """

    def is_blind(one: Any) -> bool:
        return isinstance(one, dict) and one.get("id") in blind and not (one.get("label") or one.get("standing"))

    if is_blind(value):
        return {"id": value["id"], "picture": value.get("picture", False)}
    if isinstance(value, dict):
        return {key: without_guesses(one, blind) for key, one in value.items()}
    if isinstance(value, list):
        return [without_guesses(one, blind) for one in value if not is_blind(one)]
    return value
