"""A live run goes on through a jump of the host's clock, either way, and nothing expires for it."""

from unittest import mock

import pytest

from harness.stages import Stages
from lookback.core import times
from lookback.core.clock import JumpLog, log_jump_since
from lookback.core.events import Image
from lookback.core.settings.identity import settings_identity
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.loop import Loop
from lookback.learner.model.model import Model
from lookback.learner.storage.folder import claim_run
from lookback.learner.stream.ticks import Tick
from tests.learner.test_loop import Script
from tests.pipeline.test_watching import drop, save, standing
from tests.support import picture, rows, settings_of
from tests.support.clocks import DAY, HOUR, FakeClock, HostClock


def assert_nothing_was_lost(out, images):
    assert len({row["id"] for row in rows(out, "predictions")}) == len(rows(out, "predictions")) == images
    assert rows(out, "expired") == rows(out, "rejected") == []
    ticks = [row["tick"] for row in rows(out, "predictions")]
    assert ticks == sorted(ticks)


@pytest.mark.slow
def test_a_watched_run_goes_on_through_jumps_and_a_restart_under_a_wrong_clock(tmp_path):
    photos, file, clock = tmp_path / "photos", tmp_path / "labels.csv", HostClock(tmp_path)
    drop(photos, range(2))
    with Stages(None, tmp_path, watch=True, data=photos, labels=file, files__settle="100ms", wait="14d") as stages:
        del stages.settings["broker"]
        stages.start("run", program=clock.program)
        stages.await_rows("predictions", 2)

        clock.set_off_by(30 * DAY)
        stages.await_log("run", "clock jumped ahead by 30 days")
        drop(photos, [2])
        save(file, {0: "a"})
        stages.await_rows("labels", 1)
        stages.await_rows("predictions", 3)

        clock.set_off_by(-HOUR)
        stages.await_log("run", "clock jumped back by 30 days, 1:00:00")
        drop(photos, [3])
        save(file, {0: "b", 2: "a"})
        stages.await_rows("labels", 3)
        stages.await_rows("predictions", 4)
        stages.stop("run")

        clock.set_off_by(30 * DAY)
        drop(photos, [4])
        stages.start("run", program=clock.program)
        stages.await_log("run", "was stopped for 30 days")
        stages.await_rows("predictions", 5)
        clock.set_off_by(0)
        save(file, labels := {0: "a", 1: "b", 2: "a", 3: "b", 4: "a"})
        stages.await_rows("labels", 7)
        stages.stop("run")
    assert standing(stages.out) == {f"été {n}.png": label for n, label in labels.items()}
    assert_nothing_was_lost(stages.out, 5)
    assert max(row["mean_age_s"] or 0 for row in rows(stages.out, "updates")) < 600
    assert abs(rows(stages.out, "metrics")[-1]["time"].timestamp() - times.now() / times.SECOND) < 600


def test_a_host_that_boots_in_1970_predicts_learns_and_takes_snapshots(tmp_path):
    settings = settings_of(out=tmp_path, live=True, broker="local", snapshots__every="1ms")
    link = Script([(0, "a", [("a", "cat", 0)]), (1, "b", [])])
    with (
        mock.patch("time.time", lambda: 100),
        claim_run(tmp_path, settings, settings_identity(settings), None) as store,
    ):
        Loop(settings, store, Model(settings), FakeClock(100 * times.SECOND)).run(link, link.stop, None)
    assert [snapshot.about()["time"] for snapshot in list_snapshots(tmp_path)] == [100 * times.SECOND]


def test_a_backlog_after_a_long_stop_is_newer_than_what_came_before_it(tmp_path):
    settings = settings_of(out=tmp_path, live=True, broker="local")
    for day in (0, 2):
        with claim_run(tmp_path, settings, settings_identity(settings), None) as store:
            loop = Loop(settings, store, Model(settings), clock := FakeClock(DAY + day * DAY))
            image = Image(str(day), DAY + day * HOUR, picture(0))
            loop.learner.predict(Tick(day, clock.steady(), [image], skew=clock.skew()))
            loop.run(link := Script([]), link.stop, None)
            placed = store.ledger.find("02")
    assert placed["2"].time >= placed["0"].time


@pytest.mark.slow
def test_on_kafka_a_run_goes_on_through_jumps_and_a_restart_under_a_wrong_clock(stages_with, tmp_path):
    stages, clock = stages_with(live=True, wait="1h", partitions=2), HostClock(tmp_path)
    stages.start("join", "learn", program=clock.program)
    stages.send("images", [(str(n), picture(n)) for n in range(4)])
    stages.send("labels", [("0", {"label": "cat"})])
    stages.await_rows("labels", 1)

    clock.set_off_by(-HOUR)
    for stage in ("join", "learn"):
        stages.await_log(stage, "clock jumped back by 1:00:00")
    stages.send("images", [("4", picture(4))])
    stages.await_rows("predictions", 5)

    stages.kill("join")
    clock.set_off_by(30 * DAY)
    stages.start("join", program=clock.program)
    stages.await_log("learn", "clock jumped ahead by 30 days")
    stages.send("labels", [("1", {"label": "dog"})])
    stages.await_rows("labels", 2)
    stages.stop("join", "learn")

    clock.set_off_by(0)
    stages.start("join", "learn", program=clock.program)
    stages.await_log("learn", "jumped back by at least 29 days")
    stages.send("images", [("5", picture(5))])
    stages.send("labels", [(str(n), {"label": "dog"}) for n in (0, 2, 3, 4, 5)])
    stages.await_rows("labels", 7)
    stages.stop("join", "learn")
    assert_nothing_was_lost(stages.out, 6)


@pytest.mark.parametrize(("span", "words"), [(HOUR, "ahead by 1:00:00"), (-DAY, "back by 1 day"), (times.SECOND, None)])
def test_a_jump_is_logged_once_and_does_not_move_the_steady_clock(caplog, span, words):
    jumps = JumpLog(clock := FakeClock(0))
    clock.sleep(DAY)
    clock.jump(span)
    jumps.check(), jumps.check()
    assert clock.steady() == DAY
    assert [words in message for message in caplog.messages] == ([True] if words else [])


def test_an_ordinary_stop_is_no_news(caplog):
    log_jump_since(0, DAY, FakeClock(HOUR))
    assert not caplog.messages
