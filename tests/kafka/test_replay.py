"""A replay on real Kafka, against the embedded run."""

import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from harness.audit import differences
from lookback.learner.learner import Learner
from tests.support import LOOKBACK, assert_refused, clean_environment, command, rows, run_embedded, wait_for

SAME = {"preset": "paper", "limit": 2000, "batch": 16, "delay": "paper:p=0.4,d=20,never=0.1", "wait": "60"}
SAME |= {"alerts.kinds": ["unfamiliar", "blurred"]}
FLAGS = [f"--set={key}={json.dumps(value)}" for key, value in SAME.items()]


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    folder = run_embedded(tmp_path_factory.mktemp("embedded"), **SAME)
    assert len(rows(folder, "predictions")) == 2000
    assert rows(folder, "expired")
    assert rows(folder, "alerts")
    return folder


def children(pid):
    pids = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return {Path(f"/proc/{child}/cmdline").read_text().split("\0")[-2:][0]: int(child) for child in pids}


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and not re.search(r"\) Z ", stat.read_text())


@pytest.mark.slow
def test_one_partition_on_a_local_broker_gives_the_embedded_result(kafka_installed, tmp_path, embedded):
    done = command("run", *FLAGS, "--broker=local", "--partitions=1", f"--out={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert not [
        line for line in done.stderr.splitlines() if "WARNING" in line and not re.search("expired as|Alert", line)
    ]
    assert str(tmp_path) in done.stdout
    assert differences(embedded, tmp_path) == []
    assert not (tmp_path / ".kafka").exists()


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="Finds the stages through /proc")
@pytest.mark.slow
def test_four_partitions_give_it_too_though_stages_and_their_supervisor_are_killed(broker, tmp_path, embedded):
    out, log = tmp_path / "run", tmp_path / "log"
    flags = [
        *FLAGS,
        f"--broker={broker}",
        "--name=four",
        "--partitions=4",
        f"--out={out}",
        f"--set=kafka.state={tmp_path}",
    ]
    with log.open("w") as file:
        line = [*LOOKBACK, "run", *flags, "--speed=0.1", "--set=output.checkpoint=200ms"]
        supervisor = subprocess.Popen(line, stderr=file, env=clean_environment())
    try:
        wait_for(lambda: rows(out, "predictions"), "predictions")
        first = children(supervisor.pid)
        assert first.keys() == {"produce", "inject", "join", "learn"}
        for stage, pid in first.items():
            os.kill(pid, signal.SIGTERM if stage == "produce" else signal.SIGKILL)
        wait_for(lambda: log.read_text().count("starting it again") == 4, "four restarts")
        before = len(rows(out, "predictions"))
        wait_for(lambda: len(rows(out, "predictions")) > before, "more predictions")
        second = children(supervisor.pid)
    finally:
        supervisor.kill()
        supervisor.wait()
    wait_for(lambda: not any(map(is_alive, second.values())), "the stages to go with their supervisor", 10)

    assert command("run", *flags).returncode == 0
    assert differences(embedded, out) == []
    assert "already finished" in command("run", *flags).stderr


@pytest.mark.slow
def test_a_stage_that_keeps_dying_ends_the_run_with_the_cause(broker, tmp_path):
    (tmp_path / "broken.py").write_text(
        "from lookback import DelayModel\n"
        "class Broken(DelayModel):\n"
        "    def delay_s(self, label, rng):\n"
        "        raise RuntimeError('the cause')\n"
    )
    flags = [
        "--delay=broken.py:Broken",
        "--limit=64",
        f"--broker={broker}",
        "--name=dying",
        f"--set=kafka.state={tmp_path}",
    ]
    done = command("run", *flags, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.count("RuntimeError: the cause") == 5
    assert "Giving up: `lookback inject` died 5 times" in done.stderr


def test_stages_may_run_one_after_another_and_again(stages_with, embedded):
    stages = stages_with(**SAME, partitions=3)
    for stage in ("produce", "produce", "inject", "inject", "join", "join", "learn"):
        stages.finish(stage)
    assert "already complete" in stages.log("produce")
    assert differences(embedded, stages.out) == []


def test_runs_never_mix_on_one_set_of_topics(stages_with):
    first = stages_with(limit=64)
    first.finish("produce")
    for stage, changed, words in (
        ("produce", {"seed": 1}, "seed is 0 there and 1 here"),
        ("inject", {"delay": "none"}, "delay is exponential:mean=2s there and none here"),
        ("join", {"wait": "1h"}, "wait is"),
        ("join", {"live": True}, "holds a replay. Drop --live"),
        ("learn", {"strategy": "er"}, "strategy is edr there and er here"),
        ("produce", {"partitions": 2}, "has 4 partitions, not the 2"),
    ):
        other = stages_with(name=first.name, limit=64, **changed)
        other.start(stage)
        assert_refused(other.refusal(stage), words)
        assert not other.out.exists()


def test_data_before_any_watermark_suggests_live(stages_with):
    stages = stages_with()
    stages.send("images", [("1", b"pixels")])
    stages.start("join")
    assert_refused(stages.refusal("join"), "data before any watermark", "--live")


def test_a_stopped_embedded_run_goes_on_over_kafka(stages_with, embedded, monkeypatch):
    stages, stop, learn = stages_with(**SAME), threading.Event(), Learner.learn
    monkeypatch.setattr(Learner, "learn", lambda self, tick: (tick.index == 90 and stop.set()) or learn(self, tick))
    run_embedded(stages.out, stop, **SAME)
    assert not json.loads((stages.out / "run.json").read_text())["finished"]
    stages.finish("produce", "inject", "join", "learn")
    assert differences(embedded, stages.out) == []
