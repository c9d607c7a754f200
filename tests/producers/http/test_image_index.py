import asyncio
import contextlib
from unittest import mock

import pytest

from lookback.core import times
from lookback.core.events import Image
from lookback.core.kafka.cluster import TopicInfo
from lookback.core.kafka.wire import Incoming
from lookback.producers.http.errors import RefusedError
from lookback.producers.http.image_index import SCHEMA, ImageIndex
from lookback.producers.http.routes import Intake
from lookback.producers.state_files import open_state
from tests.support import settings_of
from tests.support.clocks import DAY, FakeClock

PARTITION = ("predictions", 0)
FIRST, REPEAT = b'{"time": "2025-01-01T00:00:00Z"}', b'{"time": "2025-01-02T00:00:00Z"}'


@contextlib.contextmanager
def opened(folder, topic_id="one", clock=None):
    with open_state(folder / "images.sqlite", SCHEMA, durable=False) as database:
        index = ImageIndex(database, times.SECOND, clock or FakeClock())
        yield index, index.resume([TopicInfo("predictions", topic_id, 1)], {PARTITION: 0})[PARTITION]


def predict(index, offset, id_, value=FIRST):
    index.take([Incoming(*PARTITION, offset, id_.encode(), value, {}, 0)], "predictions")


def test_it_resumes_where_it_was_unless_the_topic_is_another(tmp_path):
    with opened(tmp_path) as (index, _):
        predict(index, 0, "a", FIRST)
        predict(index, 1, "a", REPEAT)
    with opened(tmp_path) as (index, offset):
        assert (offset, index.find("a").prediction) == (2, FIRST)
    with opened(tmp_path, "another") as (index, offset):
        assert (offset, index.find("a")) == (0, None)


def test_an_id_stays_reused_until_kafka_has_its_first_image_again(tmp_path):
    bridge = mock.AsyncMock()
    bridge.send.side_effect = [None, None, RefusedError(503, "broker_unavailable", "Kafka is down."), None]
    with opened(tmp_path) as (index, _):
        intake = Intake(settings_of(), bridge, index, mock.Mock())

        def post(data):
            asyncio.run(intake._send_image(Image("a", 0, data), may_come_again=True))

        post(b"first")
        for data, words in [(b"second", "other bytes"), (b"first", "Kafka is down")]:
            with pytest.raises(RefusedError, match=words):
                post(data)
            assert index.is_reused("a")
        post(b"first")
        assert not index.is_reused("a")


def test_a_foreign_record_is_no_prediction(tmp_path):
    with opened(tmp_path) as (index, _):
        for offset, value in enumerate([b"junk", b"[]", b'{"time": 1}', b'{"time": "0001-01-01T00:00:00+05:00"}']):
            predict(index, offset, "a", value)
        assert index.find("a") is None


def test_an_image_is_forgotten_after_the_wait_and_not_for_a_jump_of_the_clock(tmp_path):
    with opened(tmp_path, clock=(clock := FakeClock())) as (index, _):
        for offset, id_ in enumerate("abc"):
            predict(index, offset, id_)
            clock.sleep(times.SECOND)
            clock.jump(DAY)
        assert [id_ for id_ in "abc" if index.find(id_)] == ["b", "c"]


def test_a_correction_is_dated_after_its_label_though_the_clock_was_set_back(tmp_path):
    with opened(tmp_path, clock=FakeClock(DAY)) as (index, _):
        assert index.label_times(["a", "a"]) == [DAY, DAY + 1]
    with opened(tmp_path, clock=FakeClock(0)) as (index, _):
        assert index.label_times(["a", "b"]) == [DAY + 2, 0]
