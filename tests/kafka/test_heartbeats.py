import threading
from contextlib import closing

from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.topics import prepare_topics
from lookback.core.monitoring.heartbeat_topic import HeartbeatReader
from lookback.core.monitoring.monitor import Monitor
from lookback.core.settings.loading import load_settings
from tests.support import wait_for


def test_a_reader_hears_new_heartbeats_on_a_topic_that_never_falls_silent(broker):
    """With five stages or more, some heartbeat comes during each fetch, so Kafka never reports the topic's end."""
    settings = load_settings({"broker": broker, "name": "many-stages", "live": True})
    prepare_topics(cluster := Cluster(settings, threading.Event()), "status")
    stopped, running = Monitor(settings, "injector"), Monitor(settings, "learner")
    for monitor in (stopped, running):
        monitor.connect(cluster)
        monitor.publish()
    with closing(HeartbeatReader(cluster)) as reader:

        def hears_the_learner():
            running.publish()
            reader.read()
            return reader.heard("learner", 60)

        wait_for(hears_the_learner, "a heartbeat", 20)
        assert not reader.heard("injector", 60)
        assert {heartbeat.stage for heartbeat in reader.latest(0)} == {"injector", "learner"}
