"""What is said of the stages, from made-up heartbeats."""

import pytest

from lookback.analysis.dashboard.health import health
from lookback.analysis.terminal.health import describe
from lookback.core.monitoring.heartbeat import Heartbeat
from lookback.core.times import SECOND
from lookback.learner.reporting.label_gaps import LabelGaps

NOW = 1000 * SECOND
QUIET = {"waiting_images": 5, "pool_examples": 0, "model_version": 1, "label_silence_limit_seconds": 10}
CALM = QUIET | {"waiting_images": 0}
DARK = {"number": 1, "time": 5, "source": "north", "kind": "dark", "detail": "It is dark."}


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
        ([heartbeat("learner", on_kafka=False, gauges=QUIET, started=NOW - 9 * SECOND)], "running", []),
        ([heartbeat("learner", on_kafka=False, problems=["No folder.", "No file."])], "impaired", ["folder", "file"]),
        ([heartbeat("learner", "stopped", on_kafka=False, problems=["No folder."])], "stopped", ["was stopped"]),
        (
            [heartbeat("producer", problems=["No folder."]), heartbeat("join"), heartbeat("learner")],
            "impaired running running",
            ["The producer cannot do all of its work. No folder."],
        ),
        ([heartbeat("learner", on_kafka=False, alerts=[DARK])], "running", ['Alert for "north" (dark), raised']),
        ([heartbeat("learner", ago_s=9, on_kafka=False, alerts=[DARK])], "silent", ["has stopped", "last ran"]),
        ([heartbeat("learner", "finished", on_kafka=False, alerts=[DARK])], "finished", []),
        (
            [heartbeat("learner", on_kafka=False, alerts=[DARK] * 100, gauges={"open_alerts": 120} | CALM)],
            "running",
            [*["It is dark."] * 5, "115 more open alerts"],
        ),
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


def test_the_learners_alerts_and_doubt_are_passed_on():
    found = health([heartbeat("learner", alerts=[DARK], estimate_doubt="A camera is dark.")], NOW, relayed=True)
    assert (found["alerts"], found["estimate_doubt"]) == ([DARK], "A camera is dark.")


HOUR_S, DAY_S = 3600, 86_400
WORKING_HOURS = [day * DAY_S + s for day in range(19) if day % 7 < 5 for s in range(9 * HOUR_S, 17 * HOUR_S, 20)]


@pytest.mark.parametrize(
    ("seconds", "usual_s", "dry_s"),
    [
        (range(40), 6 * DAY_S, 8 * DAY_S),
        (WORKING_HOURS, 4 * DAY_S, 9 * DAY_S),
        (range(0, 60 * DAY_S, 14 * DAY_S), 20 * DAY_S, 43 * DAY_S),
        (range(0, 8 * DAY_S, 60), HOUR_S, 4 * HOUR_S),
    ],
    ids=["one burst", "working hours", "fortnightly", "around the clock"],
)
def test_labels_dry_up_only_after_a_pause_that_is_unusual_for_the_run(seconds, usual_s, dry_s):
    gaps = LabelGaps([])
    for second in seconds:
        assert (gaps.silence_s(second * SECOND) or 0) <= gaps.limit_s() or second == 14 * DAY_S
        gaps.note(second * SECOND)
    assert usual_s < gaps.limit_s() < dry_s
    assert gaps.silence_s((seconds[-1] + 5) * SECOND) == 5
