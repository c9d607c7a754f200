"""An auditor that shares no code with the pipeline.

It knows what was sent. From the topics and the Parquet files alone, it counts what is missing, doubled or wrong.
"""

import io
import json
import sqlite3
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from confluent_kafka import Consumer, TopicPartition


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


def audit(sent, address, name, folder):
    """Counts of each kind of fault; empty if there is none. Only a label on record as expired may be missing."""
    found = Counter()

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
    count("mislabeled in the table labels", [id_ for id_, label in labels if id_ in sent and sent[id_].label != label])
    count("doubled in the table expired", [row for row, times in Counter(expired).items() if times > 1])
    count("rejected", column("rejected", "id"))

    count("missing from the input", sent.keys() - {r.key().decode() for r in read_topic(address, f"{name}.images")})
    announced = {record.key().decode() for record in read_topic(address, f"{name}.predictions")}
    count("missing from the topic predictions", sent.keys() - announced)
    with_bytes = set()
    for record in read_topic(address, f"{name}.labeled"):
        id_, label = record.key().decode(), dict(record.headers())["label"].decode()
        with_bytes |= {id_} if record.value() else set()
        if id_ not in sent or sent[id_].label != label or (record.value() and record.value() != sent[id_].data):
            found["mislabeled in the topic labeled"] += 1
    count("missing from the topic labeled", due - with_bytes)
    return +found


def differences(one, other):
    """The names of the tables, and `weights`, in which two run folders differ."""
    tables = sorted(path.name for path in one.iterdir() if path.is_dir() and not path.name.startswith("."))
    assert "predictions" in tables

    def content(folder, table):
        listed = [tuple(row.values()) for row in pq.read_table(folder / table).to_pylist()]
        return Counter(listed) if table in ("rejected", "expired") else listed  # These two have no order.

    differing = [table for table in tables if content(one, table) != content(other, table)]
    return differing + ([] if weights(one) == weights(other) else ["weights"])


def weights(folder):
    with closing(sqlite3.connect(folder / "checkpoint.sqlite")) as database:
        state, arrays = database.execute("SELECT state, arrays FROM checkpoint").fetchone()
    archive = np.load(io.BytesIO(arrays))
    named = json.loads(state)["learner"]["model"]["classifier"]["weights"]
    assert named
    return {name: archive[reference["$tensor"]].tobytes() for name, reference in named.items()}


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
