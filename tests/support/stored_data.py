"""Runs that were stopped halfway, kept as each format stored them. test_stored_data.py opens and resumes them.

`python -m tests.support.stored_data` writes the folder of a new format. That of an earlier one is never written again.
"""

import base64
import contextlib
import json
import shutil
import sqlite3
import tempfile
import threading
from pathlib import Path
from unittest import mock

from confluent_kafka import Producer

import lookback
from harness.audit import read_topic
from harness.stages import Stages, running
from lookback._launch.local_broker import Broker, free_port
from lookback.core import pace, times
from lookback.core.clock import Clock
from lookback.core.formats.run_file import FORMAT, read_run_file, write_run_file
from lookback.core.image_bytes import Reference
from lookback.core.kafka.cluster import Cluster, Committed
from lookback.core.kafka.topics import prepare_topics
from lookback.core.settings.files import ColumnSettings
from lookback.learner.storage import backup, saver
from lookback.learner.storage.checkpoint import Store
from lookback.processors.join import JoinState, Seen
from lookback.processors.state_entries import changes, to_entries
from lookback.producers.http import image_index, studio_store
from lookback.producers.http.studio_webhooks import read_webhook
from lookback.producers.state_files import open_state
from tests.producers.http.support import IDS, WEBHOOKS
from tests.support import command, picture, rows, run_embedded, settings_of, wait_for, write_idx

FIXTURES = Path(__file__).parents[1] / "fixtures"
_SMALL = {"batch": 8, "model__side": 8, "model__hidden": 16, "model__learning_rate": 0.03}
_SMALL |= {"reservoir__size": 32, "output__thumbnails": False}
_REPLAY = _SMALL | {"data": "data", "delay": "exponential:mean=3,never=0.1", "wait": 8, "output__checkpoint": "1h"}
REPLAYS = {"mlp": _REPLAY, "lda": _REPLAY | {"model__classifier": "lda"}}
"""As they were given in format 1, whose default was `mlp`."""
LATER_REPLAYS = REPLAYS | {
    "mlp": _REPLAY | {"model__classifier": "mlp"},
    "convnet": _REPLAY,
    "kernel": _REPLAY | {"model__classifier": "kernel", "model__side": 4},
}
JOIN_STATES = {
    "by reference": JoinState(Seen(1, 2, "images:0:3"), Reference("s3://photos/a.jpg", 3, "ab" * 32)),
    "expired": JoinState(tombstone=Seen(4, 5, "")),
}
LIVE = _SMALL | {"wait": "5000w"}  # So that the images still wait, whenever they are opened.
WATCHED = LIVE | {"watch": True, "data": "photos", "labels": "labels.csv", "output__checkpoint": "200ms"}
GRID = {"seeds": 1, "settings": _REPLAY | {"limit": 64}, "grid": {"strategy": ["edr", "er"]}}
GRID["settings"] = {key.replace("__", "."): value for key, value in GRID["settings"].items()}
IMAGES, LABELED = 60, 48
"""Of a live run. The other images wait for their labels, and one more label waits for its image."""


def images(numbers):
    return [(f"{n}.png", picture(n, n % 3 * 3)) for n in numbers]


def labels(numbers):
    return [(f"{n}.png", {"label": f"class {n % 3}"}) for n in numbers]


def _save_labels(labeled):
    Path("labels.csv").write_text("file,label\n" + "".join(f"{name},{of['label']}\n" for name, of in labeled))


def watch(files, labeled, label_rows, out="watched", then=lambda: None, **values):
    """Add files to the watched folder, save the label file, and run until the table `labels` has so many rows."""
    Path("photos").mkdir(exist_ok=True)
    for name, data in files:
        Path("photos", name).write_bytes(data)
    _save_labels(labeled)
    stop = threading.Event()
    (thread := threading.Thread(target=run_embedded, args=(Path(out), stop), kwargs=WATCHED | values)).start()
    try:
        wait_for(lambda: len(rows(Path(out), "labels")) >= label_rows or not thread.is_alive(), "the labels")
        then()
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def served():
    """What `lookback serve` keeps: its index of images, and Label Studio's annotations."""
    with (
        open_state(Path("served/.serve/images.sqlite"), image_index.SCHEMA, durable=False) as ids,
        open_state(Path("served/.serve/annotations.sqlite"), studio_store.SCHEMA, durable=True) as annotations,
    ):
        index = image_index.ImageIndex(ids, times.FOREVER, Clock())
        yield index, studio_store.StudioStore(annotations, index)


def hear(store, webhook):
    store.apply(read_webhook(webhook, ColumnSettings(), now := times.now())[0], now)


def save_topics(stages, path):
    """One line for each topic, record and committed offset."""
    cluster = _cluster(stages)
    with path.open("w") as file:
        for role, topic in prepare_topics(cluster).items():
            print(json.dumps({"topic": role, "topic_id": topic.id}), file=file)
            for record in read_topic(stages.address, topic.name) if role != "status" else ():
                line = {"topic": role, "partition": record.partition(), "timestamp": record.timestamp()[1]}
                line |= {"key": _text(record.key()), "value": _text(record.value())}
                print(json.dumps(line | {"headers": {k: v.decode() for k, v in record.headers() or ()}}), file=file)
            for (_, number), found in cluster.committed(cluster.settings.group("join"), topic.partitions).items():
                print(json.dumps({"topic": role, "partition": number, "committed": found}), file=file)


def restore_topics(stages, path):
    """Kafka gives each new topic an id of its own, so the old ids are replaced wherever a stage has noted them."""
    cluster, lines = _cluster(stages), path.read_text()
    topics = prepare_topics(cluster)
    with contextlib.closing(sqlite3.connect(stages.out / "checkpoint.sqlite")) as database, database:
        for line in map(json.loads, lines.splitlines()):
            if old := line.get("topic_id"):
                lines = lines.replace(old, new := topics[line["topic"]].id)
                database.execute("UPDATE checkpoint SET state = replace(state, ?, ?)", (old, new))
    producer, offsets = Producer({"bootstrap.servers": stages.address, "max.in.flight": 1, "log_level": 0}), {}
    for line in map(json.loads, lines.splitlines()):
        name = topics[line["topic"]].name
        if "committed" in line:
            offsets[name, line["partition"]] = Committed(*line["committed"])
        elif "key" in line:
            value, key = (line[part] and base64.b64decode(line[part]) for part in ("value", "key"))
            producer.produce(name, value, key, **{part: line[part] for part in ("partition", "timestamp", "headers")})
    assert not producer.flush(60)
    cluster.commit(cluster.settings.group("join"), offsets)


def _cluster(stages):
    return Cluster(settings_of(**stages.settings), threading.Event())


def _text(data):
    return None if data is None else base64.b64encode(data).decode()


def _write_replays():
    write_idx(Path("data"), train=480, test=30)
    for name, values in LATER_REPLAYS.items():
        stop, commit = threading.Event(), Store.commit

        def count(store, *arguments, stop=stop, commit=commit):
            commit(store, *arguments)
            if len(rows(store.folder, "predictions")) >= 320:
                stop.set()

        with mock.patch.object(Store, "commit", count):
            run_embedded(Path(name), stop, **values | {"output__checkpoint": "0.001ms"})
        assert not command("compact", name).returncode


def _write_live():
    with (
        tempfile.TemporaryDirectory() as scratch,
        running(Broker(Path(scratch), free_port())) as (broker,),
        Stages(broker.address, Path("live"), name="lookback", live=True, partitions=2, **LIVE) as stages,
    ):
        stages.start("join", "learn")
        stages.await_log("learn", "Predicting")
        stages.send("images", [*images(range(IMAGES)), ("junk", b"junk")])
        stages.send("labels", [*labels([*range(LABELED), IMAGES]), ("0.png", b"{not json")])
        stages.await_rows("labels", LABELED)
        stages.await_rows("rejected", 2)
        stages.await_rows("updates", LABELED // LIVE["batch"])
        stages.stop("join", "learn")
        assert not command("record", stages.out, "--out", "recording").returncode
        save_topics(stages, Path("topics.jsonl"))
        shutil.rmtree(stages.disk("join"))


def _write_backup():
    """A running watcher's backup, with merged parts, a renamed class, asks, and a model that is behind its labels."""

    def change():
        assert not command("classes", "busy", "--rename", "class 0=zero").returncode
        assert not command("queue", "busy", "--n", 3, "--for", "Ada").returncode
        wait_for(lambda: rows(Path("busy"), "asks"), "the asks")

    def back_up():
        _save_labels(labels([*range(LABELED), IMAGES]))
        wait_for(lambda: len(rows(Path("busy"), "labels")) == LABELED, "the last labels")
        backup.back_up(Path("busy"), Path("backup"))

    watch([], labels(range(LABELED // 2)), LABELED // 2, "busy")
    watch([], labels(range(LABELED - 8)), LABELED - 8, "busy", change)
    assert not command("compact", "busy").returncode
    with mock.patch.object(saver, "BYTES_A_DAY", 1), mock.patch.object(pace, "SAVED_DAYS", 1e-9):
        watch([], labels(range(LABELED - 4)), LABELED - 4, "busy", back_up, output__checkpoint="auto")
    shutil.rmtree("busy")


def _forget_where_it_was(run):
    with contextlib.closing(sqlite3.connect(run / "checkpoint.sqlite", isolation_level=None)) as database:
        database.execute("DELETE FROM watched_notes WHERE name LIKE 'folder %'")
        database.execute("VACUUM")


def _write_changelog():
    records = [record for id_, state in JOIN_STATES.items() for record in changes(id_, {}, to_entries(state))]
    Path("changelog.json").write_text(json.dumps([[_text(record.key), _text(record.value)] for record in records]))


def _write_served():
    with served() as (index, store):
        for digest, id_ in enumerate(IDS):
            index.add(id_, digest, 0)
        for webhook in WEBHOOKS:
            hear(store, json.loads(webhook))


def main():
    (folder := FIXTURES / f"format-{FORMAT}").mkdir()
    with contextlib.chdir(folder):
        _write_replays()
        watch(images(range(IMAGES)), labels([*range(LABELED), IMAGES]), LABELED)
        _write_backup()
        _write_live()
        _write_changelog()
        _write_served()
        lookback.sweep(GRID, "sweep")
        runs = [path.parent for path in sorted(Path().glob("**/run.json"))]
        for run in runs:
            write_run_file(run, read_run_file(run) | {"directory": "."})
        _forget_where_it_was(Path("watched"))
        _forget_where_it_was(Path("backup"))
        summaries = {str(run): lookback.open_run(run).summary() for run in runs}
        Path("summaries.json").write_text(json.dumps(summaries, indent=2))
        for path in [*Path().glob("**/*.log"), *Path().glob("**/.*lock"), *Path().glob("**/.status.json")]:
            path.unlink()


if __name__ == "__main__":
    main()
