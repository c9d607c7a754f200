"""The client without a server: its checks, and the times that it gives to records."""

import json
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from lookback import Client, LookbackError, Prediction, ServerError, _client
from lookback._launch.local_broker import free_port
from lookback.core import events
from lookback.core.kafka.wire import write_prediction

TODAY = datetime(2025, 1, 31, tzinfo=UTC)
MONTH, MICROSECOND = timedelta(days=30), timedelta(microseconds=1)


class Recorder(Client):
    """Keeps the time of each record, and sends nothing."""

    def __init__(self):
        super().__init__()
        self.times = []

    def _request(self, path, body, *_):
        if path == "/labels":
            self.times += [datetime.fromisoformat(label["time"]) for label in json.loads(body)]
        else:
            self.times += map(datetime.fromisoformat, parse_qs(urlsplit(path).query)["time"])
        return {"id": "", "unmatched": []}


@pytest.fixture
def set_clock(monkeypatch):
    class HostClock(datetime):
        @classmethod
        def now(cls, zone):
            return cls.shown

    def set_to(moment):
        HostClock.shown = HostClock.fromisoformat(moment.isoformat())

    set_to(TODAY)
    monkeypatch.setattr(_client, "datetime", HostClock)
    return set_to


def test_after_a_clock_that_was_ahead_only_corrections_stay_ahead(set_clock):
    client = Recorder()
    set_clock(TODAY + MONTH)
    client.send_image(b"", "7")
    client.send_label("7", "cat")
    set_clock(TODAY)
    client.send_image(b"", "8")
    client.send_labels({"8": "cat", np.int64(7): "dog"})
    assert client.times[2:] == [TODAY, TODAY, TODAY + MONTH + MICROSECOND]


def test_a_correction_is_later_than_its_label_though_its_id_was_forgotten(set_clock, monkeypatch):
    monkeypatch.setattr(_client, "_MOST_REMEMBERED_IDS", 10)
    client, latest, rng = Recorder(), {}, np.random.default_rng(0)
    for id_, months in zip(rng.integers(50, size=1000).tolist(), rng.integers(-1, 2, 1000).tolist(), strict=True):
        set_clock(TODAY + months * MONTH)
        client.send_label(str(id_), "cat")
        assert id_ not in latest or client.times[-1] > latest[id_]
        assert len(client._label_times._latest) <= 10
        latest[id_] = client.times[-1]


def test_forgetting_ids_does_not_spread_a_wrong_date(set_clock, monkeypatch):
    monkeypatch.setattr(_client, "_MOST_REMEMBERED_IDS", 10)
    client = Recorder()
    set_clock(TODAY + MONTH)
    client.send_label("early", "cat")
    moments = [TODAY + timedelta(seconds=number) for number in range(100)]
    for moment in moments:
        set_clock(moment)
        client.send_label(str(moment), "cat")
    client.send_label("early", "dog")
    assert client.times[1:] == [*moments, TODAY + MONTH + MICROSECOND]


def test_a_prediction_has_what_the_topic_has_and_one_of_the_first_release_still_reads(monkeypatch):
    event = events.Prediction("a", 0, [("cat", 0.5)], 4, "cam", 0.99, True, [events.Similar("b", "cat", 0.25)])
    new = json.loads(write_prediction(event).value)
    old = {name: new[name] for name in ("id", "top", "model_version", "time")} | {"label": "cat", "confidence": 0.5}
    page = {"predictions": [new, old], "cursor": "c", "more": False, "missed": False}
    monkeypatch.setattr(Client, "_request", lambda *_: page)
    shared = {"cat": 0.5}, 4, datetime.fromtimestamp(0, UTC)
    assert Client().predictions().predictions == [
        Prediction("a", None, None, *shared, "cam", 0.99, True, (("b", "cat", 0.25),)),
        Prediction("a", "cat", 0.5, *shared),
    ]


def test_the_client_names_its_callers_mistakes(tmp_path):
    with pytest.raises(LookbackError, match="Write it as http://"):
        Client("127.0.0.1:8000")
    with Client(f"http://127.0.0.1:{free_port()}", retries=0) as client:
        with pytest.raises(LookbackError, match=r"absent\.jpg"):
            client.send_image(tmp_path / "absent.jpg")
        with pytest.raises(LookbackError, match="not ndarray"):
            client.send_image(np.zeros((8, 8)))
        with pytest.raises(LookbackError, match="A time is a datetime"):
            client.send_label("a", "cat", time="2025-01-31T09:30:00Z")
        with pytest.raises(LookbackError, match="An id or a label is text"):
            client.send_label(tmp_path, "cat")
        with pytest.raises(LookbackError, match="a dict from id to class, not list"):
            client.send_labels([("a", "cat")])
        with pytest.raises(ServerError, match="`lookback serve` runs") as raised:
            client.send_label("a", "cat")
    assert raised.value.status is None
