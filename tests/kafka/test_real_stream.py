"""A real stream of meter readings, live, with its own dates and corrections, through two jumps of the clock.

Set METERS to a folder with the stream's `images.parquet` and `labels.csv`. libfaketime moves the clock for C code too.
"""

import csv
import os
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from lookback import open_run
from tests.support import rows

FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
# libfaketime 0.9.10 refuses the call behind `time.sleep` when it leaves the monotonic clock alone.
SLEEP_BY_SELECT = "import select, time; time.sleep = lambda s: select.select([], [], [], s)"
PROGRAM = [sys.executable, "-c", f"{SLEEP_BY_SELECT}; from lookback.__main__ import main; main()"]


@pytest.mark.skipif(not os.environ.get("METERS"), reason="This test needs METERS, the folder of a real stream.")
def test_every_image_and_label_from_a_zstd_producer_is_accounted_for(stages_with, tmp_path):
    assert FAKETIME, "With METERS set, this test needs libfaketime. Install Debian's package faketime."
    folder, clock = Path(os.environ["METERS"]), tmp_path / "clock"
    images = pq.read_table(folder / "images.parquet").to_pylist()
    with (folder / "labels.csv").open() as file:
        labels = sorted(
            (row | {"time": row["labeled_at"]} for row in csv.DictReader(file)), key=lambda row: row["time"]
        )
    events = [("images", row["time"].isoformat(), row["id"], row["image"]) for row in images]
    events += [("labels", row["time"], row["id"], {"label": row["label"], "time": row["time"]}) for row in labels]
    events.sort(key=lambda event: event[1])

    def set_clock(shift):
        (draft := clock.with_suffix(".draft")).write_text(shift)
        draft.replace(clock)

    set_clock("+0")
    stages = stages_with(live=True)
    stages.environment = {
        "LD_PRELOAD": str(FAKETIME),
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    stages.start("join", "learn", program=PROGRAM)
    predicted, third = 0, len(events) // 3 + 1
    for part, (shift, words) in enumerate([("+0", "Predicting"), ("+30d", "jumped ahead"), ("-1h", "jumped back")]):
        set_clock(shift)
        stages.await_log("learn", words)
        for topic in ("images", "labels"):
            own = [event for event in events[part * third : (part + 1) * third] if event[0] == topic]
            records = [(id_, value, {"time": time}) for _, time, id_, value in own]
            stages.send(topic, records, **{"compression.type": "zstd"})
            predicted += len(own) * (topic == "images")
        stages.await_rows("predictions", predicted)
    stages.await_rows("labels", len(labels))
    stages.stop("join", "learn")

    assert sorted(row["id"] for row in rows(stages.out, "predictions")) == sorted(row["id"] for row in images)
    taken = sorted(rows(stages.out, "labels"), key=lambda row: row["revision"])
    assert {row["id"]: row["label"] for row in taken} == {row["id"]: row["label"] for row in labels}
    summary = open_run(stages.out).summary()
    assert [len(taken), *(summary[key] for key in ("waiting", "expired", "rejected"))] == [len(labels), 0, 0, 0]
    assert all(words in stages.log("join") for words in ("jumped ahead", "jumped back"))
