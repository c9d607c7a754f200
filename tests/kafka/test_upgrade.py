"""Stages that are started apart go on with their run under a Lookback with other defaults."""

import threading
from pathlib import Path

from harness.stages import Stages
from lookback.core.kafka.cluster import Cluster, Committed
from lookback.core.kafka.topic_identity import topic_identity
from lookback.core.kafka.topics import prepare_topics
from lookback.core.settings.resuming import resumed_settings
from tests.support import later_version, rows, run_embedded, settings_of, write_idx


def test_a_replay_in_flight_keeps_the_settings_in_its_topics(broker, tmp_path):
    write_idx(data := tmp_path / "data", train=96, test=12)
    values = {"data": data, "batch": 8, "delay": "fixed:2"}
    with Stages(broker, tmp_path, partitions=1, **values) as stages:
        stages.finish("produce")
        stages.environment["PYTHONPATH"] = str(Path(__file__).parents[2])
        names = "produce", "inject", "join", "learn"
        stages.start(*names, program=later_version.PROGRAM)
        assert [stages.wait(name) for name in names] == [0] * 4
        assert "Keeping earlier defaults" in stages.log("join")
    assert rows(stages.out, "updates") == rows(run_embedded(tmp_path / "embedded", **values), "updates") != []


def test_a_live_stage_with_no_run_folder_takes_the_wait_from_the_joins_offsets(broker, tmp_path):
    stop = threading.Event()
    given = Stages(broker, tmp_path, live=True, partitions=1).settings

    def wait():
        with later_version.grown_settings():
            return resumed_settings(given, ask_topics=lambda settings: topic_identity(settings, "join", stop)).wait

    assert wait() == "13w"
    cluster = Cluster(settings := settings_of(**given), stop)
    (partition,) = prepare_topics(cluster)["images"].partitions
    assert wait() == "13w"
    cluster.commit(settings.group("join"), {partition: Committed(0, '{"format": 1, "changelog": "", "mark": null}')})
    assert wait() == "14d"
