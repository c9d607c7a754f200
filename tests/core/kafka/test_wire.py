import json

import pytest

from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_IMAGE_BYTES, Image, Label, Labeled, Prediction, Rejection, Similar, Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.replay_header import ReplayHeader

ORIGIN = "topic:1:2"
LATE = Rejection("1", "label", "join", "too_late", "why", 7, "a:0:0")


def received(key, value, headers=()):
    plain = {name: text.encode() if isinstance(text, str) else text for name, text in dict(headers).items()}
    return wire.Incoming("topic", 1, 2, key, value, plain, 5000)


@pytest.mark.parametrize(
    ("event", "write", "read"),
    [
        (Image("é/1", 7, b"\x00\xff", "cam 1", ORIGIN), wire.write_image, wire.read_image),
        (Label("1", -7, "猫", 2, ORIGIN), wire.write_label, wire.read_label),
        (Label("1", 7, None, None, ORIGIN), wire.write_label, wire.read_label),
        (Labeled("1", 7, 9, "cat", b"x"), wire.write_labeled, wire.read_labeled),
        (Labeled("1", 7, 9, None, b""), wire.write_labeled, wire.read_labeled),
        (
            Rejection(None, "label", "join", "malformed", "why", None, "a:0:0"),
            wire.write_rejection,
            wire.read_rejection,
        ),
        *[
            (LATE._replace(late_label=Label("1", 7, text, None, "a:0:0")), wire.write_rejection, wire.read_rejection)
            for text in ("cat", None)
        ],
        (Image("1", 7, b"x", "cam", "theirs:5:6"), wire.write_rerouted, wire.read_rerouted),
        (Label("1", 7, "cat", None, "theirs:5:6"), wire.write_rerouted, wire.read_rerouted),
    ],
)
def test_an_event_survives_its_topic(event, write, read):
    assert read(received(*write(event))) == event


@pytest.mark.parametrize(
    "odd",
    [
        None, "cat", ["1", 7, "cat"], {}, {"label": "cat"}, {"time": "2025-01-01T00:00:00Z"},
        {"label": "cat", "time": 7}, {"label": ["cat"], "time": "2025-01-01T00:00:00Z"},
    ],
)  # fmt: skip
def test_a_rejection_stands_without_an_odd_late_label(odd):
    fields = json.loads(wire.write_rejection(LATE).value)
    assert "late_label" not in fields
    assert wire.read_rejection(received(b"1", json.dumps(fields | {"late_label": odd}).encode())) == LATE


def test_a_watermark_is_not_data_and_the_first_has_the_replays_header():
    header = ReplayHeader({"seed": 1}, 3)
    opening, end = (
        received(*wire.write_watermark(Watermark(1), "run", header)),
        received(*wire.write_watermark(Watermark(9, True), "run")),
    )
    assert (wire.read_watermark(opening), wire.read_header(opening)) == ((Watermark(1), "run"), header)
    assert (wire.read_watermark(end), wire.read_header(end)) == ((Watermark(9, True), "run"), None)
    assert wire.read_watermark(received(b"1", b"x")) is None


def test_a_prediction_has_the_documented_fields():
    record = wire.write_prediction(Prediction("1", 0, [("cat", 0.75), ("dog", 0.25)], 4))
    assert json.loads(record.value) == {
        "id": "1",
        "label": "cat",
        "confidence": 0.75,
        "top": [{"label": "cat", "probability": 0.75}, {"label": "dog", "probability": 0.25}],
        "model_version": 4,
        "time": "1970-01-01T00:00:00.000000Z",
        "source": None,
        "novelty": None,
        "unknown": False,
        "similar": [],
    }
    assert json.loads(wire.write_prediction(Prediction("1", 0, [], 0)).value)["label"] is None


def test_an_unknown_image_has_no_answer_but_keeps_its_likeliest_classes():
    prediction = Prediction("1", 0, [("cat", 0.75)], 4, "cam", 0.99, True, [Similar("2", "cat", 0.5)])
    expected = {
        "label": None,
        "confidence": None,
        "top": [{"label": "cat", "probability": 0.75}],
        "source": "cam",
        "novelty": 0.99,
        "unknown": True,
        "similar": [{"id": "2", "label": "cat", "similarity": 0.5}],
    }
    assert expected.items() <= json.loads(wire.write_prediction(prediction).value).items()


@pytest.mark.parametrize(
    ("key", "value", "label"),
    [
        (b"7", b'{"label": 3}', Label("7", 5_000_000, "3")),
        (None, b'{"id": 7, "label": "3", "extra": 1}', Label("7", 5_000_000, "3")),
        (b"7", b'\xef\xbb\xbf{"label": " cat ", "time": "1970-01-01 01:00:01+01:00"}', Label("7", 1_000_000, "cat")),
        (
            b"7",
            '{"label": "cafe\u0301", "time": "1970-01-01t00:00:00.123456789z"}'.encode(),
            Label("7", 123_456, "café"),
        ),
    ],
)
def test_a_label_as_outside_clients_write_it(key, value, label):
    assert wire.read_label(received(key, value)) == label._replace(origin=ORIGIN)


@pytest.mark.parametrize(
    ("key", "value", "headers", "reason"),
    [
        (b"1", b"cat", {}, "malformed"),
        (b"1", None, {}, "malformed"),
        (b"1", b"\xff\xfe", {}, "malformed"),
        (b"1", b'"cat"', {}, "malformed"),
        (b"1", b'{"class": "cat"}', {}, "malformed"),
        (b"1", b'{"label": ""}', {}, "malformed"),
        (b"1", b'{"label": 0.5}', {}, "malformed"),
        (b"1", b'{"label": ["cat"]}', {}, "malformed"),
        (b"1", b'{"label": "%s"}' % (b"x" * 257), {}, "malformed"),
        (b"1", b'{"label": "cat", "time": "2024-01-01T00:00:00"}', {}, "bad_time"),
        (b"1", b'{"label": "cat", "time": "0001-01-01T00:00:00+05:00"}', {}, "bad_time"),
        (b"1", b'{"label": "cat", "time": 1700000000}', {}, "bad_time"),
        (b"1", b'{"label": "cat", "time": "9999-12-31T00:00:00Z"}', {}, "bad_time"),
        (None, b'{"label": "cat"}', {}, "bad_id"),
        (None, b'{"label": "cat", "id": 1.5}', {}, "bad_id"),
        (b"\xff", b'{"label": "cat"}', {}, "bad_id"),
        (b"x" * 1025, b'{"label": "cat"}', {}, "bad_id"),
        (b"1", b'{"label": "cat"}', {"format": "2"}, "unknown_format"),
    ],
)
def test_a_bad_label_has_a_reason(key, value, headers, reason):
    with pytest.raises(BadRecordError) as error:
        wire.read_label(received(key, value, headers))
    assert error.value.reason == reason


def test_an_image_past_the_limit_is_refused():
    with pytest.raises(BadRecordError, match="limit is 20,971,520"):
        wire.read_image(received(b"1", bytes(MAX_IMAGE_BYTES + 1)))


def test_a_timestamp_in_microseconds_is_a_bad_time():
    with pytest.raises(BadRecordError, match="not in milliseconds"):
        wire.read_image(received(b"1", b"pixels")._replace(timestamp_ms=1_700_000_000_000_000))
