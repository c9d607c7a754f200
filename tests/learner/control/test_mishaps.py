"""Commands that meet a full disk or a crash, and the auditor's view of the archive."""

import contextlib
import copy
import errno
import json
import resource
import shutil
import sqlite3
from pathlib import Path
from unittest import mock

import pytest

from harness.audit import Sent, audit_archive, differences, unlearned
from lookback import LookbackError
from lookback.learner.control import mailbox
from lookback.learner.control.mailbox import Request
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.model.loading import open_model
from lookback.learner.storage import parts
from tests.learner.control.test_commands import LDA, named, photos, stored_bytes, taught
from tests.support import rows

FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return taught(tmp_path_factory.mktemp("run"), count=30, **LDA).feed()


@pytest.fixture
def run(original, tmp_path):
    run = copy.deepcopy(original)
    run.folder = shutil.copytree(original.folder, tmp_path / "run")
    return run


@contextlib.contextmanager
def no_file_beyond(size):
    """As `ulimit -f`, which is the nearest thing to a full disk that needs no privilege."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def labeled(count, forgotten=()):
    files = photos(range(count))
    return {id_: Sent(files[id_], label) for id_, label in named(range(count)).items() if id_ not in forgotten}


def assert_whole(run, expected):
    assert (audit_archive(expected, run.folder), unlearned(run.folder)) == ({}, set())
    assert open_model(run.folder, "cpu")[0].classifier._counts.sum() == len(expected)


@pytest.mark.parametrize(
    ("words", "action"),
    [(("rebuild", "--classifier=lda", "--set=model.side=12", "--promote"), "promote"), (("forget", "29"), "forget")],
    ids=["promote", "forget"],
)
def test_a_command_that_fills_the_disk_says_so_and_works_once_there_is_room(run, words, action):
    failures = []
    for size in (0, *(int(1000 * 1.6**step) for step in range(20))):
        try:
            with no_file_beyond(size):
                run(*words)
            break
        except LookbackError as error:
            failures.append(str(error))
    assert len(set(failures)) > 1
    assert not [text for text in failures if "space" not in text and "is full" not in text]
    assert action in {row["action"] for row in rows(run.folder, "actions")}
    assert (run.files["29"] in stored_bytes(run.folder)) == (action == "promote")
    run.feed(photos(range(30, 60)), named(range(30, 60)))
    assert_whole(run, labeled(60, ["29"] * (action == "forget")))
    assert not list((run.folder / mailbox.FOLDER).iterdir())


def test_a_refusal_that_cannot_be_written_still_reaches_the_command(run):
    with (
        mock.patch.object(Path, "write_text", side_effect=FULL),
        pytest.raises(LookbackError, match="failed, as the disk"),
    ):
        run("forget", "nobody")
    assert not list((run.folder / mailbox.FOLDER).iterdir())


def test_a_snapshot_that_a_failed_erasure_had_cleaned_can_still_be_brought_back(run):
    with mock.patch("lookback.learner.control.erasure.unlearn", side_effect=FULL), pytest.raises(LookbackError):
        run("forget", "29")
    run("rollback", "--to", list_snapshots(run.folder)[-1].version)
    assert_whole(run.feed(), labeled(30))


def test_a_crash_just_after_an_erasure_is_committed_leaves_no_thumbnail(run):
    card = json.loads((run.folder / ".gallery.json").read_text())["images"][0]
    mailbox.leave(run.folder, Request(forget=[card["id"]]))
    publish = parts.publish

    def crash_at_the_action(folder, names):
        if any(name.startswith("actions") for name in names):
            raise SystemExit
        publish(folder, names)

    with mock.patch.object(parts, "publish", crash_at_the_action), pytest.raises(SystemExit):
        run.feed()
    assert card["jpeg"].encode() in stored_bytes(run.folder)
    assert card["jpeg"].encode() not in stored_bytes(run.feed().folder)
    assert_whole(run, labeled(30, [card["id"]]))


def test_a_label_that_is_redelivered_after_its_image_was_erased_is_not_rejected(run):
    run("forget", "29")
    with mock.patch("tests.learner.control.live.times") as times:
        run._time, times.now.return_value = 0, int(rows(run.folder, "labels")[0]["time"].timestamp() * 1e6 + 0.5)
        run.feed(labels=named([29]))
    assert not rows(run.folder, "rejected")


@pytest.mark.parametrize(
    ("damage", "faults", "table"),
    [
        ("DELETE FROM examples WHERE slot = 1", {"missing from", "unexpected in"}, "examples"),
        ("UPDATE examples SET label = 'owl' WHERE slot = 1", {"mislabeled in"}, "examples"),
        ("UPDATE example_files SET data = x'00' WHERE slot = 1", {"with other bytes in"}, "example_files"),
        (
            "INSERT INTO examples (slot, id, label) SELECT 99, id, label FROM examples WHERE slot = 1",
            {"doubled in", "with other bytes in"},
            "examples",
        ),
    ],
)
def test_the_auditor_finds_each_fault_in_an_archive(original, run, damage, faults, table):
    with contextlib.closing(sqlite3.connect(run.folder / "checkpoint.sqlite")) as database, database:
        database.execute(damage)
    assert audit_archive(labeled(30), run.folder) == {f"{fault} the archive": 1 for fault in faults}
    assert differences(original.folder, run.folder) == [table]
