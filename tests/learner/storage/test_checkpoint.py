"""A run folder under crashes, a full disk, and other people's hands."""

import errno
import json
import sqlite3
import threading
from contextlib import closing

import pytest

from harness.audit import differences, poll_folder
from lookback.core.errors import LookbackError
from lookback.learner.storage import checkpoint, parts
from lookback.learner.storage.checkpoint import Store, connect
from lookback.learner.storage.compaction import compact
from lookback.learner.storage.folder import open_store, stored_run
from tests.support import rows, run_embedded, settings_of, write_idx


class Crash(Exception):
    pass


@pytest.fixture(autouse=True)
def a_checkpoint_at_every_tick(monkeypatch):
    """Otherwise a slow disk would make the loop skip some, and the calls that these tests count would not come."""
    monkeypatch.setattr(Store, "is_saving", False)


@pytest.fixture(scope="module")
def values(tmp_path_factory):
    write_idx(data := tmp_path_factory.mktemp("data"), train=240, test=30)
    same = {"data": data, "order": "tasks", "batch": 8, "delay": "exponential:mean=4,never=0.1", "wait": 8}
    return same | {"budget": 0.5, "pool__size": 20, "output__selections": True, "output__checkpoint": "0.001ms"}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, values):
    folder = run_embedded(tmp_path_factory.mktemp("run"), **values | {"output__checkpoint": "1h"})
    assert {row["kind"] for row in rows(folder, "expired")} == {"image", "label"}
    return folder


def on_call(monkeypatch, owner, name, number, act):
    original, calls = getattr(owner, name), []

    def patched(*args, **options):
        calls.append(None)
        if len(calls) == number:
            act()
        return original(*args, **options)

    monkeypatch.setattr(owner, name, patched)


def fail(error):
    def act():
        raise error

    return act


def stopped_halfway(out, values, monkeypatch):
    stop = threading.Event()
    on_call(monkeypatch, Store, "commit", 15, stop.set)
    run_embedded(out, stop, **values)
    assert 0 < len(rows(out, "predictions")) < 240
    return out


@pytest.mark.parametrize(
    ("owner", "step", "number"),
    [
        (parts, "stage", 70),
        (checkpoint, "_commit_parts", 20),
        (parts, "publish", 30),
        (parts, "sync_folder", 151),
        (Store, "mark_finished", 1),
    ],
    ids=["while staging", "before the commit", "before publishing", "between files", "before run.json"],
)
def test_a_crash_at_any_step_of_a_checkpoint_changes_nothing(
    tmp_path, values, undisturbed, monkeypatch, owner, step, number
):
    on_call(monkeypatch, owner, step, number, fail(Crash()))
    with pytest.raises(Crash):
        run_embedded(tmp_path, **values)
    assert rows(tmp_path, "predictions")
    assert poll_folder(tmp_path) == 0
    assert differences(undisturbed, run_embedded(tmp_path, **values)) == []
    assert json.loads((tmp_path / "run.json").read_text())["finished"]


def test_a_disk_that_fills_under_the_tables_stops_the_run_unharmed(tmp_path, values, undisturbed, monkeypatch):
    on_call(monkeypatch, parts.os, "fsync", 100, fail(OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(LookbackError, match=r"is full.*free some space"):
        run_embedded(tmp_path, **values)
    assert differences(undisturbed, run_embedded(tmp_path, **values)) == []


def small_database(out):
    return connect(out).executescript("PRAGMA max_page_count=32").connection


def test_a_disk_that_fills_under_the_checkpoint_stops_the_run_unharmed(tmp_path, values, undisturbed, monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("checkpoint", "folder"):
            patch.setattr(f"lookback.learner.storage.{module}.connect", small_database)
        with pytest.raises(LookbackError, match=r"is full.*free some space"):
            run_embedded(tmp_path, **values)
    assert differences(undisturbed, run_embedded(tmp_path, **values)) == []


def test_a_second_learner_is_refused(tmp_path, values):
    with open_store(tmp_path), pytest.raises(LookbackError, match="Another Lookback process"):
        run_embedded(tmp_path, **values)


def newer_checkpoint(out):
    with closing(sqlite3.connect(out / "checkpoint.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")


def newer_run_file(out):
    (out / "run.json").write_text(json.dumps(json.loads((out / "run.json").read_text()) | {"format": 99}))


@pytest.mark.parametrize(
    ("meddle", "changed", "words"),
    [
        (newer_checkpoint, {}, "checkpoint.sqlite is in format 99.*Upgrade"),
        (newer_run_file, {}, "run.json is in format 99.*Upgrade"),
        (lambda out: (out / "checkpoint.sqlite").write_bytes(b"junk" * 999), {}, "is damaged"),
        (lambda out: (out / "checkpoint.sqlite").unlink(), {}, "must be missing or older"),
        (lambda out: (out / "predictions/part-00000003.parquet").unlink(), {}, "part-00000003.parquet is missing"),
        (lambda out: None, {"seed": 1}, "seed is 0 there and 1 here"),
        (lambda out: None, {"data": "sample"}, "the data has changed"),
    ],
)
def test_a_folder_that_cannot_go_on_is_refused_and_left_as_it_is(tmp_path, values, monkeypatch, meddle, changed, words):
    meddle(stopped_halfway(tmp_path, values, monkeypatch))
    before = {path: path.read_bytes() for path in tmp_path.rglob("[!.]*") if path.is_file()}
    with pytest.raises(LookbackError, match=words):
        run_embedded(tmp_path, **values | changed)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_run_from_before_folder_roles_is_told_how_to_keep_its_classes(tmp_path):
    settings, identity = settings_of(), {"live": False, "data": "then"}
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "identity": identity}))
    with pytest.raises(LookbackError, match=r"earlier version.*files\.folders\.NAME=class --out"):
        stored_run(tmp_path, settings, identity | {"data": "now"})


def test_a_folder_of_other_files_is_not_used(tmp_path, values):
    (tmp_path / "thesis.tex").write_text("")
    with pytest.raises(LookbackError, match="new or empty folder"):
        run_embedded(tmp_path, **values)


def test_compacting_keeps_the_rows_and_the_run_goes_on(tmp_path, values, undisturbed, monkeypatch):
    before = rows(stopped_halfway(tmp_path, values, monkeypatch), "predictions")
    assert compact(tmp_path)[1] <= 9
    assert (rows(tmp_path, "predictions"), len(list(tmp_path.glob("predictions/*")))) == (before, 2)
    assert differences(undisturbed, run_embedded(tmp_path, **values)) == []
    compact(tmp_path)
    assert differences(undisturbed, tmp_path) == []


@pytest.mark.parametrize(
    ("owner", "step", "number"), [(parts, "write", 3), (parts, "replace", 2), (parts, "exchange", 3)]
)
def test_a_crash_while_compacting_changes_nothing(tmp_path, values, undisturbed, monkeypatch, owner, step, number):
    run_embedded(tmp_path, **values)
    on_call(monkeypatch, owner, step, number, fail(Crash()))
    with pytest.raises(Crash):
        compact(tmp_path)
    assert poll_folder(tmp_path) == 0
    compact(tmp_path)
    assert differences(undisturbed, tmp_path) == []
