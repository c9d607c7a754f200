"""Whatever comes, the readers of records, requests and webhooks accept it or refuse it with a reason."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lookback.core.errors import LookbackError
from lookback.core.kafka import wire
from lookback.core.settings.files import FileSettings
from lookback.producers.tables.reader import read_table
from tests.support.readers import check_annotations, check_record, check_request

QUICK = settings(max_examples=50)
DEEP = "[" * 1000 + "]" * 1000
TIMES = st.sampled_from(
    ["2025-01-31T09:30:00Z", "0001-01-01T00:00:00Z", "0001-01-01T00:00:00+05:00", "9999-12-31T23:59:59.999999Z"]
)
TEXTS = st.sampled_from(["cat", "1.jpg", "", "\0", "\ud800", "\u0958" * 200, "x" * 2000, "<deep>"]) | st.text()
SCALARS = TEXTS | TIMES | st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([2**63, 1e300])
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(TEXTS, SCALARS, max_size=2)


def mostly(usual):
    return st.integers(0, 7).flatmap(lambda n: usual if n < 7 else VALUES)


def objects(**fields):
    return st.fixed_dictionaries({name: mostly(usual) for name, usual in fields.items()})


def as_json(values):
    return values.map(lambda value: json.dumps(value).replace('"<deep>"', DEEP).encode())


LABELS = objects(id=TEXTS, label=SCALARS, time=TIMES | st.none())
REJECTIONS = objects(
    id=VALUES, kind=st.just("label"), **dict.fromkeys(["stage", "reason", "detail", "origin"], st.text())
)
HEADERS = st.dictionaries(
    st.sampled_from(["time", "label-time", "label", "source", "format", "kind", "origin", "mark", "run"]),
    st.none() | st.binary() | TIMES.map(str.encode) | st.sampled_from([b"1", b"image", b"open", b"\xff" * 2000]),
    max_size=4,
)
CHOICES = objects(value=objects(choices=st.lists(SCALARS, min_size=1, max_size=2)))
ANNOTATIONS = objects(id=st.integers(), updated_at=TIMES, result=st.lists(CHOICES, min_size=1, max_size=1))
TASKS = objects(id=st.integers(), data=objects(image=TEXTS), annotations=st.lists(ANNOTATIONS, max_size=2))
ACTIONS = st.sampled_from(["ANNOTATION_CREATED", "ANNOTATIONS_DELETED", "TASKS_CREATED", "TASKS_DELETED"])


@given(
    st.none() | st.binary() | st.just(b"id"),
    st.none() | st.binary() | as_json(LABELS) | as_json(REJECTIONS),
    HEADERS,
    st.integers(-(2**63), 2**63 - 1) | st.just(-1),
)
@example(b"id", b'{"label": %s}' % DEEP.encode(), {}, 0)
@example(b"id", b'{"label": 1e300}', {}, 0)
@example(b"id", b'{"label": "cat", "task": 18446744073709551615}', {}, 0)
@example(b"id", b"pixels", {}, -(2**61))
@example(b"", b"{}", {"mark": b"open", "format": b"1", "run": b"1", "time": b"1"}, 0)
def test_any_record_is_read_or_rejected(key, value, headers, timestamp):
    check_record(wire.Incoming("topic", 0, 0, key, value, headers, timestamp))


@given(as_json(mostly(LABELS)))
@example(json.dumps({"id": "a", "label": "\u0958" * 200}).encode())
def test_any_posted_label_is_sent_or_refused(body):
    check_request(body)


@QUICK
@given(as_json(objects(action=ACTIONS, annotation=ANNOTATIONS, task=TASKS, tasks=st.lists(TASKS, max_size=1))))
def test_any_webhook_is_stored_or_refused(body):
    check_annotations(body)


@QUICK
@given(as_json(st.lists(TASKS, max_size=2)))
def test_any_export_is_stored_or_refused(body):
    check_annotations(body)


@pytest.mark.parametrize("depth", [101, 900, 100_000])
@pytest.mark.parametrize(("name", "form"), [("labels.json", "[%s]"), ("labels.jsonl", "%s")])
def test_a_deeply_nested_label_file_is_refused(tmp_path, name, form, depth):
    (file := tmp_path / name).write_text(form % f'{{"file": "1.jpg", "label": {"[" * depth}{"]" * depth}}}')
    with pytest.raises(LookbackError, match="is not valid JSON"):
        read_table(file, {}, FileSettings())
