"""`lookback run --watch` from end to end, with and without Kafka."""

import contextlib
import os
import sqlite3
from collections import Counter

import pytest

from harness.forked import Forked
from lookback import open_run
from lookback._pipeline.watch_link import WatchedLink
from lookback.core import times
from lookback.core.formats.view_files import STATUS_FILE, read_view
from tests.support import assert_refused, clean_environment, command, picture, rows, settings_of, wait_for
from tests.support.clocks import DAY, FakeClock


def drop(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for n in numbers:
        (folder / f"été {n}.png").write_bytes(picture(n, n % 2))


def save(path, labels):
    path.write_text("".join(["file,label\n", *(f"été {n}.png,{label}\n" for n, label in labels.items())]))


def standing(out):
    return {row["id"]: row["label"] for row in sorted(rows(out, "labels"), key=lambda row: row["revision"])}


def running(*args):
    return Forked(["run", *args], clean_environment(), *(f"/proc/{os.getpid()}/fd/{number}" for number in (1, 2)))


def test_a_kill_neither_skips_nor_repeats(tmp_path):
    photos, file, out = tmp_path / "photos", tmp_path / "labels.csv", tmp_path / "run"
    flags = ["--watch", "--data", photos, "--labels", file, "--out", out, "--set=files.settle=200ms"]
    labels = {n: "ab"[n % 2] for n in range(1500)}
    drop(photos, range(1400))
    save(file, {n: labels[n] for n in range(0, 1400, 2)} | {9999: "a"})
    with running(*flags, "--set=output.checkpoint=10ms", "--set=tick=40ms"):
        wait_for(lambda: rows(out, "labels"), "the first labels")

    with running(*flags, "--set=output.checkpoint=200ms", "--set=tick=40ms") as process:
        wait_for(lambda: len(rows(out, "predictions")) >= 1400, "the rest")
        drop(photos, range(1400, 1500))
        save(file, labels := labels | {0: "c"})
        expected = {f"été {n}.png": label for n, label in labels.items()}
        wait_for(lambda: standing(out) == expected, "every label")
        wait_for(lambda: sum(row["chosen"] for row in rows(out, "updates")) >= 1500, "the pool to empty")
        process.terminate()
        assert process.wait(60) == 0
    summary = open_run(out).summary()
    assert sorted(row["id"] for row in rows(out, "predictions")) == sorted(expected)
    assert (len(rows(out, "labels")), summary["repeated"], summary["waiting"]) == (1501, 0, 0)
    assert [(row["id"], row["reason"]) for row in rows(out, "rejected")] == [("été 9999.png", "unmatched")]
    assert sum(row["chosen"] for row in rows(out, "updates")) <= 1501  # The corrected one may be learned twice.


def test_an_image_waits_on_disk_for_days_and_then_expires(tmp_path):
    photos, file, database = tmp_path / "photos", tmp_path / "labels.csv", sqlite3.connect(":memory:")
    origin = times.now()

    def tick_after(days, wait="14d"):
        settings, clock = settings_of(watch=True, data=photos, labels=file, wait=wait), FakeClock(origin + days * DAY)
        with contextlib.closing(WatchedLink(settings, database)) as link:
            link.open(times.Ticks(origin, settings.tick_length), 0, {}, clock)
            return link.next(None)

    drop(photos, range(2))
    assert len(tick_after(1).images) == 2
    for path in photos.iterdir():
        path.unlink()
    save(file, {0: "cat"})
    (pair,) = tick_after(3).labeled
    assert (pair.id, pair.label, pair.time - pair.image_time, pair.data) == ("été 0.png", "cat", 2 * DAY, picture(0))
    assert tick_after(14) is None
    assert [(rejection.id, rejection.reason) for rejection in tick_after(16).rejections] == [("été 1.png", "expired")]
    save(file, {0: "cat", 1: "dog"})  # A longer wait does not bring the photo back, and the label is told so at once.
    assert [(rejection.id, rejection.reason) for rejection in tick_after(17, "90d").rejections] == [
        ("été 1.png", "too_late")
    ]
    assert database.execute("SELECT count(*) FROM join_cases").fetchone() == (0,)


@pytest.mark.parametrize("on_kafka", [False, True])
def test_a_photo_in_its_folder_takes_its_label_after_the_wait(on_kafka, request, tmp_path):
    photos, file = tmp_path / "photos", tmp_path / "labels.csv"
    drop(photos, range(3))
    with contextlib.ExitStack() as stack:
        if on_kafka:
            values = {"watch": True, "data": photos, "labels": file, "files__settle": "200ms", "files__shrink": 8}
            stages = request.getfixturevalue("stages_with")(**values, wait="1s", partitions=1)
            stages.start("join", "learn")
            stages.await_(lambda: "Predicting" in stages.log("learn"), "the learner")
            out = stages.out
            stages.start("produce")
        else:
            settings = ["wait=1s", "files.settle=200ms", "output.checkpoint=200ms"]
            flags = ["--watch", "--data", photos, "--labels", file, "--out", out := tmp_path / "run", "--shrink=8"]
            stack.enter_context(running(*flags, *(f"--set={one}" for one in settings)))
        wait_for(lambda: len(rows(out, "expired")) == 3, "the photos to expire")
        (photos / "été 2.png").unlink()
        save(file, {0: "a", 1: "b", 2: "a"})
        wait_for(lambda: len(rows(out, "labels")) == 2 and len(rows(out, "expired")) == 4, "the labels")
        wait_for(lambda: sum(row["chosen"] for row in rows(out, "updates")) == 2, "both to be learned")
    assert standing(out) == {"été 0.png": "a", "été 1.png": "b"}
    assert all(row["delay_s"] > 1 for row in rows(out, "labels"))
    assert [(row["id"], row["reason"]) for row in rows(out, "expired")][3:] == [("été 2.png", "too_late")]
    assert (len(rows(out, "predictions")), rows(out, "rejected")) == (3, [])


def test_the_embedded_watcher_reports_its_problems(tmp_path):
    drop(photos := tmp_path / "photos", range(1))
    settings, clock = settings_of(watch=True, data=photos), FakeClock(times.now())
    with contextlib.closing(WatchedLink(settings, sqlite3.connect(":memory:"))) as link:
        link.open(times.Ticks(clock.wall(), settings.tick_length), 0, {}, clock)
        for old, new, count in [(photos, tmp_path / "away", 1), (tmp_path / "away", photos, 0)]:
            old.rename(new)
            clock.sleep(2 * times.SECOND)
            link.next(None)
            assert len(link.problems()) == count


def test_a_missing_folder_is_refused_before_any_broker_starts(tmp_path):
    assert_refused(command("run", "--watch", "--data=absent", "--broker=local", cwd=tmp_path), "no folder absent")
    assert not list(tmp_path.iterdir())


def test_on_kafka_a_killed_watcher_goes_on_where_it_was(stages_with, tmp_path):
    photos, file = tmp_path / "photos", tmp_path / "labels.csv"
    values = {"files__settle": "200ms", "files__source_folders": True}
    stages = stages_with(watch=True, data=photos, labels=file, partitions=2, **values)
    drop(photos, range(20))
    save(file, {0: "a", 1: "b", 99: "a"})
    stages.start("produce", "join", "learn")
    stages.await_rows("labels", 2)
    assert stages.kill("produce")
    drop(photos / "cam-1" / "2026", range(20, 30))
    save(file, {0: "c", 1: "b", 25: "b", 99: "a"})
    stages.start("produce")
    stages.await_rows("labels", 4)
    stages.await_rows("predictions", 30)

    def problems():
        return [text for beat in read_view(stages.out / STATUS_FILE)["beats"] for text in beat["problems"]]

    photos.rename(tmp_path / "away")
    assert f"Cannot read {photos}" in stages.await_(problems, "the problem")[0]
    (tmp_path / "away").rename(photos)
    stages.await_(lambda: not problems(), "its end")
    stages.stop("produce", "join", "learn")
    assert standing(stages.out) == {"été 0.png": "c", "été 1.png": "b", "cam-1/2026/été 25.png": "b"}
    assert Counter(row["source"] for row in rows(stages.out, "predictions")) == {None: 20, "cam-1": 10}
    summary = open_run(stages.out).summary()
    assert (summary["images"], summary["repeated"], summary["rejected_by_reason"]) == (30, 0, {"unmatched": 1})
