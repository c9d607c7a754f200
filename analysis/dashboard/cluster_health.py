"""Reads the stages' health from the heartbeats on Kafka. It needs no run folder and no running learner."""

import contextlib
import threading
import time
from typing import Any

from lookback.analysis.dashboard.health import health
from lookback.core import times
from lookback.core.errors import LookbackError
from lookback.core.kafka.cluster import Cluster
from lookback.core.monitoring.heartbeat import SILENCE
from lookback.core.monitoring.heartbeat_topic import HeartbeatReader
from lookback.core.settings.schema import Settings

_ANSWER_S = 10


def cluster_health(settings: Settings) -> dict[str, Any]:
    cluster, topic = Cluster(settings, threading.Event()), settings.topic("status")
    if not cluster.topics([topic]):
        raise LookbackError(f"Kafka at {settings.broker} has no topic {topic}. Check --name, or start the run.")
    with contextlib.closing(HeartbeatReader(cluster)) as reader:
        deadline = time.monotonic() + _ANSWER_S
        while not reader.has_caught_up:
            if time.monotonic() > deadline:
                raise LookbackError(f"Kafka did not hand over {topic} in time. Check that you may read it.")
            reader.read(0.1)
        now = times.now()
        return health(reader.latest(now - SILENCE, _ANSWER_S), now, relayed=False)
