"""Asks for a share of a replay's images, as a team would that can label only so many."""

import math
from collections.abc import Callable
from dataclasses import asdict
from fractions import Fraction
from typing import Any

from lookback.core.asking.desk import Handout
from lookback.core.asking.listing import Listing, Offer
from lookback.core.settings.schema import Settings
from lookback.learner.asking.queue import Queue
from lookback.learner.model.model import Model
from lookback.learner.storage.waiting import Waiting
from lookback.learner.stream.ticks import Tick

_LOOKS_AN_IMAGE = 16
"""The waiting images are looked at anew once this share of their number has come, so each is scored this often."""


class ReplayAsker:
    def __init__(
        self,
        settings: Settings,
        queue: Queue,
        waiting: Waiting,
        model: Model,
        note: Callable[[list[Handout], int], None],
    ) -> None:
        self._queue, self._waiting, self._model, self._note = queue, waiting, model, note
        self._share, self._lapse = Fraction(str(settings.ask.share)), settings.duration(settings.ask.lapse)
        self._asked: dict[str, int] = {}
        """When each image that still waits was asked for. None is asked for twice."""
        self._chosen: list[Offer] = []
        self._dealt = self._looked_at = 0

    def ask(self, tick: Tick) -> list[str]:
        """The ids to ask for at the end of this tick."""
        queue, waiting = self._queue, self._waiting.images
        if not tick.images or (count := math.floor(self._share * queue.images) - self._dealt) <= 0:
            return []
        self._asked = {id_: time for id_, time in self._asked.items() if id_ in waiting}
        for id_ in [id_ for id_, time in self._asked.items() if tick.time - time > self._lapse]:
            self._waiting.remove(id_)  # Its label is not coming, so it no longer covers those like it.
        queue.out = self._asked
        self._chosen = [offer for offer in self._chosen if offer.id in waiting and offer.id not in self._asked]
        gap = len(waiting) / _LOOKS_AN_IMAGE
        if queue.audit_share < 1 and (len(self._chosen) < count or queue.images - self._looked_at >= gap):
            self._chosen, self._looked_at = queue.listing(count + math.ceil(gap * self._share)).chosen, queue.images
        audits = (
            queue.next_audits(count + len(self._asked) + _LOOKS_AN_IMAGE, queue.images) if queue.audit_share else []
        )
        audited = {offer.id for offer in audits[: math.ceil(count * queue.audit_share) + len(self._asked)]}
        listing = Listing([one for one in self._chosen if one.id not in audited], audits, audit_share=queue.audit_share)
        offers, labels = listing.deal(count, self._dealt, self._asked, ()), self._model.classes.labels.total()
        self._note([Handout.of(offer, 0, tick.time, None, labels, 0) for offer in offers], tick.index)
        ids = list(dict.fromkeys(offer.id for offer in offers if offer.is_shown))
        self._asked |= dict.fromkeys(ids, tick.time)
        self._dealt += len(ids)
        return ids

    def state_dict(self) -> dict[str, Any]:
        counts = self._dealt, self._looked_at
        return {"asked": list(self._asked.items()), "chosen": list(map(asdict, self._chosen)), "counts": counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._queue.out = self._asked = dict(state["asked"])
        self._chosen, (self._dealt, self._looked_at) = [Offer(**one) for one in state["chosen"]], state["counts"]
