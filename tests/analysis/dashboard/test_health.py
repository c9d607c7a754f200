"""What is said of the stages, from made-up heartbeats."""

import pytest

from lookback.analysis.dashboard.health import health
from lookback.analysis.terminal.health import describe
from lookback.core.monitoring.heartbeat import Heartbeat
from lookback.core.times import SECOND

NOW = 1000 * SECOND
QUIET = {"waiting_images": 5, "pool_examples": 0, "model_version": 1, "label_silence_limit_seconds": 10}


def heartbeat(stage, state="running", ago_s=0, **more):
    fields = {"process": "host:1", "live": True, "on_kafka": True, "started": 0, "positions": [], "lag": 3}
    fields |= {"counts": {"images": 1}, "rates": {"images": 2}, "gauges": {}, "time": NOW - ago_s * SECOND}
    return Heartbeat(stage=stage, state=state, **fields | more)


@pytest.mark.parametrize(
    ("heartbeats", "states", "warnings"),
    [
        ([heartbeat("join"), heartbeat("learner")], "running running", []),
        ([heartbeat("join", ago_s=-60), heartbeat("learner")], "running running", ["dated 1 min ahead"]),
        ([], "absent", ["The learner is not running"]),
        ([heartbeat("learner")], "absent running", ["The join is not running"]),
        ([heartbeat("learner", started=NOW)], "starting running", []),
        ([heartbeat("join", ago_s=6), heartbeat("learner")], "silent running", ["The join has stopped"]),
        ([heartbeat("join", ago_s=6), heartbeat("learner", ago_s=4)], "running running", []),
        ([heartbeat("join", ago_s=8), heartbeat("learner", ago_s=6)], "unknown silent", ["The learner has stopped"]),
        (
            [heartbeat("join", ago_s=8), heartbeat("learner", "cut off")],
            "unknown cut off",
            ["The learner cannot reach Kafka"],
        ),
        ([heartbeat("join", "failed", error="Disk full."), heartbeat("learner")], "failed running", ["Disk full."]),
        ([heartbeat("join", "stalled"), heartbeat("learner")], "stalled running", ["The join is stuck"]),
        (
            [heartbeat("producer", "finished", 60), heartbeat("join"), heartbeat("learner")],
            "finished running running",
            [],
        ),
        ([heartbeat("join", is_restart=True, started=NOW), heartbeat("learner")], "running running", ["The join died"]),
        (
            [heartbeat("join"), heartbeat("join", ago_s=9, process="b:2"), heartbeat("learner")],
            "running silent running",
            ["b:2"],
        ),
        ([heartbeat("learner", on_kafka=False, gauges=QUIET)], "running", ["No label has come yet"]),
        ([heartbeat("learner", on_kafka=False, gauges=QUIET | {"label_silence_seconds": 9})], "running", []),
        ([heartbeat("learner", on_kafka=False, gauges=QUIET | {"label_silence_seconds": 11})], "running", ["dried up"]),
    ],
)
def test_each_trouble_is_named_once(heartbeats, states, warnings):
    found = health(heartbeats, NOW, relayed=True)
    assert " ".join(row["state"] for row in found["stages"]) == states
    assert all(part in warning for part, warning in zip(warnings, found["warnings"], strict=True))
    assert all(warning in describe(found) for warning in found["warnings"])


def test_on_kafka_itself_the_join_is_known_while_the_learner_is_down():
    found = health([heartbeat("join"), heartbeat("learner", ago_s=60)], NOW, relayed=False)
    assert [(row["state"], row["lag"], row["images_per_s"]) for row in found["stages"]] == [
        ("running", 3, 2),
        ("silent", 3, None),
    ]
