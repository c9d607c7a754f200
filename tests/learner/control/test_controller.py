"""Snapshots, rollbacks and pauses, on a live run that is fed by hand."""

import itertools
import re
import threading
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

from harness.audit import weights
from lookback import LookbackError, open_run
from lookback.cli.app import app
from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.events import Image, Labeled
from lookback.core.settings.identity import settings_identity
from lookback.learner.control import mailbox
from lookback.learner.control.snapshots import least_missed, list_snapshots
from lookback.learner.loop import Loop
from lookback.learner.model.model import Model
from lookback.learner.storage.folder import claim_run
from lookback.learner.stream.ticks import Tick
from tests.support import LiveLink, picture, rows, settings_of

_serials = itertools.count()


class Feed(LiveLink):
    """A link that hands over ticks of 24 images in three classes, labeled at once by `name`."""

    def __init__(self, ticks, name):
        self.left, self.name, self.stop, self.truth = ticks, name, threading.Event(), {}

    def open(self, ticks, next_tick, position, clock):
        self.index, self.clock = next_tick - 1, clock

    def next(self, wake):
        if not self.left:
            return self.stop.set()
        self.left, self.index, now = self.left - 1, self.index + 1, times.now()
        tick = Tick(self.index, self.clock.steady(), skew=self.clock.skew())
        for serial in itertools.islice(_serials, 24):
            data, self.truth[str(serial)] = picture(serial, serial % 3), str(serial % 3)
            tick.images.append(Image(str(serial), now, data))
            if self.name:
                tick.labeled.append(Labeled(str(serial), now, now, self.name(serial), data))
        return tick


def right(serial):
    return str(serial % 3)


def wrong(serial):
    """Another class, or one of twelve new ones, so that the network must grow."""
    return str((serial + 1) % 3) if serial % 8 else f"typo {serial // 8 % 12}"


def feed(folder, ticks, name, **values):
    """Start the run, feed it and stop it. Returns its true accuracy meanwhile."""
    settings = settings_of(out=folder, live=True, broker="local", model__learning_rate=0.02, batch=16, **values)
    link = Feed(ticks, name)
    with claim_run(folder, settings, settings_identity(settings), None) as opened:
        Loop(settings, opened, Model(settings), Clock()).run(link, link.stop, None)
    answers = [
        row["predicted"] == link.truth[row["id"]] for row in rows(folder, "predictions") if row["id"] in link.truth
    ]
    return np.mean(answers or [0])


def lookback(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def actions(folder):
    return [row["action"] for row in rows(folder, "actions") if row["action"] != "snapshot"]


@pytest.mark.parametrize(
    "values", [{}, {"model__classifier": "lda"}, pytest.param({"strategy": "iwms"}, marks=pytest.mark.slow)], ids=str
)
def test_a_rollback_restores_the_accuracy_and_nothing_of_the_bad_labels_is_learned_later(tmp_path, values):
    feed(tmp_path, 30, right, **values)
    before = feed(tmp_path, 3, None, budget=0, **values)
    good = list_snapshots(tmp_path)[-1].version
    feed(tmp_path, 90, wrong, **values)
    assert feed(tmp_path, 3, None, **values) < 0.6 < 0.95 < before

    assert f"back at snapshot {good}" in lookback("rollback", tmp_path, "--to", good)
    assert feed(tmp_path, 30, None, **values) > 0.95  # The pool and the reservoir had held wrong labels.
    assert feed(tmp_path, 10, right, **values) > 0.95
    summary, predictions = open_run(tmp_path).summary(), rows(tmp_path, "predictions")
    assert (summary["images"], summary["labeled"]) == (166 * 24, 130 * 24)
    assert (versions := [row["model_version"] for row in predictions]) == sorted(versions)
    assert [(row["action"], row["snapshot"]) for row in rows(tmp_path, "actions") if row["action"] == "rollback"] == [
        ("rollback", good)
    ]


def test_wrong_labels_leave_the_pool_even_if_the_ledger_has_forgotten_them(tmp_path):
    feed(tmp_path, 30, right, wait="1ms")
    feed(tmp_path, 90, wrong, budget=0, wait="1ms")
    lookback("rollback", tmp_path, "--to", list_snapshots(tmp_path)[-1].version)
    assert feed(tmp_path, 60, None, wait="1ms") > 0.95


def test_learning_goes_on_where_no_snapshot_can_be_saved(tmp_path, caplog):
    feed(tmp_path, 0, None)
    (tmp_path / "snapshots").touch()
    feed(tmp_path, 30, right)
    assert feed(tmp_path, 3, right) > 0.95
    assert "Cannot save a snapshot" in caplog.text


def test_a_rollback_can_be_undone(tmp_path):
    feed(tmp_path, 2, right)
    feed(tmp_path, 20, wrong)
    before = weights(tmp_path)
    said = lookback("rollback", tmp_path, "--to", first := list_snapshots(tmp_path)[0].version, "--pause")
    assert weights(tmp_path) != before
    feed(tmp_path, 1, None)
    assert re.search(f"undone by the rollback to {first}\n.*the same as {first}", lookback("snapshots", tmp_path))
    assert "is paused" in lookback(*re.findall("To undo that: lookback (.*)", said)[0].split())
    assert weights(tmp_path) == before
    lookback("report", tmp_path, "--out", page := tmp_path / "report.html")
    assert f"the model went back to snapshot {first}" in page.read_text()
    assert "accuracy is estimated at" in page.read_text()


def test_a_pause_outlasts_a_restart_and_its_labels_are_learned_afterwards(tmp_path):
    feed(tmp_path, 30, right)
    lookback("pause", tmp_path)
    before = open_run(tmp_path).summary()
    assert feed(tmp_path, 60, wrong) > 0.95
    after = open_run(tmp_path).summary()
    assert [after[name] - before[name] for name in ("updates", "labeled", "evicted")] == [0, 60 * 24, 60 * 24]
    lookback("resume", tmp_path)
    assert (before["unlearned"] + 60 * 24, feed(tmp_path, 130, None) < 0.6) == (after["unlearned"], True)
    assert open_run(tmp_path).summary()["unlearned"] == 0
    assert actions(tmp_path) == ["pause", "resume"]


def test_a_snapshot_that_a_kill_left_unfinished_is_removed(tmp_path):
    feed(tmp_path, 5, right)
    (draft := tmp_path / "snapshots/.20250101T000000Z-v1.zip.draft").touch()
    feed(tmp_path, 1, None)
    assert not draft.exists()


def test_a_crash_before_the_answer_does_not_repeat_a_rollback(tmp_path):
    feed(tmp_path, 5, right)
    feed(tmp_path, 1, right)
    mailbox.leave(tmp_path, mailbox.Request(snapshot=list_snapshots(tmp_path)[0].version))
    with mock.patch.object(mailbox, "answer", side_effect=SystemExit), pytest.raises(SystemExit):
        feed(tmp_path, 1, right)
    feed(tmp_path, 1, right)
    assert actions(tmp_path) == ["rollback"]
    assert not mailbox.pending(tmp_path)


def test_what_cannot_be_done_is_refused_and_changes_nothing(tmp_path):
    feed(tmp_path, 5, right)
    feed(tmp_path, 1, right)
    (damaged := list_snapshots(tmp_path)[-1]).path.write_bytes(b"cut off")
    assert "unreadable" in lookback("snapshots", tmp_path)
    for flags, cause in {(): "--to", ("--to", 99): "No snapshot", ("--to", "1d"): "No snapshot"}.items():
        with pytest.raises(LookbackError, match=cause):
            lookback("rollback", tmp_path, *flags)
    with pytest.raises(LookbackError, match="Choose another snapshot"):
        lookback("rollback", tmp_path, "--to", damaged.version, "--pause")
    assert not actions(tmp_path)
    assert not list((tmp_path / mailbox.FOLDER).iterdir())


def test_a_few_snapshots_reach_back_to_any_age():
    held = []
    for second in range(0, 7 * 86_400, 60):
        held.append(second * times.SECOND)
        if len(held) > 24:
            held.pop(least_missed(held))
    ages_s = [(held[-1] - time) / times.SECOND + 60 for time in held]
    assert held[0] == 0
    assert max(older / newer for older, newer in itertools.pairwise(ages_s)) < 3
