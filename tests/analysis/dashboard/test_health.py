"""What is said of the stages, from made-up beats."""

import pytest

from lookback.analysis.dashboard.health import health
from lookback.analysis.terminal.health import describe
from lookback.core.monitoring.heartbeat import Beat
from lookback.core.times import SECOND

NOW = 1000 * SECOND
QUIET = {"waiting_images": 5, "pool_examples": 0, "model_version": 1, "label_silence_limit_seconds": 10}


def beat(stage, state="running", ago_s=0, **more):
    fields = {"process": "host:1", "live": True, "on_kafka": True, "started": 0, "positions": [], "lag": 3}
    fields |= {"counts": {"images": 1}, "rates": {"images": 2}, "gauges": {}, "time": NOW - ago_s * SECOND}
    return Beat(stage=stage, state=state, **fields | more)


@pytest.mark.parametrize(
    ("beats", "states", "warnings"),
    [
        ([beat("join"), beat("learner")], "running running", []),
        ([], "absent", ["The learner is not running"]),
        ([beat("learner")], "absent running", ["The join is not running"]),
        ([beat("learner", started=NOW)], "starting running", []),
        ([beat("join", ago_s=6), beat("learner")], "silent running", ["The join has stopped"]),
        ([beat("join", ago_s=6), beat("learner", ago_s=4)], "running running", []),
        ([beat("join", ago_s=8), beat("learner", ago_s=6)], "unknown silent", ["The learner has stopped"]),
        ([beat("join", ago_s=8), beat("learner", "cut off")], "unknown cut off", ["The learner cannot reach Kafka"]),
        ([beat("join", "failed", error="Disk full."), beat("learner")], "failed running", ["Disk full."]),
        ([beat("join", "stalled"), beat("learner")], "stalled running", ["The join is stuck"]),
        ([beat("producer", "finished", 60), beat("join"), beat("learner")], "finished running running", []),
        ([beat("join", is_restart=True, started=NOW), beat("learner")], "running running", ["The join died"]),
        ([beat("join"), beat("join", ago_s=9, process="b:2"), beat("learner")], "running silent running", ["b:2"]),
        ([beat("learner", on_kafka=False, gauges=QUIET)], "running", ["No label has come yet"]),
        ([beat("learner", on_kafka=False, gauges=QUIET | {"label_silence_seconds": 9})], "running", []),
        ([beat("learner", on_kafka=False, gauges=QUIET | {"label_silence_seconds": 11})], "running", ["dried up"]),
    ],
)
def test_each_trouble_is_named_once(beats, states, warnings):
    found = health(beats, NOW, relayed=True)
    assert " ".join(row["state"] for row in found["stages"]) == states
    assert all(part in warning for part, warning in zip(warnings, found["warnings"], strict=True))
    assert all(warning in describe(found) for warning in found["warnings"])


def test_on_kafka_itself_the_join_is_known_while_the_learner_is_down():
    found = health([beat("join"), beat("learner", ago_s=60)], NOW, relayed=False)
    assert [(row["state"], row["lag"], row["images_per_s"]) for row in found["stages"]] == [
        ("running", 3, 2),
        ("silent", 3, None),
    ]
