"""One writer at a time in a run folder, where every process gets the file lock, as on Docker Desktop."""

import contextlib
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from lookback import LookbackError
from lookback.core.clock import Clock
from lookback.core.settings.identity import settings_identity
from lookback.learner.control import mailbox
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.loop import Loop
from lookback.learner.model.model import Model
from lookback.learner.storage.compaction import compact
from lookback.learner.storage.folder import claim_run, is_locked, open_store
from tests.learner.control.test_controller import Feed, actions, feed, lookback, right
from tests.support import settings_of, wait_for

OWNER = """
import fcntl, pathlib, sys
fcntl.flock = lambda *_: None
from lookback.learner.storage.folder import open_store
from lookback.learner.storage.merging import Listed, Merge
with open_store(pathlib.Path(sys.argv[1])) as store:
    print("open", flush=True)
    input()
    store.commit_merges([Merge([], Listed("labels/part-00000001.parquet", 1, None))])
"""


@pytest.fixture(autouse=True)
def locks_exclude_nobody(monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)


@contextlib.contextmanager
def another_owner(folder):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", OWNER, folder], text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "open\n"
            yield process
        finally:
            process.kill()


def test_a_second_learner_and_compaction_are_refused(tmp_path):
    feed(tmp_path, 1, right)
    with another_owner(tmp_path):
        with pytest.raises(LookbackError, match="Another Lookback process"):
            feed(tmp_path, 1, right)
        with pytest.raises(LookbackError, match="Another Lookback process"):
            compact(tmp_path)


@pytest.mark.parametrize("action", ["pause", "resume", "rollback"])
def test_a_command_leaves_the_work_to_a_learner_that_is_busy(tmp_path, monkeypatch, action):
    feed(tmp_path, 5, right)
    if action == "resume":
        lookback("pause", tmp_path)
    flags = ["--to", list_snapshots(tmp_path)[0].version] if action == "rollback" else []
    before = actions(tmp_path)
    monkeypatch.setattr("lookback.learner.storage.folder.is_locked", asked := mock.Mock(wraps=is_locked))
    settings = settings_of(out=tmp_path, live=True, broker="local", model__learning_rate=0.02, batch=16)
    with ThreadPoolExecutor(1) as pool, claim_run(tmp_path, settings, settings_identity(settings), None) as store:
        command = pool.submit(lookback, action, tmp_path, *flags)
        wait_for(lambda: asked.call_count > 1 or command.done(), "the command to look at the folder")
        assert mailbox.pending(tmp_path)
        assert actions(tmp_path) == before
        link = Feed(1, right)
        Loop(settings, store, Model(settings), Clock()).run(link, link.stop, None)
        command.result()
    assert actions(tmp_path) == [*before, action]


def test_writers_that_start_together_take_turns(tmp_path):
    start, inside = threading.Barrier(4), []

    def write(number):
        start.wait()
        with open_store(tmp_path, patience_s=120):
            inside.append(number)
            time.sleep(0.1)
            together = len(inside)
            inside.remove(number)
        return together

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(4))) == [1] * 4
    assert not list(tmp_path.glob(".owner.*"))


@pytest.mark.parametrize(
    ("is_elsewhere", "waited_s"),
    [
        pytest.param(False, 0, marks=pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc")),
        (True, 3),
    ],
    ids=["in the same container", "in another container"],
)
def test_a_restart_after_a_kill_waits_briefly_or_not_at_all(tmp_path, monkeypatch, is_elsewhere, waited_s):
    with another_owner(tmp_path):
        pass
    if is_elsewhere:
        monkeypatch.setattr("lookback.learner.storage.ownership._pid_namespace", lambda: "another")
    monkeypatch.setattr("lookback.learner.storage.ownership.time", clock := mock.Mock(monotonic=time.monotonic))
    with open_store(tmp_path):
        assert len(list(tmp_path.glob(".owner.*"))) == 1
    assert sum(call.args[0] for call in clock.sleep.call_args_list) == pytest.approx(waited_s)


def test_an_owner_that_was_frozen_and_replaced_commits_nothing(tmp_path):
    with another_owner(tmp_path) as frozen:
        frozen.send_signal(signal.SIGSTOP)
        with open_store(tmp_path) as store:
            frozen.send_signal(signal.SIGCONT)
            assert "no longer owns" in frozen.communicate("\n")[1]
            assert not store.listed_parts()


def test_a_learner_that_has_lost_its_folder_saves_no_checkpoint(tmp_path):
    settings, link = settings_of(out=tmp_path, live=True, broker="local"), Feed(1, right)
    with claim_run(tmp_path, settings, settings_identity(settings), None) as store:
        next(tmp_path.glob(".owner.*")).unlink()
        with pytest.raises(LookbackError, match="no longer owns"):
            Loop(settings, store, Model(settings), Clock()).run(link, link.stop, None)
        assert not store.load()
