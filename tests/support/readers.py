"""What must hold for any bytes given to a reader. The property tests call these checks, and so can a fuzzer."""

import contextlib
import sqlite3

import pyarrow as pa

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import Image, Label, Rejection
from lookback.core.kafka import wire
from lookback.core.settings.files import ColumnSettings
from lookback.processors import state_entries
from lookback.processors.join import JoinState, LiveJoin
from lookback.producers.http import image_index, messages, studio_store
from lookback.producers.http.studio_webhooks import read_export, read_webhook

NOW = times.parse_time("2025-01-01T00:00:00Z")
_COLUMNS = ColumnSettings()
_READERS = wire.read_image, wire.read_label, wire.read_labeled, wire.read_rerouted, wire.read_rejection


def received(record):
    headers = {name: text.encode() if isinstance(text, str) else text for name, text in record.headers}
    return wire.Incoming("topic", 0, 0, record.key, record.value, headers, 0)


def check_record(record):
    """Each reader gives an event that can be written again and stored, or a rejection that can."""
    wire.read_header(record)
    with contextlib.suppress(BadRecordError):
        wire.read_watermark(record)
    with contextlib.suppress(ValueError):
        state_entries.read_change(record.key or b"", record.value)
    for read in _READERS:
        try:
            event = read(record)
        except BadRecordError as error:
            event = wire.rejection_of(record, "label", "join", error)
        _check_event(event)


def _check_event(event):
    if isinstance(event, Rejection):
        assert wire.read_rejection(received(wire.write_rejection(event))) == event
    elif isinstance(event, Image | Label):
        assert wire.read_rerouted(received(wire.write_rerouted(event)))[:3] == event[:3]
        state, join = JoinState(), LiveJoin(times.SECOND)
        (join.on_image if isinstance(event, Image) else join.on_label)(state, event, NOW)
        logged = [
            state_entries.read_change(*one[:2])
            for one in state_entries.changes(event.id, {}, state_entries.to_entries(state))
        ]
        assert {key: value for _, key, value in logged} == state_entries.to_entries(state)
    else:
        assert wire.read_labeled(received(wire.write_labeled(event))) == event
    pa.array([event.id], pa.string())
    pa.array([event.time], pa.timestamp("us")).to_pylist()
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        assert database.execute(f"SELECT {', '.join('?' * len(event))}", event).fetchone() == event


def check_request(body):
    """A label that the server accepts is one that the join reads unchanged."""
    try:
        one = messages.checked(messages.NewLabel, messages.parse_json(body), "Label 1")
    except BadRecordError as error:
        str(error).encode()
        return
    label = Label(one.id, times.parse_time(one.time) if one.time else NOW, one.label)
    assert wire.read_label(received(wire.write_label(label)))[:3] == label[:3]


def check_annotations(body):
    """A webhook or an export is refused, or is stored and gives labels that the join reads unchanged."""
    for read in (read_webhook, read_export):
        try:
            changes, problems = read(messages.parse_json(body), _COLUMNS, NOW)
        except (BadRecordError, LookbackError):
            continue
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.executescript(f"{image_index.SCHEMA}; {studio_store.SCHEMA}")
            store = studio_store.StudioStore(database, image_index.ImageIndex(database, times.FOREVER, Clock()))
            store.reject("malformed", problems + store.apply(changes, NOW).ambiguous, NOW)
            for label in store.outbox(100):
                assert wire.read_label(received(wire.write_label(label)))[:3] == label[:3]
            for rejection in store.unsent_rejections(100):
                _check_event(rejection)
