import sqlite3
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from lookback import LookbackError
from lookback.core.asking.desk import DESK_FILE, Desk, Given
from lookback.core.asking.listing import Listing, Offer
from lookback.core.asking.public import public_fields
from lookback.core.times import SECOND


def listing(chosen=80, audits=20, **more):
    return Listing(
        [Offer(f"c{n}", "unsure", predicted="ab"[n % 2], group=n % 8) for n in range(chosen)],
        [Offer(f"a{n}", "audit", predicted="a", draw=(0, 100, (n + 1) / 100)) for n in range(audits)],
        **{"audit_share": 0.2, "lapse": 60 * SECOND} | more,
    )


def ids(offers):
    return [offer.id for offer in offers]


def test_people_who_ask_at_once_get_different_images_and_a_fifth_are_audits(tmp_path):
    def take(person):
        return [offer for _ in range(5) for offer in Desk(tmp_path).hand_out(listing(), 3, person)]

    with ThreadPoolExecutor(4) as pool:
        offers = [offer for own in pool.map(take, "wxyz") for offer in own]
    assert len(set(ids(offers))) == 60
    assert {offer.id for offer in offers if offer.reason == "audit"} == {f"a{n}" for n in range(12)}


def test_an_image_comes_back_when_its_lease_ends_and_an_audit_is_drawn_only_once(tmp_path):
    desk = Desk(tmp_path)
    first = ids(desk.hand_out(listing(), 5, "ann"))
    desk.extend(first, "bob", 0)
    assert not set(first) & set(ids(desk.peek(listing(), 5)))
    desk.extend(first, "ann", 0)
    assert ids(desk.hand_out(listing(), 5, "bob")) == first
    assert [(one.person, one.chance) for one in desk.handouts_after(0) if one.id == "a0"] == [
        ("ann", 0.01),
        ("bob", None),
    ]


def test_an_audit_that_has_its_label_is_recorded_and_not_shown(tmp_path):
    desk, offered = Desk(tmp_path), listing()
    offered.audits[0].is_shown = False
    assert ids(desk.hand_out(offered, 5, None))[-1] == "a1"
    assert [(one.id, one.is_shown) for one in desk.handouts_after(0) if one.chance] == [("a0", False), ("a1", True)]


def test_an_audit_gives_away_no_guess():
    offer = Offer("x", "audit", predicted="cat", confidence=0.9, similar=[("y", "cat", 0.8)])
    assert "cat" not in str(public_fields(offer))
    offer.reason = "unsure"
    assert public_fields(offer)["predicted"] == "cat"


def test_a_batch_of_like_images_has_one_suggestion(tmp_path):
    offers = [offer for offer in Desk(tmp_path).hand_out(listing(), 10, None, alike=True) if offer.reason != "audit"]
    assert {(offer.predicted, offer.group) for offer in offers} == {("a", 0)}
    assert len(offers) == 8


def test_an_answer_counts_once_and_each_follows_the_last_whatever_the_clock_says(tmp_path):
    desk, future = Desk(tmp_path), 2**61
    (first,) = desk.answer([Given("key", "c0", "cat", after=future)], "ann")
    assert desk.answer([Given("key", "c0", "cat")], "ann") == [first]
    assert "c0" not in ids(desk.peek(listing(), 100))
    desk.answer([Given("undo", "c0", None)], "ann")
    assert [(one.label, one.time - future) for one in Desk(tmp_path).answers_after(0)] == [("cat", 1), (None, 2)]
    assert ids(desk.peek(listing(), 1)) == ["c0"]


def test_an_answer_that_came_to_nothing_lets_its_image_back(tmp_path):
    desk = Desk(tmp_path)
    with mock.patch("lookback.core.times.now", return_value=0):
        desk.answer([Given("key", "c0", "one class too many")], "ann")
    assert [ids(desk.peek(listing(answers_taken=taken), 1)) for taken in (0, 1)] == [["c1"], ["c0"]]


def test_a_desk_of_a_later_version_or_a_damaged_one_is_refused(tmp_path):
    Desk(tmp_path).close()
    sqlite3.connect(tmp_path / DESK_FILE).execute("PRAGMA user_version = 99")
    with pytest.raises(LookbackError, match="Upgrade Lookback"):
        Desk(tmp_path)
    (tmp_path / DESK_FILE).write_bytes(b"no database" * 100)
    with pytest.raises(LookbackError, match="restore it from a copy"):
        Desk(tmp_path)
