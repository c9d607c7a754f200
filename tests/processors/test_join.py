"""The rule by hand, one documented outcome at a time."""

from copy import deepcopy

import pytest

from lookback.core.events import Image, Label, Labeled, Watermark
from lookback.core.times import FOREVER
from lookback.processors.join import Horizon, JoinState, LiveJoin, ReplayJoin
from lookback.processors.state_entries import changes, from_entries, read_change, to_entries

JOIN, LIVE = ReplayJoin(wait=10), LiveJoin(wait=10)
IMAGE = Image("a", 100, b"pixels", origin="images:0:0")


def label(time, text, offset=0):
    return Label("a", time, text, origin=f"labels:0:{offset}")


def replay(state, event):
    return (JOIN.on_image if isinstance(event, Image) else JOIN.on_label)(state, event, event.time)


def horizon(time):
    return JOIN.progress(Watermark(time), Watermark(time))[1]


def reasons(outputs):
    return [(output.kind, output.reason) for output in outputs]


def test_a_label_before_its_image_waits_and_takes_effect_with_the_image():
    state = JoinState()
    assert replay(state, label(95, "cat")) == []
    (pair,) = replay(state, IMAGE)
    assert (pair, pair.time) == (Labeled("a", 100, 95, "cat", b"pixels"), 100)


def test_the_bytes_go_with_the_first_class_and_are_then_dropped():
    state = JoinState()
    replay(state, IMAGE)
    sent = [replay(state, label(time, text)) for time, text in ((101, None), (102, "cat"), (103, "dog"), (104, None))]
    assert [(pair.label, pair.data) for (pair,) in sent] == [(None, b""), ("cat", b"pixels"), ("dog", b""), (None, b"")]
    assert state.data is None


def test_the_first_image_under_an_id_stands():
    state = JoinState()
    replay(state, IMAGE)
    assert replay(state, IMAGE._replace(time=105, data=b"other")) == []
    assert replay(state, label(101, "cat")) == [Labeled("a", 100, 101, "cat", b"pixels")]


def test_a_label_sent_twice_is_counted_and_one_read_twice_is_not():
    state = JoinState()
    LIVE.on_image(state, IMAGE, since=100)
    LIVE.on_label(state, label(101, "cat"), since=101)
    assert LIVE.on_label(state, label(101, "cat"), since=102) == []
    assert reasons(LIVE.on_label(state, label(101, "cat", offset=1), since=102)) == [("label", "repeated")]


def test_times_join_up_to_the_wait_and_no_further():
    outcomes = []
    for time in (89, 90, 110, 111):
        state = JoinState()
        replay(state, IMAGE)
        outcomes += [isinstance(output, Labeled) for output in replay(state, label(time, "cat"))]
    assert outcomes == [False, True, True, False]


def test_an_image_expires_only_past_the_wait_and_only_if_unlabeled():
    waiting, labeled = JoinState(), JoinState()
    replay(waiting, IMAGE)
    replay(labeled, IMAGE)
    replay(labeled, label(101, "cat"))
    assert JOIN.expire("a", waiting, horizon(110)) == []
    assert reasons(JOIN.expire("a", waiting, horizon(111))) == [("image", "expired")]
    assert JOIN.expire("a", labeled, horizon(111)) == []
    assert waiting == labeled == JoinState()


@pytest.mark.parametrize("date", [0, 10**15])
def test_live_records_wait_from_when_they_are_read_and_join_whatever_their_date(date):
    unlabeled, labeled = JoinState(), JoinState()
    for state in (unlabeled, labeled):
        LIVE.on_image(state, IMAGE._replace(time=date), since=1000)
    assert LIVE.expire("a", unlabeled, LIVE.horizon(1010)) == []
    assert reasons(LIVE.expire("a", unlabeled, LIVE.horizon(1011))) == [("image", "expired")]
    assert LIVE.on_label(labeled, label(1005, "cat"), since=1005) == [Labeled("a", date, 1005, "cat", b"pixels")]


def test_after_a_tombstone_a_label_is_too_late_as_soon_as_the_inputs_are_read_unless_a_new_image_came():
    LIVE.on_image(state := JoinState(), IMAGE, since=100)
    LIVE.expire("a", state, LIVE.horizon(111))
    assert LIVE.on_label(state, label(500, "cat"), since=500) == LIVE.expire("a", state, LIVE.horizon(499)) == []
    assert [pair.label for pair in LIVE.on_image(deepcopy(state), IMAGE, since=500)] == ["cat"]
    assert reasons(LIVE.expire("a", state, LIVE.horizon(500))) == [("label", "too_late")]
    assert LIVE.expire("a", state, LIVE.horizon(10**12)) == []
    assert state == JoinState()


@pytest.mark.parametrize("text", ["cat", None])
@pytest.mark.parametrize("had_image", [False, True])
def test_only_in_a_live_run_an_expired_label_goes_with_its_rejection(text, had_image):
    state, late = JoinState(), label(500, text)
    if had_image:
        LIVE.on_image(state, IMAGE, since=100)
        LIVE.expire("a", state, LIVE.horizon(111))
    LIVE.on_label(state, late, since=500)
    (rejection,) = LIVE.expire("a", state, LIVE.horizon(511))
    assert (rejection.reason, rejection.late_label) == ("too_late" if had_image else "expired", late)
    replay(state := JoinState(), late)
    assert [one.late_label for one in JOIN.expire("a", state, horizon(511))] == [None]


@pytest.mark.parametrize(
    ("again", "since", "renews"),
    [
        (IMAGE._replace(origin="images:0:1"), 112, True),
        (IMAGE._replace(origin="images:0:1"), 103, False),
        (IMAGE, 112, False),
        (IMAGE._replace(origin="images:0:1", data=b"other"), 112, False),
    ],
)
def test_a_copy_that_is_sent_late_in_the_wait_keeps_the_image_for_its_label_even_after_a_restore(again, since, renews):
    LIVE.on_image(state := JoinState(), IMAGE, since=100)
    entries = to_entries(state)
    LIVE.on_image(state, again, since)
    for record in changes("a", entries, to_entries(state)):
        _, key, value = read_change(record.key, record.value)
        entries[key] = value
    LIVE.expire("a", state := from_entries(entries), LIVE.horizon(112))
    expected = [Labeled("a", 100, 113, "cat", b"pixels")] if renews else []
    assert LIVE.on_label(state, label(113, "cat"), since=113) == expected


def test_a_replay_goes_by_its_slower_input():
    assert JOIN.progress(Watermark(500), Watermark(120)) == (Watermark(120), Horizon(110, 110))
    assert JOIN.progress(Watermark(500, True), Watermark(900)) == (Watermark(900), Horizon(490, 490))
    assert JOIN.progress(Watermark(500, True), Watermark(500, True)) == (
        Watermark(500, True),
        Horizon(490, FOREVER),
    )


def test_an_image_whose_label_was_withdrawn_expires():
    state = JoinState()
    replay(state, IMAGE)
    replay(state, label(102, None))
    replay(state, label(101, "cat"))
    assert reasons(JOIN.expire("a", state, horizon(111))) == [("image", "expired")]
