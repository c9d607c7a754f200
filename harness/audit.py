"""An auditor that shares no code with the pipeline.

It knows what was sent. From the topics and the run folder's files alone, it counts what is missing, doubled or wrong.
"""

import contextlib
import functools
import io
import json
import sqlite3
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from confluent_kafka import Consumer, TopicPartition

ARCHIVE = ("examples", "example_files", "example_inputs", "earlier_lessons")


class Sent(NamedTuple):
    data: bytes
    label: str


def read_topic(address, topic):
    """Every committed record of a topic that is data, not a watermark."""
    config = {"bootstrap.servers": address, "group.id": "audit", "enable.partition.eof": True, "log_level": 0}
    with closing(Consumer(config | {"enable.auto.commit": False, "fetch.wait.max.ms": 20})) as consumer:
        left = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, -2) for number in left])
        records = []
        while left:
            for message in consumer.consume(10_000, 0.1):
                if message.error():
                    left -= {message.partition()} if message.error().name() == "_PARTITION_EOF" else set()
                elif "mark" not in dict(message.headers() or ()):
                    records.append(message)
    return records


def query(folder, sql):
    """Rows of the run's database, as of its last checkpoint."""
    with closing(sqlite3.connect(folder / "checkpoint.sqlite", timeout=60)) as database:
        return database.execute(sql).fetchall()


def audit(sent, address, name, folder, renamed=None, forgotten=()):
    """Counts of each kind of fault; empty if there is none. Only a label on record as expired may be missing.

    `renamed` gives the new name of each class that has one. `forgotten` holds the ids that were erased once labeled.
    """
    found, renamed = Counter(), renamed or {}

    def count(what, wrong):
        found[what] += len(wrong)

    def column(table, *names):
        return list(zip(*pq.read_table(folder / table, columns=list(names)).to_pydict().values(), strict=True))

    expired = column("expired", "id", "kind")
    due = sent.keys() - {id_ for id_, kind in expired if kind == "label"}
    predicted, labels = column("predictions", "id", "predicted"), column("labels", "id", "label")
    for table, ids, expected in (("predictions", predicted, sent.keys()), ("labels", labels, due)):
        seen = Counter(id_ for id_, _ in ids)
        count(f"missing from the table {table}", expected - seen.keys())
        count(f"unexpected in the table {table}", seen.keys() - expected)
        count(f"doubled in the table {table}", [id_ for id_, times in seen.items() if times > 1])
    today = {id_: Sent(data, renamed.get(label, label)) for id_, (data, label) in sent.items()}
    wrong = [id_ for id_, label in labels if id_ in sent and label not in (sent[id_].label, today[id_].label)]
    count("mislabeled in the table labels", wrong)
    count("doubled in the table expired", [row for row, times in Counter(expired).items() if times > 1])
    count("rejected", column("rejected", "id"))

    count("missing from the input", sent.keys() - {r.key().decode() for r in read_topic(address, f"{name}.images")})
    announced = {record.key().decode() for record in read_topic(address, f"{name}.predictions")}
    count("missing from the topic predictions", sent.keys() - announced)
    with_bytes = set()
    for record in read_topic(address, f"{name}.labeled"):
        id_, label = record.key().decode(), dict(record.headers())["label"].decode()
        with_bytes |= {id_} if record.value() or "uri" in dict(record.headers()) else set()
        if id_ not in sent or sent[id_].label != label or (record.value() and record.value() != sent[id_].data):
            found["mislabeled in the topic labeled"] += 1
    count("missing from the topic labeled", due - with_bytes)
    return found + audit_archive({id_: today[id_] for id_ in due.difference(forgotten)}, folder)


def audit_archive(labeled, folder):
    """As `audit`, for the archive alone. It must hold the images in `labeled` and no others, unless it is turned off.

    A run that began in format 1 started its archive from the few examples that it held, as pixels and not as files.
    So in such a run an image may be missing, or have other bytes.
    """
    run = json.loads((folder / "run.json").read_text())
    expected = labeled if run["settings"]["archive"]["size"] else {}
    held = query(folder, "SELECT id, label, data FROM examples LEFT JOIN example_files USING (slot)")
    seen, known = Counter(id_ for id_, _, _ in held), [row for row in held if row[0] in expected]
    strays = "SELECT slot FROM example_files UNION SELECT slot FROM example_inputs EXCEPT SELECT slot FROM examples"
    faults = {
        "unexpected in the archive": [*seen.keys() - expected.keys(), *query(folder, strays)],
        "doubled in the archive": [id_ for id_, times in seen.items() if times > 1],
        "mislabeled in the archive": [id_ for id_, label, _ in known if label != expected[id_].label],
    }
    if run.get("defaults"):
        faults["missing from the archive"] = expected.keys() - seen.keys()
        faults["with other bytes in the archive"] = [id_ for id_, _, data in known if data != expected[id_].data]
    return +Counter({what: len(wrong) for what, wrong in faults.items()})


def unlearned(folder):
    """The ids in the archive that the model has not learned under the label that stands."""
    return {id_ for (id_,) in query(folder, "SELECT id FROM examples WHERE learned IS NOT label")}


def differences(one, other):
    """The names of the Parquet tables, of the archive's tables, and `weights`, in which two run folders differ."""
    tables = sorted({path.parent.name for folder in (one, other) for path in folder.glob("[!.]*/*.parquet")})
    assert "predictions" in tables

    def content(folder, table):
        listed = [tuple(row.values()) for row in pq.read_table(folder / table).to_pylist()]
        return Counter(listed) if table in ("rejected", "expired") else listed  # These two have no order.

    differing = [table for table in tables if content(one, table) != content(other, table)]
    in_a_sweep = any((folder.parent.parent / "sweep.json").exists() for folder in (one, other))
    for table in () if in_a_sweep else ARCHIVE:  # A sweep drops the archives of its runs.
        if query(one, every_row := f"SELECT * FROM {table} ORDER BY 1, 2") != query(other, every_row):
            differing.append(table)
    return differing + ([] if weights(one) == weights(other) else ["weights"])


def weights(folder):
    ((state, arrays),) = query(folder, "SELECT state, arrays FROM checkpoint")
    archive = np.load(io.BytesIO(arrays))
    named = json.loads(state)["learner"]["model"]["classifier"]["weights"]
    assert named
    return {name: archive[reference["$tensor"]].tobytes() for name, reference in named.items()}


def through_merges(read):
    """A plain reader of a live run fails if a part is merged between its listing and its reading. It tries again."""

    @functools.wraps(read)
    def again(*args):
        for _ in range(3):
            with contextlib.suppress(FileNotFoundError):
                return read(*args)
        return read(*args)

    return again


@through_merges
def poll_folder(folder):
    """Read every table as an analyst might while the run is going. Raises on a broken file; returns doubled rows."""
    keys = {"predictions": ["id"], "labels": ["id", "revision"], "updates": ["model_version"], "truth": ["id"]}
    keys |= {"metrics": ["tick"], "holdout": ["tick", "label"], "expired": ["id", "kind"]}
    doubled = 0
    for table, columns in keys.items():
        if any(folder.glob(f"{table}/*")):
            read = pq.read_table(folder / table, columns=columns, use_threads=False)
            doubled += len(read) - len(read.group_by(columns).aggregate([]))
    if (folder / "run.json").exists():
        json.loads((folder / "run.json").read_text())
    return doubled
