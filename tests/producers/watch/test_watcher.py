"""A watched folder and label file, on a clock that the tests move."""

import errno
import json
import os
import shutil
import sqlite3
import threading
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image as Picture

from lookback.core import times
from lookback.core.errors import LookbackError
from lookback.core.events import MAX_IMAGE_BYTES, Image, Label
from lookback.producers.label_formats.matching import Matcher
from lookback.producers.watch import label_file, labels, scan
from lookback.producers.watch.watcher import Watcher
from tests.support import encoded, picture, settings_of, wait_for
from tests.support.clocks import FakeClock

NOISE = Picture.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))


class Rig:
    def __init__(self, folder):
        self.photos, self.labels = folder / "photos", folder / "labels.csv"
        self.photos.mkdir()
        self.database, self.watcher = sqlite3.connect(":memory:"), None
        self.clock = FakeClock(times.now() + 100 * times.SECOND)
        self.events = []

    def start(self, **values):
        """Whatever was not committed is lost, as in a crash."""
        self.close()
        self.database.rollback()
        settings = settings_of(**{"data": self.photos, "labels": self.labels, "watch": True} | values)
        self.watcher = Watcher(settings, self.database, self.clock)
        return self

    def close(self):
        if self.watcher:
            self.watcher.close()

    def drop(self, name, data=None):
        (path := self.photos / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(list(os.fsencode(name))) if data is None else data)

    def save(self, *rows, header="file,label", end="\n"):
        self.labels.write_text("\n".join([header, *rows]) + end)
        os.utime(
            self.labels, ns=(0, self.clock.wall() * 1000)
        )  # Two saves can share a tick of the file system's clock.

    def after(self, seconds=2):
        """What comes out now and that much later, in short."""
        self.events = []
        for step in (0, seconds):
            self.clock.sleep(round(step * times.SECOND))
            self.events += self.watcher.events(times.FOREVER)
        return [
            e.id if isinstance(e, Image) else (e.id, e.label if isinstance(e, Label) else e.reason.upper())
            for e in self.events
        ]


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """It scans at every look, since notifications come at their own pace."""
    monkeypatch.setattr(scan, "_SHORTEST_REST_S", 0)
    monkeypatch.setattr(scan, "_REST_PER_SCAN", 0)
    yield (rig := Rig(tmp_path))
    rig.close()


def test_each_photo_comes_once_and_stray_files_never(rig):
    for name in ("caméra 1/été.JPG", "Thumbs.db", "._a.png", ".cache/a.png", "a.png.part"):
        rig.drop(name)
    (rig.photos / "caméra 1/loop").symlink_to(rig.photos)
    assert rig.start().after() == ["caméra 1/été.JPG"]
    (rig.photos / "a.png.part").rename(rig.photos / "a.png")
    os.utime(rig.photos / "caméra 1/été.JPG", (0, 0))
    assert rig.after() == ["a.png"]
    assert rig.after() == []


def test_notifications_alone_find_files_and_folders_moved_in(rig, monkeypatch, tmp_path):
    monkeypatch.setattr(scan, "_SHORTEST_REST_S", 1e6)
    rig.start()
    rig.drop("a.png")
    (tmp_path / "day/late").mkdir(parents=True)
    (tmp_path / "day/late/b.png").write_bytes(picture(0))
    (tmp_path / "day").rename(rig.photos / "day")
    found = []
    wait_for(lambda: found.extend(rig.after()) or len(found) == 2, "both photos", 20)
    assert sorted(found) == ["a.png", "day/late/b.png"]


def test_a_name_that_is_not_text_stops_nothing(rig):
    rig.start().drop(os.fsdecode(b"caf\xe9.png"))
    assert rig.after() == ["caf\\udce9.png"]
    rig.drop("b.png")
    assert rig.after() == ["b.png"]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP"])
@pytest.mark.parametrize("padded", [False, True])
def test_a_half_written_file_is_waited_for(rig, kind, padded):
    whole = encoded(NOISE, kind)
    rig.start().drop("a.jpg", whole[: len(whole) // 2].ljust(len(whole) if padded else 0, b"\0"))
    assert rig.after(5) == []
    rig.drop("a.jpg", whole)
    os.utime(rig.photos / "a.jpg", (0, 0))
    assert (rig.after(0.5), rig.after(0.6), rig.events[0].data) == ([], ["a.jpg"], whole)


def test_a_file_that_stays_broken_is_rejected_by_name_and_taken_once_it_is_mended(rig, caplog):
    rig.drop("empty.jpg", b"")
    rig.drop("cut.jpg", encoded(NOISE, "JPEG")[:1500])
    rig.drop("huge.jpg", b"")
    os.truncate(rig.photos / "huge.jpg", MAX_IMAGE_BYTES + 1)
    rig.save("cut.jpg,cat")
    assert set(rig.start().after(0)) == {
        ("empty.jpg", "UNDECODABLE"), ("cut.jpg", "UNDECODABLE"), ("huge.jpg", "TOO_LARGE"),
        ("cut.jpg", "IMAGE_REJECTED"),
    }  # fmt: skip
    assert "'empty.jpg'" in caplog.text
    rig.database.commit()
    assert rig.start().after(60) == []
    rig.drop("cut.jpg")
    assert rig.after() == ["cut.jpg", ("cut.jpg", "cat")]


def test_a_file_that_was_too_large_is_taken_after_a_restart_with_shrink(rig):
    rig.drop("a.jpg", encoded(NOISE, "JPEG").ljust(MAX_IMAGE_BYTES + 1, b"x"))
    rig.save("a.jpg,cat")
    assert rig.start().after() == [("a.jpg", "TOO_LARGE"), ("a.jpg", "IMAGE_REJECTED")]
    rig.database.commit()
    assert rig.start(files__shrink=16).after() == ["a.jpg", ("a.jpg", "cat")]


def test_a_file_that_cannot_be_read_is_listed_once_and_tried_again(rig, monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    rig.drop("a.png")
    with monkeypatch.context() as outage:
        outage.setattr(Path, "read_bytes", fail)
        assert (rig.start().after(60), rig.after(60)) == ([("a.png", "UNREADABLE")], [])
    assert (rig.after(), rig.after()) == (["a.png"], [])


def test_other_bytes_under_an_old_name_are_a_conflict(rig):
    rig.drop("a.png")
    rig.start().after()
    rig.drop("a.png", encoded(NOISE))
    assert (rig.after(), rig.after()) == ([("a.png", "CONFLICT")], [])


def test_a_restart_gives_what_was_not_committed_and_what_came_meanwhile(rig):
    rig.drop("a.png")
    rig.save("a.png,cat")
    rig.start().after()
    rig.database.commit()
    rig.drop("b.png")
    assert rig.after() == ["b.png"]
    rig.drop("c.png")
    rig.save("a.png,cat", "b.png,dog")
    assert rig.start().after() == ["b.png", ("b.png", "dog"), "c.png"]


def test_a_folder_that_goes_away_is_waited_for(rig, caplog, tmp_path):
    rig.drop("a.png")
    rig.start().after()
    rig.photos.rename(tmp_path / "away")
    assert rig.after() == []
    assert caplog.text.count(f"Cannot read {rig.photos}") == 1
    (tmp_path / "away").rename(rig.photos)
    rig.drop("b.png")
    assert rig.after() == ["b.png"]


def test_photos_are_shrunk_on_request(rig):
    rig.drop("a.png", encoded(NOISE))
    rig.start(files__shrink=16).after()
    assert rig.events[0].data == encoded(NOISE.resize((16, 16), Picture.Resampling.BILINEAR))


def test_only_what_a_save_changes_comes_out(rig):
    for name in "abc":
        rig.drop(f"{name}.png")
    rig.start().after()
    rig.save("a.png,cat", "b.png,dog", "c.png,")
    assert rig.after() == [("a.png", "cat"), ("b.png", "dog")]
    first = rig.events[0].time
    rig.save("b; dog", "A.PNG;cat", header="\ufeffFile;Label")
    assert rig.after() == []
    rig.clock.jump(-3600 * times.SECOND)
    rig.save("a.png,fox", "b.png,")
    assert rig.after() == [("a.png", "fox"), ("b.png", None)]
    assert rig.events[0].time > first
    rig.save("c.png,cat", "c.png,dog")
    assert rig.after() == [("c.png", "dog")]


def test_times_order_an_images_rows_and_an_edit_needs_no_new_time(rig):
    rig.drop("a.png")
    rig.save("a.png,dog,2020-01-02", "a.png,cat,2020-01-01", header="file,label,time")
    assert rig.start().after() == ["a.png", ("a.png", "dog")]
    rig.save("a.png,fox,2020-01-02", "a.png,cat,2020-01-01", header="file,label,time")
    assert rig.after() == [("a.png", "fox")]


def test_a_label_file_that_is_missing_broken_or_half_saved_is_waited_for(rig, caplog):
    rig.drop("a.png")
    assert rig.start().after() == ["a.png"]
    assert caplog.text.count("labels.csv: No such file or directory. Waiting") == 1
    rig.save('a.png,"ca')
    assert rig.after() == []
    assert caplog.text.count("quotes do not pair up") == 1
    rig.save("a.png,ca", end="")
    assert rig.after(5) == []
    rig.save("a.png,cat", end="")
    assert rig.after(11) == [("a.png", "cat")]
    rig.save(header="", end="")
    assert rig.after() == []
    rig.labels.unlink()
    assert rig.after() == []
    rig.save("a.png,cat")
    assert rig.after() == []


def test_a_label_file_that_is_never_still_is_read_up_to_its_last_whole_line(rig):
    rig.save()
    rig.start(data="sample", broker="local").after()
    found = []
    for count in range(1, 30):
        rig.save(*(f"{n},cat" for n in range(count)), f"{count},ca", end="")
        found += rig.after(0.5)
    assert found == [(str(n), "cat") for n in range(22)]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".json", ".jsonl"])
def test_a_half_saved_file_of_any_kind_is_waited_for(rig, suffix):
    file, row = rig.labels.with_suffix(suffix), {"file": "a.png", "label": "cat"}
    if suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in (row.keys(), row.values()):
            book.active.append(list(cells))
        book.save(file)
    elif suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist([row]), file)
    else:
        file.write_text(json.dumps([row] if suffix == ".json" else row))
    whole = file.read_bytes()
    rig.start(data="sample", broker="local", labels=file)
    for size in (0, 3, len(whole) // 2, len(whole) - 2):
        file.write_bytes(whole[:size])
        assert rig.after(60) == []
    file.write_bytes(whole)
    assert rig.after() == [("a.png", "cat")]


def test_doubtful_labels_are_pointed_out_once(rig, caplog):
    rig.start(data="sample", broker="local")
    for more in ("3,dog", "4,dog"):
        rig.save("1,dog", "1,cat", "2,Cat", more)
        rig.after()
    assert caplog.text.count("1: 'dog' (labels.csv, row 2), then 'cat'") == 1
    assert caplog.text.count("'Cat', 'cat'") == 1


def test_unmatched_and_ambiguous_names_are_listed_once_and_a_late_photo_gets_its_label(rig):
    rig.drop("north/7.png")
    rig.drop("south/7.png")
    rig.save("7.png,cat", "8.png,dog", "9.png,")
    assert {e for e in rig.start().after() if len(e) == 2} == {("7.png", "AMBIGUOUS"), ("8.png", "UNMATCHED")}
    rig.database.commit()
    assert rig.start().after() == []
    rig.drop("north/8.png")
    assert rig.after() == ["north/8.png", ("north/8.png", "dog")]


def test_a_name_that_comes_to_fit_other_photos(rig):
    rig.drop("north/7.png")
    rig.drop("8.png")
    rig.save("7.png,cat", "south/8.png,dog")
    assert {("north/7.png", "cat"), ("8.png", "dog")} < set(rig.start().after())
    rig.drop("south/7.png")
    rig.drop("south/8.png")
    assert {e for e in rig.after() + rig.after() if len(e) == 2} == {
        ("7.png", "AMBIGUOUS"),
        ("8.png", None),
        ("south/8.png", "dog"),
    }
    rig.save("7.png,fox", "south/8.png,dog")
    assert rig.after() == []


def test_two_names_in_different_folders_do_not_share_one_photo(rig):
    rig.drop("7.png")
    rig.save("north/7.png,cat", "south/7.png,dog")
    assert set(rig.start().after()) == {"7.png", ("north/7.png", "AMBIGUOUS"), ("south/7.png", "AMBIGUOUS")}


def test_a_new_photo_has_only_the_names_matched_again_that_it_could_change(rig, monkeypatch):
    rig.drop("a.png")
    rig.save("a.png,cat", "absent.png,dog")
    rig.start().after()
    asked, match = set(), Matcher.match
    monkeypatch.setattr(Matcher, "match", lambda self, name, *rest: asked.add(name) or match(self, name, *rest))
    rig.drop("b.png")
    assert (rig.after(), asked) == (["b.png"], {"absent.png"})


def test_on_kafka_a_label_file_may_be_watched_alone(rig):
    rig.save("007,cat")
    assert rig.start(data="sample", broker="local").after() == [("007", "cat")]


@pytest.mark.parametrize(
    ("data", "words"), [("sample", "needs a folder"), ("absent", "no folder"), (__file__, "a file")]
)
def test_watching_needs_a_folder(rig, data, words):
    with pytest.raises(LookbackError, match=words):
        rig.start(data=data)


def test_a_short_row_withdraws_nothing_and_each_save_is_counted(rig, caplog):
    caplog.set_level("INFO")
    rig.save("1,cat", "2,cat", "3,cat")
    rig.start(data="sample", broker="local").after()
    rig.save("1", "2,", "3,dog", "4,dog", "5,dog")
    assert rig.after() == [("2", None), ("3", "dog"), ("4", "dog"), ("5", "dog")]
    assert "even if empty): 1\n  labels.csv, row 2" in caplog.text and "2 new, 1 changed, 1 withdrawn" in caplog.text


def test_an_exact_name_wins_over_a_longer_path(rig):
    rig.drop("7.png")
    rig.save("7.png,cat", "archive/7.png,dog")
    assert set(rig.start().after()) == {"7.png", ("7.png", "cat"), ("archive/7.png", "AMBIGUOUS")}


@pytest.mark.parametrize("while_stopped", [False, True])
def test_a_label_for_a_reused_name_does_not_reach_the_first_photo(rig, while_stopped):
    rig.drop("a.png")
    rig.save("a.png,cat")
    rig.start().after()
    rig.database.commit()
    rig.drop("a.png", encoded(NOISE))
    rig.save("a.png,dog")
    if while_stopped:
        rig.start()
    assert rig.after() == [("a.png", "CONFLICT"), ("a.png", "AMBIGUOUS")]


def test_a_touched_photo_still_gets_its_label(rig):
    rig.drop("a.png")
    rig.start().after()
    os.utime(rig.photos / "a.png", (0, 0))
    rig.save("a.png,cat")
    assert rig.after() == [("a.png", "cat")]


def test_a_label_file_is_read_again_after_a_passing_error(rig, monkeypatch):
    def fail(*_):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    rig.save("1,cat")
    with monkeypatch.context() as outage:
        outage.setattr("lookback.producers.tables.text._open", fail)
        assert rig.start(data="sample", broker="local").after() == []
    assert rig.after() == [("1", "cat")]


def test_a_moved_photo_keeps_its_short_name(rig):
    rig.drop("inbox/7.png")
    rig.start().after()
    (rig.photos / "inbox").rename(rig.photos / "done")
    rig.save("7.png,cat")
    assert rig.after() + rig.after() == ["done/7.png", ("done/7.png", "cat")]
    (rig.photos / "done").rename(rig.photos / "old")
    assert rig.after() + rig.after() == ["old/7.png"]
    rig.save("7.png,dog")
    assert rig.after() == [("done/7.png", "dog")]


def sources(rig):
    rig.after()
    return {event.id: event.source for event in rig.events if isinstance(event, Image)}


def test_subfolders_are_sources_only_by_the_setting_and_a_change_is_pointed_out(rig, caplog):
    rig.drop("cam-1/old.png")
    assert sources(rig.start()) == {"cam-1/old.png": None}
    rig.database.commit()
    for name in ("cam-1/2026/a.png", "came\u0301ra/a.png", "top.png"):
        rig.drop(name)
    for _ in range(2):  # The first start ends as in a crash.
        found = sources(rig.start(files__source_folders=True))
        assert found == {"cam-1/2026/a.png": "cam-1", "caméra/a.png": "caméra", "top.png": None}
    assert "Photos that came before have none" in caplog.text
    rig.database.commit()
    caplog.clear()
    rig.start(files__source_folders=True)
    assert "source" not in caplog.text
    rig.start()
    assert "cameras will seem silent" in caplog.text


def test_a_photo_that_is_sent_again_for_a_late_label_has_its_source(rig):
    rig.drop("cam-1/a.png")
    rig.start(files__source_folders=True, wait="1s", broker="local").after()
    rig.clock.sleep(60 * times.SECOND)
    rig.save("a.png,cat")
    assert sources(rig) == {"cam-1/a.png": "cam-1"}


def problems(rig):
    rig.after()
    return " | ".join(rig.watcher.problems())


def test_a_folder_that_is_gone_or_unmounted_is_a_problem_and_one_that_was_emptied_is_not(rig, tmp_path):
    assert problems(rig.start()) == ""
    rig.drop("a.png")
    assert problems(rig) == ""
    rig.database.commit()
    rig.photos.rename(tmp_path / "drive")
    assert f"Cannot read {rig.photos}: No such file" in problems(rig)
    rig.photos.mkdir()  # What an unmounted drive leaves.
    assert "may be unmounted" in problems(rig)
    assert "may be unmounted" in problems(rig.start())
    (tmp_path / "drive").replace(rig.photos)
    assert problems(rig) == ""
    (rig.photos / "a.png").unlink()
    assert problems(rig) == problems(rig.start()) == ""


@pytest.fixture
def denied(monkeypatch):
    """The names of files and folders that cannot be read. Permissions would not stop root."""
    names = set()

    def guarded(function):
        def call(path, *args):
            if not isinstance(path, int) and Path(path).name in names:
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *args)

        return call

    monkeypatch.setattr(os, "scandir", guarded(os.scandir))
    monkeypatch.setattr(Path, "read_bytes", guarded(Path.read_bytes))
    return names


@pytest.mark.parametrize("name", [os.fsdecode(b"cam\xe9"), "a.png"], ids=["subfolder", "photo"])
@pytest.mark.parametrize("is_removed", [False, True])
def test_what_cannot_be_read_is_a_problem_until_it_is_mended_or_removed(rig, denied, name, is_removed):
    rig.drop(os.fsdecode(b"cam\xe9/a.png"))
    denied.add(name)
    assert b"Permission denied" in problems(rig.start()).encode()
    denied.clear()
    if is_removed:
        shutil.rmtree(rig.photos / os.fsdecode(b"cam\xe9"))
    assert problems(rig) == ""


def test_a_label_file_that_is_refused_or_lost_is_a_problem_and_one_that_is_yet_to_come_is_not(rig):
    rig.drop("a.png")
    assert "correct --labels" in problems(rig.start(labels=rig.photos / "absent" / "labels.csv"))
    assert problems(rig.start()) == ""
    rig.save('a.png,"ca')
    assert "quotes do not pair up" in problems(rig)
    rig.save("a.png,cat")
    assert problems(rig) == ""
    rig.database.commit()
    rig.labels.unlink()
    rig.after(0)
    assert rig.watcher.problems() == []  # An editor may be replacing it.
    assert "labels.csv: No such file" in problems(rig)
    assert "labels.csv: No such file" in problems(rig.start())
    rig.save("a.png,cat")
    assert problems(rig) == ""


def test_a_label_file_that_fits_no_photo_is_a_problem(rig):
    rig.save(*(f"{number}.png,cat" for number in range(5)))
    assert problems(rig.start()) == ""
    rig.drop("a.png")
    assert "No image is named '0.png'" in problems(rig)
    rig.drop("3.png")
    assert problems(rig) == ""


@pytest.mark.parametrize(
    ("name", "form", "encoding"),
    [
        ("labels.txt", "a.png {}\r\n", "utf-16"),
        ("labels.xml", '<annotations><image name="a.png"><tag label="{}"/></image></annotations>', "utf-8"),
        ("output.manifest", '{{"source-ref": "s3://b/a.png", "j": 0, "j-metadata": {{"class-name": "{}"}}}}', "utf-8"),
    ],
)
def test_other_formats_and_encodings_are_watched_too(rig, name, form, encoding):
    rig.drop("a.png")
    rig.start(labels=(path := rig.labels.with_name(name)), files__encoding=encoding).after()
    for label in ("moss", "fougère"):
        path.write_bytes(form.format(label).encode(encoding))
        assert rig.after() == [("a.png", label)]


def test_a_label_file_that_is_slow_or_breaks_its_parser_holds_up_no_photo(rig, monkeypatch):
    def read_labels(*_):
        release.wait(20)
        raise ZeroDivisionError

    release = threading.Event()
    rig.drop("a.png")
    rig.save("a.png,cat")
    with monkeypatch.context() as patch:
        patch.setattr(label_file, "read_labels", read_labels)
        patch.setattr(label_file, "_LONGEST_WAIT_S", 0)
        assert rig.start().after() == ["a.png"]
        release.set()
        wait_for(lambda: rig.after() == [] and rig.watcher.problems(), "the refusal", 20)
    assert "ZeroDivisionError" in rig.watcher.problems()[0]
    rig.labels.unlink()
    os.mkfifo(rig.labels)
    assert rig.after() == []
    assert "is a pipe" in rig.watcher.problems()[0]


def test_a_long_label_file_is_matched_between_photos(rig, monkeypatch):
    monkeypatch.setattr(labels, "_LONGEST_MATCHING_NS", 0)
    rig.drop("a.png")
    rig.save(*["a.png,cat"] * 5, "b.png,dog")
    assert rig.start().after() == ["a.png"]
    rig.drop("b.png")
    found = [event for _ in range(30) for event in rig.after()]
    assert found == ["b.png", ("a.png", "cat"), ("b.png", "dog")]
