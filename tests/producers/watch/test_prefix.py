"""A watched prefix in real object storage."""

import sqlite3
from types import SimpleNamespace

import numpy as np
import pytest

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.events import Image, Label
from lookback.core.objects import reference_to
from lookback.producers.watch import prefix as prefix_module
from lookback.producers.watch.late import LocalRun
from lookback.producers.watch.watcher import Watcher
from tests.support import encoded, picture, settings_of, wait_for

KAFKA = SimpleNamespace(bytes=1 << 20)


class Rig:
    def __init__(self, store, folder):
        self.store, self.prefix, self.labels = store, store.new_prefix(), folder / "labels.csv"
        self.database, self.watcher = sqlite3.connect(":memory:"), None

    def start(self, limit=None, local=None, max_bytes=1 << 20, **values):
        self.close()
        values = {"data": self.prefix, "labels": self.labels, "watch": True, "files__settle": "10ms"} | values
        settings = settings_of(objects=self.store.settings(timeout="1s", max_bytes=max_bytes), **values)
        self.watcher = Watcher(settings, self.database, Clock(), limit, local)

    def close(self):
        if self.watcher:
            self.watcher.close()

    def put(self, name, data):
        return self.store.put(f"{self.prefix}/{name}", data)

    def next(self, count):
        found = []
        wait_for(lambda: found.extend(self.watcher.events(times.SECOND)) or len(found) >= count, "events", 60)
        return [
            (e.id, e.data if isinstance(e, Image) else e.label if isinstance(e, Label) else e.reason) for e in found
        ]


@pytest.fixture
def rig(object_store, tmp_path, monkeypatch):
    monkeypatch.setattr(prefix_module, "_SHORTEST_REST_S", 0.1)
    yield (rig := Rig(object_store, tmp_path))
    rig.close()


def test_each_object_comes_once_with_its_label_also_after_a_restart(rig):
    for name in ("cam/a.png", "notes.txt", ".hidden/b.png"):
        rig.put(name, picture(0))
    labels = rig.put("labels.csv", b"file,label\na,cat\n")
    rig.start(labels=labels)
    assert rig.next(2) == [("cam/a.png", picture(0)), ("cam/a.png", "cat")]
    rig.start(labels=labels)
    rig.put("cam/b.png", picture(1))
    assert rig.next(1) == [("cam/b.png", picture(1))]
    rig.put("labels.csv", b"file,label\na,cat\nb,dog\n")
    assert rig.next(1) == [("cam/b.png", "dog")]
    rig.put("cam/b.png", picture(2) + b"longer")
    assert rig.next(1) == [("cam/b.png", "conflict")]


def test_a_label_waits_for_the_first_listing(rig):
    rig.put("a.png", picture(0))
    rig.labels.write_text("file,label\na.png,cat\n")
    with rig.store.frozen():
        rig.start()
        early = []
        wait_for(lambda: early.extend(rig.watcher.events(times.SECOND)) or rig.watcher.problems(), "the outage", 60)
    assert early == []
    assert rig.next(2) == [("a.png", picture(0)), ("a.png", "cat")]


def test_on_kafka_only_the_name_travels_unless_the_photo_was_shrunk(rig):
    name = "e\u0301.png"
    uri = rig.put(name, picture(0))
    rig.start(KAFKA, wait="1ms")
    assert rig.next(1) == [("é.png", reference_to(uri, picture(0)))]
    rig.labels.write_text("file,label\né.png,cat\n")
    assert rig.next(2) == [("é.png", reference_to(uri, picture(0))), ("é.png", "cat")]
    rig.start(KAFKA, files__shrink=8)
    rig.put("b.png", encoded(np.zeros((20, 20), np.uint8)))
    assert rig.next(1)[0][1].startswith(b"\x89PNG")


def test_a_large_object_is_rejected_and_taken_after_a_restart_with_shrink(rig):
    rig.put("a.png", picture(0))
    rig.start(max_bytes=10)
    assert rig.next(1) == [("a.png", "too_large")]
    rig.start(max_bytes=10, files__shrink=8)
    assert rig.next(1)[0][1].startswith(b"\x89PNG")


def test_late_labels_outlast_an_outage_and_a_restart_in_their_order(rig):
    expired = LocalRun(lambda id_: False, lambda id_: None)
    rig.put("a.png", picture(0))
    rig.start(local=expired)
    rig.next(1)
    with rig.store.frozen():
        assert list(rig.watcher.with_photos([Label("a.png", 1, "cat"), Label("a.png", 2, None)])) == []
        assert rig.store.endpoint in rig.watcher.problems()[0]
    rig.start(local=expired)
    assert rig.next(3) == [("a.png", picture(0)), ("a.png", "cat"), ("a.png", None)]
    assert rig.watcher.problems() == []


def test_a_bucket_that_does_not_exist_is_a_problem(rig):
    rig.start(data="s3://misspelled/photos")
    assert "no bucket misspelled" in wait_for(rig.watcher.problems, "the problem", 60)[0]
