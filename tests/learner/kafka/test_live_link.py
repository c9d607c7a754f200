"""What a live tick takes from the topics, in which order, and under overload."""

import itertools

import pytest

from lookback import open_run
from lookback._pipeline.overload import OverloadNotice
from lookback.core.events import Image
from lookback.core.image_bytes import Reference
from lookback.core.kafka import wire
from lookback.core.objects import Objects, StoreError
from lookback.core.times import SECOND
from tests.learner.kafka.topics import FILES, IMAGES, live_run
from tests.support import rows, settings_of

IMAGE_S, RATE = 0.04, 75
"""Three times as many images as there is time for."""


def stream(topics, labeled=lambda number: number % 5 == 0, until_s=1000):
    sent = [0]

    def each(elapsed):
        while sent[0] < RATE * min(elapsed, until_s):
            topics.image(sent[0])
            if labeled(sent[0]):
                topics.label(sent[0])
            sent[0] += 1

    return sent, each


@pytest.mark.parametrize("hidden", ["unread", "unknown to the reader"])
def test_a_label_is_held_until_its_image_has_been_read(tmp_path, hidden):
    with live_run(tmp_path) as (topics, _, run):
        topics.label(1)
        if hidden == "unread":
            topics.image(1)
            topics.hidden = {(IMAGES, 1)}
        else:
            topics.partition_count = 3

        def each(elapsed):
            if elapsed > 3 and (topics.hidden or topics.partition_count == 3):
                topics.hidden or topics.image(1)
                topics.hidden, topics.partition_count = set(), 2

        run(5, each)
    assert [row["id"] for row in rows(tmp_path, "labels")] == ["1"]
    assert not rows(tmp_path, "rejected")


def test_under_overload_ticks_stay_short_and_learning_goes_on(tmp_path):
    with live_run(tmp_path, IMAGE_S) as (topics, link, run):
        (sent, each), behind = stream(topics), []

        def watch(elapsed):
            each(elapsed)
            behind.append(link.behind())

        ticks = run(20, watch)
    predicted = len(rows(tmp_path, "predictions"))
    assert max(later.time - tick.time for tick, later in itertools.pairwise(ticks)) < SECOND
    assert predicted > 0.9 * 20 / IMAGE_S
    assert len(rows(tmp_path, "labels")) > 0.9 * predicted / 5
    assert rows(tmp_path, "updates")[-1]["tick"] > ticks[-4].index
    assert not rows(tmp_path, "rejected")
    assert behind[0] == 0
    assert abs(behind[-1] - (sent[0] - predicted)) < RATE


def test_an_old_images_label_does_not_wait_behind_the_backlog(tmp_path):
    with live_run(tmp_path, IMAGE_S) as (topics, _, run):
        (_, each), late = stream(topics, labeled=lambda number: number > 600), [0]

        def with_one_label(elapsed):
            each(elapsed)
            if elapsed > 10 and late:
                topics.label(late.pop())

        run(11, with_one_label)
    assert [row["id"] for row in rows(tmp_path, "labels")] == ["0"]


def test_skipped_images_are_counted_and_keep_their_labels(tmp_path):
    with live_run(tmp_path, IMAGE_S, overload__skip_after="2s") as (topics, _, run):
        sent, each = stream(topics, labeled=lambda number: number % 10 == 0, until_s=15)
        ticks = run(22, each)
    summary = open_run(tmp_path).summary()
    in_turn = [(tick, image) for tick in ticks for image in tick.images if image.origin]
    assert max(tick.wall - image.time for tick, image in in_turn) < 3 * SECOND
    assert summary["skipped"] == sent[0] - len(in_turn) > sent[0] / 2
    assert summary["labeled"] == len(range(0, sent[0], 10))
    assert (summary["rejected"], summary["unlearned"]) == (0, 0)


def test_an_outage_of_the_store_loses_nothing_and_holds_up_no_checkpoint(tmp_path, monkeypatch):
    asked, positions = [], []

    def read(self, reference, max_bytes):
        if len(asked) < 3:
            asked.append(reference)
            raise StoreError("It is down.")
        return FILES[0]

    monkeypatch.setattr(Objects, "read", read)
    with live_run(tmp_path) as (topics, link, run):
        monkeypatch.setattr("lookback.learner.kafka.live.time.sleep", lambda s: topics.clock.sleep(SECOND // 10))
        topics.write(IMAGES, 0, wire.write_image(Image("0", 0, Reference("s3://photos/0"))))
        topics.image(1)
        topics.label(0)
        run(5, lambda _: link.fetcher.problems() and positions.append(link.position()["topics"]["images"]["offsets"]))
    assert len(positions) > 20
    assert {first for first, _ in positions} == {0}
    assert [row["id"] for row in rows(tmp_path, "predictions")] == ["1", "0"]
    assert ([row["id"] for row in rows(tmp_path, "labels")], rows(tmp_path, "rejected")) == (["0"], [])


@pytest.mark.parametrize(
    ("values", "workers", "is_busy", "advice"),
    [
        ({}, 0, True, "--broker local --encoders 2"),
        ({"broker": "local"}, 0, True, "`lookback encode` or --encoders, or set overload.skip_after"),
        ({"broker": "local", "overload__skip_after": "9s"}, 2, False, "up to the 4 partitions of the images."),
        ({"broker": "local"}, 4, False, "more threads or a GPU"),
        ({"broker": "local"}, 2, True, "more workers would not help"),
    ],
)
def test_the_notice_says_how_far_behind_and_what_would_help(values, workers, is_busy, advice):
    (text,) = OverloadNotice(settings_of(live=True, **values)).text(3000, 25, workers, 4, is_busy)
    assert "behind by 3,000 images, which take 2 min at 25 a second" in text
    assert advice in text
