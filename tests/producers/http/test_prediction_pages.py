"""Paging through the index's predictions, with a made-up topic of three partitions."""

import asyncio
import contextlib
import json
import random

import pytest

from lookback.core import times
from lookback.core.events import Prediction
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import TopicInfo
from lookback.producers.http import prediction_pages
from lookback.producers.http.errors import RefusedError
from lookback.producers.http.image_index import SCHEMA, ImageIndex
from lookback.producers.state_files import open_state
from tests.support.clocks import FakeClock

PARTITIONS = 3


@contextlib.contextmanager
def opened(folder, topic_id="one", clock=None, first=0):
    with open_state(folder / "images.sqlite", SCHEMA, durable=False) as database:
        index = ImageIndex(database, times.SECOND, clock or FakeClock())
        topic = TopicInfo("predictions", topic_id, PARTITIONS)
        index.resume([topic], {("predictions", number): first for number in range(PARTITIONS)})
        yield index


def take(index, numbers, id_=None):
    """The topic's records of these numbers, which go round the partitions."""
    records = []
    for n in numbers:
        key, value, _ = wire.write_prediction(Prediction(str(n if id_ is None else id_), n, [], 0, f"cam-{n % 10}"))
        records.append(wire.Incoming("predictions", n % PARTITIONS, n // PARTITIONS, key, value, {}, n))
    index.take(records, "predictions")


def read(index, cursor=None, limit=4, source=None):
    """The ids up to the end, the cursor there, and whether any page said that some were missed."""
    ids, missed = [], False
    while True:
        page = asyncio.run(index.page(cursor, limit, source, 0))
        assert len(page.predictions) <= limit
        ids += [int(json.loads(one)["id"]) for one in page.predictions]
        cursor, missed = page.cursor, missed or page.missed
        if not page.more:
            return ids, cursor, missed


def test_a_poller_gets_each_prediction_once_however_the_partitions_lag(tmp_path):
    rng, found, cursor = random.Random(0), [], None
    unread = [list(range(partition, 90, PARTITIONS)) for partition in range(PARTITIONS)]
    with opened(tmp_path) as index:
        while any(unread):
            lane = rng.choice(unread)
            take(index, [lane.pop(0) for _ in range(min(len(lane), rng.randrange(5)))])
            page = asyncio.run(index.page(cursor, 2, None, 0))
            found, cursor = found + [int(json.loads(one)["id"]) for one in page.predictions], page.cursor
        take(index, [90], id_=5)  # The learner repeats it after a crash.
        assert sorted(found + read(index, cursor)[0]) == read(index)[0] == list(range(90))


def test_a_cursor_outlives_a_restart_and_a_lost_index(tmp_path):
    with opened(tmp_path / "first") as index:
        take(index, range(10))
        cursor = asyncio.run(index.page(None, 4, None, 0)).cursor
    with opened(tmp_path / "first") as index:
        assert read(index, cursor)[::2] == ([4, 5, 6, 7, 8, 9], False)
    with opened(tmp_path / "rebuilt") as index:
        ids, cursor, _ = read(index, cursor)
        take(index, [2, 5, 8, 1, 4, 7, 0, 3, 6, 9])
        assert (ids, read(index, cursor)[::2]) == ([], ([4, 5, 6, 7, 8, 9], False))


def test_a_changed_cursor_and_that_of_other_topics_are_refused(tmp_path):
    with opened(tmp_path) as index:
        take(index, range(5))
        cursor = read(index)[1]
        changed = [cursor[:at] + "AB"[cursor[at] == "A"] + cursor[at + 1 :] for at in range(len(cursor) - 1)]
        for bad in ["5", "é", "=", cursor[:-2], cursor + "AAAA", *changed]:
            with pytest.raises(RefusedError, match="not a cursor"):
                read(index, bad)
    with opened(tmp_path, "another") as index:
        with pytest.raises(RefusedError, match="another run"):
            read(index, cursor)
        take(index, [0])
        assert read(index)[::2] == ([0], False)


def test_a_rare_source_is_found_in_bounded_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(prediction_pages, "_MOST_SCANNED", 5)
    with opened(tmp_path) as index:
        take(index, range(30))
        page = asyncio.run(index.page(None, 100, "cam-7", 0))
        assert (page.predictions, page.more) == ([], True)
        assert read(index, source="cam-7")[0] == [7, 17, 27]


def test_a_caller_is_told_once_of_predictions_that_were_forgotten_before_it_read_them(tmp_path):
    with opened(tmp_path, clock=(clock := FakeClock())) as index:
        take(index, range(3))
        behind = read(index)[1]
        take(index, range(3, 6))
        caught_up = read(index)[1]
        clock.sleep(2 * times.SECOND)
        take(index, range(6, 9))
        ids, cursor, missed = read(index, behind)
        assert (ids, missed, read(index, cursor)[2]) == ([6, 7, 8], True, False)
        assert read(index, caught_up)[::2] == read(index)[::2] == ([6, 7, 8], False)


def test_a_caller_is_told_once_of_what_kafka_deleted_while_the_server_was_down(tmp_path):
    with opened(tmp_path) as index:
        take(index, range(6))
        cursor = asyncio.run(index.page(None, 1, None, 0)).cursor
    with opened(tmp_path, first=10) as index:
        ids, cursor, missed = read(index, cursor)
        assert (ids, missed, read(index, "latest")[2]) == ([1, 2, 3, 4, 5], True, False)
        take(index, [30])
        assert read(index, cursor)[::2] == ([30], False)


def test_an_index_from_before_paging_lists_what_it_had(tmp_path):
    with opened(tmp_path) as index:
        take(index, range(6))
        index._database.executescript("DROP TRIGGER unlist; DROP TABLE listed; DROP TABLE lanes")
    with opened(tmp_path) as index:
        take(index, [6])
        ids, cursor, missed = read(index)
        assert (ids, missed) == (list(range(7)), False)
    with opened(tmp_path / "rebuilt") as index:
        take(index, range(8))
        assert read(index, cursor)[0] == [7]


def test_a_wait_ends_with_a_prediction_of_the_source_or_with_the_server(tmp_path):
    async def waits(index):
        one, other = (asyncio.create_task(index.page("latest", 9, source, 60)) for source in ("cam-1", "cam-5"))
        for number in (10, 11):
            await asyncio.sleep(0)
            take(index, [number])
        assert [json.loads(found)["id"] for found in (await one).predictions] == ["11"]
        assert not other.done()
        index.end_waits()
        assert (await asyncio.wait_for(other, 30)).predictions == []

    with opened(tmp_path) as index:
        take(index, range(10))
        asyncio.run(waits(index))
