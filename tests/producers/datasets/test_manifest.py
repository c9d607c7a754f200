import base64
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lookback.core.errors import LookbackError
from lookback.core.times import format_time
from tests.producers.own import labels_of, load, plan_of, rejections, write_csv, write_photos
from tests.support import picture

NAMES = ["in/007.png", "in/é.png"]
IMAGES = [picture(0, 0), picture(1, 1)]
REST = [
    {"label": "007", "time": "2025-03-02 10:00", "camera": "north"},
    {"label": None, "time": "2025-03-01 10:00", "camera": None},
]


def write(path, records):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
    else:
        write_csv(path, [records[0], *(record.values() for record in records)])
    return path


def as_text(image):
    return base64.b64encode(image).decode()


@pytest.mark.parametrize(
    ("suffix", "cells"),
    [
        ("csv", lambda name, image: {"path": name}),
        ("csv", lambda name, image: {"File": name.replace("/", "\\").replace("é", "e\u0301")}),
        ("csv", lambda name, image: {"id": name, "image": f"data:image/png;base64,{as_text(image)}"}),
        ("jsonl", lambda name, image: {"image": f"./{name}"}),
        ("jsonl", lambda name, image: {"filename": name, "data": as_text(image)}),
        ("parquet", lambda name, image: {"image": {"bytes": None, "path": name}}),
        ("parquet", lambda name, image: {"image": {"bytes": image, "path": name}}),
        ("parquet", lambda name, image: {"path": name, "image": image}),
        ("parquet", lambda name, image: {"path": name, "md5": b"sixteen bytes..."}),
    ],
)
def test_paths_and_bytes_in_any_format_give_the_same_replay(tmp_path, suffix, cells):
    records = [cells(name, image) | rest for name, image, rest in zip(NAMES, IMAGES, REST, strict=True)]
    if len(repr(records[0])) < 200:  # It has no bytes.
        write_photos(tmp_path, NAMES)
    batches = list(plan_of(write(tmp_path / f"list.{suffix}", records), order="recorded").batches())
    assert [(i.id, i.data, format_time(i.time)[:13], i.source) for batch in batches for i in batch.images] == [
        (NAMES[1], IMAGES[1], "2025-03-01T10", None),
        (NAMES[0], IMAGES[0], "2025-03-02T10", "north"),
    ]
    assert [(truth.id, truth.label) for batch in batches for truth in batch.truth] == [(NAMES[0], "007")]


def test_a_label_file_may_name_a_manifests_image_by_id_or_by_file(tmp_path):
    write_photos(tmp_path, NAMES)
    manifest = write_csv(tmp_path / "list.csv", [("id", "path", "label"), ("A", NAMES[0], "x"), ("B", NAMES[1], "x")])
    labels = write_csv(tmp_path / "labels.csv", [("image", "label"), ("A", "cat"), ("é.png", "dog")])
    assert labels_of(load(manifest, labels=labels)) == {"A": "cat", "B": "dog"}


def test_bad_rows_are_rejected_and_a_repeated_one_may_correct_its_label(tmp_path):
    write_photos(tmp_path, NAMES)
    rows = [("A", NAMES[0], "old"), ("A", NAMES[0], "new"), ("A", NAMES[1], "other")]
    rows += [("B", "gone.png", ""), ("C", "s3://bucket/1.png", ""), ("D", "", ""), ("E", "data:;base64,???", "")]
    dataset = load(write_csv(tmp_path / "list.csv", [("id", "path", "label"), *rows]))
    assert labels_of(dataset) == {"A": "new"}
    assert rejections(dataset) == {("A", "conflict"), *((id_, "unreadable") for id_ in "BCD"), ("E", "undecodable")}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([("path",), (NAMES[0],)], "no column of labels"),
        ([("path", "label"), ("007.png", "a")], "no usable image.*Paths count from the manifest's own folder"),
        ([("path", "label", "time"), (NAMES[0], "a", "2025-01-01"), (NAMES[1], "a", "")], "none for list.csv, row 3"),
    ],
)
def test_an_unusable_manifest_is_explained(tmp_path, rows, words):
    write_photos(tmp_path, NAMES)
    with pytest.raises(LookbackError, match=words):
        load(write_csv(tmp_path / "list.csv", rows), order="recorded")
