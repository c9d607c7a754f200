"""What the queue offers at one moment, and the rule by which that is dealt out."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from lookback.core.formats.view_files import LISTING_FILE, read_view, write_view

Reason = Literal["unsure", "unfamiliar", "suspect", "audit"]
_SUSPECT_EVERY = 10


@dataclass(slots=True)
class Offer:
    id: str
    reason: Reason
    time: int | None = None
    source: str | None = None
    predicted: str | None = None
    """What the model would answer now. Never show an audit's to the person who labels it."""
    confidence: float | None = None
    similar: Sequence[tuple[str, str, float]] = ()
    """The most similar labeled images: the id, the label and the cosine of each."""
    label: str | None = None
    """The label that stands, if the image is a suspect."""
    group: int | None = None
    """Images that are much alike share this number."""
    draw: tuple[int, int, float] | None = None
    """For an audit that is not drawn yet: the start and size of its stretch of the stream, and its chance."""
    is_shown: bool = True
    """False for an audit that needs nobody's work, as its image is labeled, handed out or gone."""


@dataclass
class Listing:
    chosen: list[Offer] = field(default_factory=list)
    audits: list[Offer] = field(default_factory=list)
    suspects: list[Offer] = field(default_factory=list)
    """Each list has the first to ask for first. Audits are a fair sample only if they are taken in that order."""
    audit_share: float = 0
    lapse: int = 0
    classes: dict[str, int] = field(default_factory=dict)
    """The classes that the model can answer, each with its number of standing labels."""
    model_version: int = 0
    images: int = 0
    """How many images the run has had."""
    answers_taken: int = 0
    """The number of the last answer that the learner has taken from the desk."""
    is_complete: bool = False
    """Whether the suspects have been looked for since the labels last changed."""

    def write(self, folder: Path) -> int:
        return write_view(folder / LISTING_FILE, vars(self))

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (stored := read_view(folder / LISTING_FILE)):
            return None
        lists: dict[str, Any] = {
            name: [Offer(**one) for one in stored[name]] for name in ("chosen", "audits", "suspects")
        }
        return cls(**stored | lists)

    def only(self, reason: Reason) -> Self:
        return replace(
            self,
            chosen=[offer for offer in self.chosen if offer.reason == reason],
            audits=self.audits if reason == "audit" else [],
            suspects=self.suspects if reason == "suspect" else [],
        )

    def deal(
        self, count: int, dealt: int, out: Container[str], drawn: Container[str], alike: bool = False
    ) -> list[Offer]:
        """Up to `count` offers to show, among audits that are only to be recorded.

        `dealt` is how many were shown before. Nobody gets an image that is `out`, and no audit is `drawn` twice. With
        `alike`, the chosen images are those most like the first.

        >>> chosen, audits = [Offer(id_, "unsure") for id_ in "abcd"], [Offer(id_, "audit") for id_ in "xy"]
        >>> "".join(offer.id for offer in Listing(chosen, audits, audit_share=0.25).deal(9, 0, {"b"}, ()))
        'acdxy'
        """
        offers: list[Offer] = []
        chosen = [offer for offer in self.chosen if offer.id not in out]
        if alike and chosen:
            first = chosen[0]
            like = [offer for offer in chosen if offer.predicted == first.predicted]
            chosen = sorted(like, key=lambda offer: offer.group != first.group)
            # Audits and suspects must not fill up a batch that is short of like images.
            count = min(count, math.ceil(len(chosen) / max(1 - self.audit_share, 1 / count)))

        def shown_audits() -> Iterator[Offer]:
            for offer in {offer.id: offer for offer in self.audits}.values():
                is_shown, draw = offer.is_shown and offer.id not in out, None if offer.id in drawn else offer.draw
                if is_shown:
                    yield replace(offer, draw=draw)
                elif draw:
                    offers.append(replace(offer, is_shown=False))

        others, audits = iter(chosen), shown_audits()
        suspects: Iterator[Offer] = (offer for offer in self.suspects if offer.id not in out)
        for number in range(dealt, dealt + count):
            if int((number + 1) * self.audit_share + 1e-9) > int(number * self.audit_share + 1e-9):
                piles = audits, others, suspects
            else:
                piles = (suspects, others, audits) if number % _SUSPECT_EVERY == 1 else (others, audits, suspects)
            if not (offer := next(filter(None, (next(pile, None) for pile in piles)), None)):
                break
            offers.append(offer)
        return offers
