import contextlib

from lookback.core import times
from lookback.core.cluster import TopicInfo
from lookback.core.wire import Incoming
from lookback.producers.intake.image_index import SCHEMA, ImageIndex
from lookback.producers.state_files import open_state

PARTITION = ("predictions", 0)


@contextlib.contextmanager
def opened(folder, topic_id="one"):
    with open_state(folder / "images.sqlite", SCHEMA, durable=False) as database:
        index = ImageIndex(database, keep=times.SECOND)
        yield index, index.resume([TopicInfo("predictions", topic_id, 1)], {PARTITION: 0})[PARTITION]


def predict(index, offset, id_, value=b"{}"):
    index.take([Incoming(*PARTITION, offset, id_.encode(), value, {}, 0)], "predictions")


def test_it_resumes_where_it_was_unless_the_topic_is_another(tmp_path):
    with opened(tmp_path) as (index, _):
        predict(index, 0, "a", b"first")
        predict(index, 1, "a", b"repeat")
    with opened(tmp_path) as (index, offset):
        assert (offset, index.find("a").prediction) == (2, b"first")
    with opened(tmp_path, "another") as (index, offset):
        assert (offset, index.find("a")) == (0, None)


def test_an_image_is_forgotten_after_the_wait(tmp_path, monkeypatch):
    with opened(tmp_path) as (index, _):
        for second, id_ in enumerate("abc"):
            monkeypatch.setattr(times, "now", lambda second=second: second * times.SECOND)
            predict(index, second, id_)
        assert [id_ for id_ in "abc" if index.find(id_)] == ["b", "c"]
