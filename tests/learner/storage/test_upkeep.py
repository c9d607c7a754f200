"""A live run's parts as they are merged and dropped, its light checkpoints, and copies of it."""

import contextlib
import errno
import sqlite3
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lookback
from harness import camera
from harness.audit import query, unlearned
from lookback.analysis.dashboard.overview import Overview
from lookback.analysis.dashboard.run_view import RunView
from lookback.analysis.feed.predictions import Selection, read_predictions
from lookback.analysis.terminal.run import describe
from lookback.core.errors import LookbackError
from lookback.core.formats.parts import part_name, part_names, part_numbers
from lookback.core.formats.run_file import write_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.learner.control.fresh_model import freshen_model
from lookback.learner.model.loading import saved_state
from lookback.learner.storage import backup, checkpoint, merging, parts, saver
from lookback.learner.storage.backup import back_up
from lookback.learner.storage.folder import open_store
from lookback.learner.storage.merging import Listed
from lookback.learner.storage.packing import pack
from lookback.learner.storage.reading import unsaved_updates
from lookback.producers.state_files import open_state
from tests.learner.storage.test_checkpoint import Crash, fail, on_call
from tests.support import rows

SMALL = {"model.classifier": "lda", "model.side": 4, "tick": "1s", "alerts.kinds": [], "ask.size": 16}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(merging, "BLOCKS", (4, 8, 16))
    monkeypatch.setattr(merging, "LAG", 2)
    monkeypatch.setattr(parts, "_LISTING_S", 0)
    monkeypatch.setattr(camera, "DELAY", 3_000_000)


def photograph(folder, count, on_image=lambda number: None, **values):
    def is_done(link):
        on_image(link.images)
        return link.images >= count

    camera.run(folder, camera.Camera(2, is_done), **SMALL | values)
    return folder / "run"


def followed(run, start=0):
    return [(row["position"], row["id"]) for batch in read_predictions(run, Selection(), start) for row in batch]


def add_checkpoints(store, count):
    for number in range(store.number, store.number + count):
        row = {"id": str(number), "tick": number, "time": number}
        store.commit(pack({}), {name: pa.Table.from_pylist([row], SCHEMAS[name]) for name in ("labels", "predictions")})


def draft_merges(store):
    store.merges = merging.due_merges(store.listed_parts(), store.number, None)
    for merge in store.merges:
        merging.draft(store.folder, merge)


def test_the_rule_keeps_every_checkpoint_once_in_few_parts():
    listed, most = [], 0
    for number in range(1, 161):
        listed.append(Listed(part_name("labels", number), 1, number))
        for merge in merging.due_merges(listed, number, None):
            listed = sorted({*listed, merge.new} - {*merge.old})
        most = max(most, len(listed))
    spans = [part_numbers(part.name) for part in listed]
    assert [n for first, last in spans for n in range(first, last + 1)] == list(range(1, 161))
    assert (sum(part.rows for part in listed), most) == (160, 15)


@pytest.mark.parametrize("can_swap", [True, False])
@pytest.mark.parametrize(
    ("owner", "step", "number"),
    [(checkpoint, "_commit_parts", 1), *((parts, "sync_folder", number) for number in range(3, 9))],
)
def test_a_crash_at_any_step_of_a_merge_loses_and_doubles_nothing(tmp_path, monkeypatch, can_swap, owner, step, number):
    if not can_swap:
        monkeypatch.setattr(parts, "exchange", lambda *_: fail(OSError(errno.EINVAL, "Invalid argument"))())
    with open_store(tmp_path) as store:
        add_checkpoints(store, 6)
        draft_merges(store)
        on_call(monkeypatch, owner, step, number, fail(Crash()))
        with pytest.raises(Crash):
            add_checkpoints(store, 1)
    for table in ("labels", "predictions"):
        assert [row["tick"] for row in rows(tmp_path, table)] in (list(range(6)), list(range(7)))
    with open_store(tmp_path) as store:
        add_checkpoints(store, 8 - store.number)
        assert {part.name for part in store.listed_parts()} <= part_names(tmp_path)
    assert [row["tick"] for row in rows(tmp_path, "labels")] == list(range(8))
    assert not (tmp_path / parts.MERGING).exists()


def test_a_run_that_fails_before_it_publishes_a_merge_keeps_the_draft(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parts, "_swap_folder", lambda *_: fail(Crash())())
        with pytest.raises(Crash):
            photograph(tmp_path, 99, **{"output.checkpoint": "0.5s"})
    before = followed(tmp_path / "run")
    with open_store(tmp_path / "run"):
        assert followed(tmp_path / "run") == before != []
        assert any(tmp_path.glob("run/predictions/part-*-*"))


def test_readers_begin_again_when_a_part_is_merged_under_them(tmp_path, monkeypatch):
    write_run_file(tmp_path, {"settings": {"live": True}})
    with open_store(tmp_path) as store:
        reads = lambda: len(lookback.open_run(tmp_path).table("predictions")), lambda: len(followed(tmp_path))
        for read in (*reads, lambda: lookback.open_run(tmp_path).summary()["images"]):
            add_checkpoints(store, 8)
            draft_merges(store)
            merges, store.merges = store.merges, []
            with monkeypatch.context() as patch:
                on_call(patch, pq, "ParquetFile", 2, lambda merges=merges: store.commit_merges(merges))
                assert read() == store.number
            assert (tmp_path / merges[0].new.name).exists()


def test_a_live_run_merges_as_it_goes_and_a_copy_of_it_resumes(tmp_path, monkeypatch):
    run, copy, seen = tmp_path / "run", tmp_path / "copy" / "run", []
    view = RunView(run)

    def look(number):
        if number % 10 == 0:
            seen.extend(followed(run, len(seen)))
            assert view.figures(None) and view._overview.counts["predictions"] == len(seen)
        if number == 100:
            (run / ".serve").mkdir()
            with contextlib.closing(sqlite3.connect(run / ".serve/annotations.sqlite")) as database:
                database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes AS SELECT 'kept'")
                assert not back_up(run, copy)

    photograph(tmp_path, 130, look)
    assert followed(run)[: len(seen)] == seen
    assert len({id_ for _, id_ in followed(run)}) == lookback.open_run(run).summary()["images"] == 130
    assert len(list(run.glob("predictions/*"))) < 14

    copied = followed(copy)
    assert 90 < len(copied) <= 100
    assert copied == seen[: len(copied)]
    assert any(copy.glob("snapshots/*.zip"))
    with contextlib.closing(sqlite3.connect(copy / ".serve/annotations.sqlite")) as database:
        assert database.execute("SELECT * FROM notes").fetchall() == [("kept",)]
    assert lookback.open_run(photograph(copy.parent, 10)).summary()["images"] == len(copied) + 10


def test_a_backup_is_whole_or_absent_and_overwrites_nothing(tmp_path, monkeypatch):
    write_run_file(run := (tmp_path / "run").mkdir() or tmp_path / "run", {"settings": {"broker": "host", "watch": 0}})
    with open_store(run) as store:
        add_checkpoints(store, 6)
        draft_merges(store)
        on_call(monkeypatch, backup, "_copy_file", 3, lambda: add_checkpoints(store, 1))
        back_up(run, tmp_path / "copy")
    with open_store(tmp_path / "copy") as store:
        assert [row["tick"] for row in rows(store.folder, "labels")] == list(range(7))

    for out, words in ((tmp_path / "copy", "already in use"), (run / "inside", "lies in the run folder")):
        with pytest.raises(LookbackError, match=words):
            back_up(run, out)
    on_call(monkeypatch, backup, "_copy_database", 1, fail(OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(LookbackError, match="No copy was made"):
        back_up(run, tmp_path / "other")
    (run / part_name("labels", 6)).unlink()
    with pytest.raises(LookbackError, match="parquet is missing"):
        back_up(run, tmp_path / "other")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "run"]


def test_retention_drops_old_rows_and_every_reader_says_so(tmp_path, caplog):
    run = photograph(tmp_path, 170, **{"output.keep": "40s"})
    predictions, summary = rows(run, "predictions"), lookback.open_run(run).summary()
    ids, dropped = {row["id"] for row in predictions}, 170 - len(predictions)
    labels = [row for row in rows(run, "labels") if row["id"] in ids]
    assert 0 < len(predictions) < 120
    assert len(labels) < len(rows(run, "labels"))
    assert (summary["images"], summary["dropped_images"], summary["labeled"]) == (len(ids), dropped, len(labels))
    assert followed(run) == [(position, row["id"]) for position, row in enumerate(predictions, dropped)]
    assert f"before position {dropped} are gone" in caplog.text
    assert f"first {dropped} images" in describe(lookback.open_run(run))

    assert Overview.up_to_date(run).counts["predictions"] == 170
    (run / ".overview.json").unlink()
    assert sum(Overview.up_to_date(run).answered) == len(labels)
    assert f"first {dropped} images" in " ".join(RunView(run).figures(None)["findings"])
    back_up(run, tmp_path / "copy" / "run")
    assert lookback.open_run(photograph(tmp_path / "copy", 5)).summary()["images"] == len(ids) + 5


def test_after_a_crash_the_labels_since_the_saved_model_are_learned_once_more(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(saver, "BYTES_A_DAY", 1)
    monkeypatch.setattr(camera, "CLASSES", 2)
    run, asking = tmp_path / "run", threading.Thread(target=freshen_model, args=[tmp_path / "run"])

    def meddle(number):
        if number == 40:
            assert unsaved_updates(run)
            asking.start()
            asking.join(0.3)
        if number == 42:
            asking.join()
            assert not unsaved_updates(run)
        if number == 70:
            raise Crash

    with pytest.raises(Crash):
        photograph(tmp_path, 99, meddle)
    assert saved_state(run)["classifier"]["counts"].sum() < len(rows(run, "labels")) - 5
    freshen_model(run)
    assert "lacks its last" in caplog.text

    monkeypatch.setattr(camera, "DELAY", 10**9)
    photograph(tmp_path, 10)
    assert not unlearned(run)
    assert not query(run, "SELECT * FROM light_states")
    assert saved_state(run)["classifier"]["counts"].sum() == len(rows(run, "labels"))
    versions = [row["model_version"] for row in rows(run, "updates")]
    assert versions == sorted(set(versions))


def test_a_crash_loses_no_lesson_of_an_image_that_the_full_archive_has_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(saver, "BYTES_A_DAY", 1)
    monkeypatch.setattr(camera, "CLASSES", 1)
    with pytest.raises(Crash):
        photograph(tmp_path, 99, lambda number: number == 25 and fail(Crash())(), **{"archive.size": 4000})
    run = photograph(tmp_path, 3, **{"archive.size": 4000})
    assert saved_state(run)["classifier"]["counts"].sum() == len(rows(run, "labels"))


def test_a_backup_has_the_state_of_a_running_server_or_watcher(tmp_path):
    photograph(tmp_path, 3)
    with open_state(tmp_path / "run/.serve/images.sqlite", "CREATE TABLE sent (id)", durable=False) as database:
        with database:
            database.execute("INSERT INTO sent VALUES ('committed')")
        database.execute("INSERT INTO sent VALUES ('under way')")
        back_up(tmp_path / "run", tmp_path / "copy")
    assert [path.name for path in (tmp_path / "copy/.serve").iterdir()] == ["images.sqlite"]
    with open_state(tmp_path / "copy/.serve/images.sqlite", "", durable=False) as copy:
        assert copy.execute("SELECT id FROM sent").fetchall() == [("committed",)]
