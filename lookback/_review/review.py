"""What the labeling page may ask of one run. Each method gives the body of one route, and any thread may call it."""

import contextlib
import threading
from dataclasses import replace
from typing import Any

from lookback._review import notices
from lookback._review.answers import save_answers
from lookback._review.audits import Audits, without_guesses
from lookback._review.checkpoint import read_examples, read_file
from lookback._review.class_names import known_classes, rename_class
from lookback._review.folder import Folder
from lookback._review.history import History
from lookback._review.messages import Answers, GiveBack, Pulse, Rename, Take
from lookback.core import times
from lookback.core.asking.desk import Desk
from lookback.core.asking.listing import Listing, Offer
from lookback.core.asking.pictures import run_picture
from lookback.core.asking.public import public_fields
from lookback.core.errors import BadRecordError

_LEASE = 180 * times.SECOND
_EXAMPLES_A_PAGE, _RECENT_ANSWERS = 48, 500
_SMALL_SIDE, _LARGE_SIDE = 320, 2048
_DECODED_AT_ONCE = 2

Body = dict[str, Any]


class Review:
    def __init__(self, folder: Folder) -> None:
        self.folder, self._audits = folder, Audits(folder)
        self._decoding = threading.Semaphore(_DECODED_AT_ONCE)

    def pulse(self, pulse: Pulse) -> Body:
        """All that the page keeps current. It asks about once a second."""
        folder = self.folder
        about = {"run": folder.key, "name": folder.path.resolve().name, "learner": (learner := folder.learner())}
        if not folder.has_begun():
            return about | {"is_ready": False}
        if not (settings := folder.settings())["live"]:
            return about | {"is_replay": True, "is_ready": False, "classes": list(known_classes(folder, None).items())}
        listing = folder.listing()
        is_listing = not listing and learner["state"] == "stopped" and folder.make_listing()
        with folder.desk() as desk:
            if pulse.renew:
                desk.extend(pulse.held, pulse.person, _LEASE)
            return about | {
                "is_ready": bool(listing),
                "is_listing": is_listing,
                "no_queue": folder.listing_error if settings["ask"].get("size", 1) else "Its ask.size is 0.",
                "classes": list(known_classes(folder, desk).items()),
                **self._of_queue(listing or Listing(), desk, pulse),
                **self._notices(desk, pulse, learner["up_s"]),
            }

    def take(self, take: Take) -> Body:
        listing, unwanted = self._live().listing() or Listing(), set(take.unwanted)
        wanted = replace(
            listing,
            chosen=[offer for offer in listing.chosen if offer.id not in unwanted],
            audits=[replace(offer, is_shown=False) if offer.id in unwanted else offer for offer in listing.audits],
            suspects=[offer for offer in listing.suspects if offer.id not in unwanted],
        )
        with self.folder.desk() as desk:
            offers = desk.hand_out(wanted, take.count, take.person, _LEASE, take.alike)
            blind = self._audits.blind(desk)
        return {"offers": [self._shown(offer, blind) for offer in offers]}

    def give_back(self, given: GiveBack) -> Body:
        with self._live().desk() as desk:
            desk.extend(given.ids, given.person, 0)
        return {}

    def answer(self, given: Answers) -> Body:
        return {"results": save_answers(self._live(), given.person, given.answers)}

    def rename(self, rename: Rename) -> Body:
        return rename_class(self._live(), rename.old, rename.new, rename.merge)

    def curve(self) -> Body:
        self._live()
        return self._audits.curve()

    def examples(self, label: str, before: int | None) -> Body:
        """A page of the images that have this label, the newest first, and where the next page begins."""
        self.folder.saved()
        rows = read_examples(self.folder.path, label, before, _EXAMPLES_A_PAGE)
        ids = [id_ for _, id_ in rows]
        if self.folder.settings()["live"]:
            with self.folder.desk() as desk:
                taken = self.folder.saved().answers
                unsaved = [] if before else [answer.id for answer in reversed(desk.answers_after(taken))]
                history = History(self.folder, desk, ids := [*unsaved[:_RECENT_ANSWERS], *ids])
            ids = [id_ for id_ in dict.fromkeys(ids) if history.standing(id_).label == label]
        return {"ids": ids, "next": rows[-1][0] if len(rows) == _EXAMPLES_A_PAGE else None}

    def picture(self, id_: str, is_large: bool) -> bytes | None:
        with self._decoding, contextlib.suppress(BadRecordError):
            if self.folder.has_begun() and (data := read_file(self.folder.path, id_)):
                return run_picture(self.folder.path, data, _LARGE_SIDE if is_large else _SMALL_SIDE)
        return None

    def censor(self, body: Body) -> Body:
        """A body of the dashboard, without the model's guess at any open audit."""
        if not (self.folder.has_begun() and self.folder.settings()["live"]):
            return body
        with self.folder.desk() as desk:
            return dict(without_guesses(body, self._audits.blind(desk)))

    def _of_queue(self, listing: Listing, desk: Desk, pulse: Pulse) -> Body:
        audits = [offer for offer in listing.audits if offer.is_shown]
        offers = {offer.id: offer for offer in (*listing.suspects, *listing.chosen, *audits)}
        leased, answers, blind = desk.leased(), desk.latest_answers(pulse.held), self._audits.blind(desk)
        lost = {id_ for id_, answer in answers.items() if answer.label and id_ not in leased}
        lost |= {id_ for id_ in pulse.held if leased.get(id_, pulse.person) != pulse.person}
        return {
            "images": listing.images,
            "waiting": len(listing.chosen) + len(audits),
            "with_others": sum(person != pulse.person for person in leased.values()),
            "offers": [self._shown(offers[id_], blind) for id_ in pulse.held if id_ in offers],
            "lost": sorted(lost),
        }

    def _notices(self, desk: Desk, pulse: Pulse, learner_up_s: float) -> Body:
        last = desk.count_answers()
        starts = [last if after is None else min(after, last) for after in (pulse.replaced_after, pulse.checked_after)]
        replaced = notices.replaced(self.folder, desk, pulse.person, starts[0])
        not_taken = notices.not_taken(self.folder, desk, pulse.person, starts[1], learner_up_s)
        texts = replaced.texts + not_taken.texts
        return {"replaced_after": replaced.after, "checked_after": not_taken.after, "notices": texts}

    def _shown(self, offer: Offer, blind: set[str]) -> Body:
        """An audit whose answer was undone is listed like any other image, but it stays an audit here."""
        if offer.id in blind and offer.reason != "suspect":
            offer = replace(offer, reason="audit")
        predicted = offer.predicted and self.folder.saved().classes.resolve(offer.predicted)
        return public_fields(replace(offer, predicted=predicted))

    def _live(self) -> Folder:
        self.folder.saved()
        if not self.folder.settings()["live"]:
            raise BadRecordError("replay", "This run is a replay, which takes its labels only from its data.")
        return self.folder
