"""Keeps a bounded set of the images that wait for a label, and lists which of them to ask for."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lookback.core.asking.desk import Handout
from lookback.core.asking.listing import Listing, Offer
from lookback.core.errors import BadRecordError
from lookback.core.events import EXPIRED, Rejection, digest
from lookback.core.formats.tables import AskRow
from lookback.core.image_bytes import ABSENT
from lookback.core.settings.schema import Settings
from lookback.core.times import SECOND
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.inputs import read_inputs
from lookback.learner.archive.records import FILES
from lookback.learner.asking.audits import Audits
from lookback.learner.asking.choosers import make_chooser
from lookback.learner.asking.offers import Offers
from lookback.learner.asking.suspects import Suspects
from lookback.learner.labels import LabelChange
from lookback.learner.model.model import Model
from lookback.learner.novelty.novelty import Novelty
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.storage.ledger import Ledger
from lookback.learner.storage.rows import Rows
from lookback.learner.storage.waiting import Waiting, WaitingImage
from lookback.learner.stream.ticks import Tick

_MOST_BYTES, _SLACK = 64 << 20, 1.125
_ADMITTED_AN_IMAGE, _ADMITTED_A_SECOND = 1 / 8, 1
"""Keeping an image takes time, so after the first `ask.size` only this many are kept: the most promising ones."""
_SPARE_AUDITS, _LEAST_LOTS, _MOST_OPEN_AUDITS, _UNDOABLE_AUDITS = 1.25, 128, 1024, 64
_ENCODED_AT_ONCE = 16


class Queue:
    def __init__(
        self, settings: Settings, model: Model, novelty: Novelty, waiting: Waiting, archive: Archive, ledger: Ledger
    ) -> None:
        ask, self._settings = settings.ask, settings
        self._model, self._novelty, self._waiting, self._archive = model, novelty, waiting, archive
        self.is_on = ask.size > 0 and bool(settings.live or ask.share or settings.archive.size)
        self._chooser = make_chooser(ask.choose)
        # Outside a replay that asks, audits alone would run out.
        self.audit_share = 1 if ask.choose == "random" and ask.share else ask.audit
        most_audited = 1 if ask.share else min(_SPARE_AUDITS * ask.audit, 1)
        self._audits = Audits(settings.seed, most_audited, max(math.ceil(ask.size * ask.audit), _LEAST_LOTS))
        self._open_audits: list[str] = []
        """Those that have been drawn, and whose images still wait or may again, after an undo."""
        self.suspects = Suspects(model, archive, ledger)
        self.out: Collection[str] = ()
        """The images whose labels are on their way. Whoever hands images out keeps this current."""
        self.images, self.changes = 0, 0
        """How many images the run has had, and how often the waiting images or the labels have changed."""
        self._allowance, self._allowed_at = float(ask.size), 0

    def on_predictions(self, tick: Tick, made: Predictions) -> None:
        if not self.is_on:
            return
        size, is_live, recipe = self._settings.ask.size, self._settings.live, self._model.encoder.recipe
        earned = len(made.images) * (1 if self._settings.ask.share else _ADMITTED_AN_IMAGE)
        earned += (tick.time - self._allowed_at) / SECOND * _ADMITTED_A_SECOND * is_live
        self._allowance, self._allowed_at = min(self._allowance + earned, 2 * size), tick.time
        for image, input_, chance, novelty in zip(
            made.images, made.features, made.estimates, made.novelties, strict=True
        ):
            lot, self.images = self._audits.lot(image.id), self.images + 1
            worth = (max(1 - (chance or 0), (novelty or 0) ** 8) + lot * 1000 % 1 / 4) * 0.8
            if self._audits.add(image.id, lot) or worth > 1 - 4 * self._allowance / size:
                self._allowance = max(self._allowance - 1, 0)
                kept = WaitingImage(image.id, image.time, image.source, self.images, worth, recipe, bytes(input_))
                self._waiting.add(kept, image.data if is_live else ABSENT)
        self.changes += 1
        if len(self._waiting.images) > _SLACK * self._capacity():
            self._thin()

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None:
        self.changes += 1  # Even a label that changes nothing may confirm a suspect.
        if not (self.is_on and changes):
            return
        for change in changes:
            if change.pair.label is not None:
                self._waiting.remove(change.pair.id)
            elif change.slot is not None and not self._settings.ask.share:
                self._put_back(change, change.slot)
        self.suspects.labels_changed(change.pair.id for change in changes)

    def on_rejections(self, rejections: Iterable[Rejection]) -> None:
        """A watched photo takes its label at any time. Any other image that has expired does not."""
        for one in () if self._settings.watches_in_process else rejections:
            if one.kind == "image" and one.reason == EXPIRED and one.id in self._waiting.images:
                self._waiting.remove(str(one.id))
                self.changes += 1

    def forget(self, ids: Iterable[str] = ()) -> None:
        """Drop these images, and all that was found among the labels, as after a rename."""
        for id_ in ids:
            self._waiting.remove(id_)
        self.suspects.labels_changed()
        self.changes += 1

    def note(self, handouts: Iterable[Handout], tick: int, rows: Rows) -> None:
        for one in handouts:
            if one.stretch is not None and one.stretch_images:
                self._audits.note_drawn(one.id, one.stretch, one.stretch_images)
                drawn = [*self._open_audits, one.id]
                older = [id_ for id_ in drawn[:-_UNDOABLE_AUDITS] if id_ in self._waiting.images]
                self._open_audits = older[-_MOST_OPEN_AUDITS:] + drawn[-_UNDOABLE_AUDITS:]
            facts = one.reason, one.person, one.predicted, one.labels, one.chance, one.stretch, one.stretch_images
            rows.of(AskRow).append(AskRow(one.id, tick, one.time, *facts))

    def next_audits(self, count: int, until: int) -> list[Offer]:
        """The open audits, and `count` more from the stream's first `until` images."""
        self._audits.cut(until)
        turns = [*((id_, None) for id_ in self._open_audits), *itertools.islice(self._audits.upcoming(until), count)]
        images = self._waiting.images
        return [Offer(id_, "audit", draw=draw, is_shown=id_ in images) for id_, draw in turns if draw or id_ in images]

    def listing(self, count: int, until: int | None = None, is_whole: bool = False) -> Listing:
        """The best `count` images. With `until`, only the stream's first images, and only those that are saved.

        A listing that `is_whole` has all the other images too, in case those run out or are given back.
        """
        model, waiting = self._model, self._waiting
        audit_count = self.images if is_whole else math.ceil(count * self.audit_share)
        audits = self.next_audits(audit_count, self.images if until is None else until)
        # People must not be shown the guess for an image that may yet be drawn.
        audited = {offer.id for offer in audits} | (self._audits.ids() if is_whole else set())
        classes = {name: model.classes.labels[name] for name in sorted(model.classes.active())}
        lapse = self._settings.duration(self._settings.ask.lapse)
        listing = Listing(
            [], audits, self.suspects.offers(), self.audit_share, lapse, classes, model.version, self.images
        )
        listing.is_complete = not self.suspects.batches_left
        if not waiting.images:
            return listing
        self._follow_encoder()
        recipe = model.encoder.recipe
        usable = [one for one in waiting.images.values() if until is None or waiting.is_saved(one.id)]
        usable.sort(key=lambda one: (one.number, one.id))
        if images := [one for one in usable if one.recipe == recipe]:
            offers = Offers(images, model, self._novelty)
            rng = np.random.default_rng([self._settings.seed, self.images, *b"ask"])
            rows = offers.choose(self._chooser, count, self.out, audited, rng)
            others = [at for at, one in enumerate(images) if is_whole or one.id in audited]
            others.sort(key=lambda at: (images[at].id not in self.out, -images[at].worth))
            described = {offer.id: offer for offer in offers.describe(list(dict.fromkeys(rows + others)))}
            listing.chosen = [offer for id_, offer in described.items() if id_ not in audited]
            listing.audits = [
                replace(described.get(one.id, one), reason="audit", draw=one.draw, is_shown=one.is_shown)
                for one in audits
            ]
        if is_whole:
            listed = {offer.id for offer in listing.chosen} | audited
            listing.chosen += [Offer(one.id, "unsure", one.time, one.source) for one in usable if one.id not in listed]
        return listing

    def _capacity(self) -> int:
        return max(min(self._settings.ask.size, _MOST_BYTES // self._model.encoder.input_bytes), 1)

    def _thin(self) -> None:
        """Each source keeps its most promising recent images, in equal numbers as far as it has them."""
        capacity, audited = self._capacity(), self._audits.ids().union(self._open_audits)
        by_source: defaultdict[tuple[bool, str | None], list[tuple[float, str]]] = defaultdict(list)
        for one in self._waiting.images.values():
            if one.id not in audited:
                worth = one.worth * 0.5 ** ((self.images - one.number) / (8 * capacity))
                by_source[one.id in self.out, one.source].append((-worth, one.id))
        ranked = sorted(
            (not is_out, rank, *item) for (is_out, _), own in by_source.items() for rank, item in enumerate(sorted(own))
        )
        for *_, id_ in ranked[max(capacity - len(self._waiting.images) + len(ranked), capacity // 2) :]:
            self._waiting.remove(id_)

    def _put_back(self, change: LabelChange, slot: int) -> None:
        """An image whose label is withdrawn waits again."""
        encoder, id_ = self._model.encoder, change.pair.id
        for input_ in read_inputs(self._archive, encoder, [slot], keep=False).values():
            image = WaitingImage(id_, change.pair.image_time, change.source, self.images, 1, encoder.recipe, input_)
            self._waiting.add(
                image, self._archive.read(FILES, [slot]).get(slot, ABSENT) if self._settings.live else ABSENT
            )

    def _follow_encoder(self) -> None:
        """After a promotion, make a few inputs anew from their pictures."""
        encoder, waiting = self._model.encoder, self._waiting
        recipe = encoder.recipe
        stale = (one for one in list(waiting.images.values()) if one.recipe != recipe and waiting.is_saved(one.id))
        for one in itertools.islice(stale, _ENCODED_AT_ONCE if self._settings.live else 0):
            picture, self.changes = waiting.picture(one.id) or b"", self.changes + 1
            waiting.remove(one.id)
            with contextlib.suppress(BadRecordError):
                waiting.add(replace(one, recipe=recipe, input=encoder.encode_file(picture, digest(picture))), picture)

    def state_dict(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "allowance": (self._allowance, self._allowed_at),
            "audits": self._audits.state_dict(),
            "open_audits": self._open_audits,
        }

    def load_state_dict(self, state: dict[str, Any] | None, images: int) -> None:
        """`images` is how many the run has had. One that had no queue until now has no `state`."""
        self._waiting.load()
        self.suspects.labels_changed()
        self.images = images
        if not state or state["images"] != images:
            self._audits.begin_at(images)
            return
        self._open_audits, (self._allowance, self._allowed_at) = state["open_audits"], state["allowance"]
        self._audits.load_state_dict(state["audits"])
