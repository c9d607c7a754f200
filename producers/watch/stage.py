"""`lookback produce --watch`: sends a watched folder and label file to Kafka."""

import contextlib
import threading

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.events import Image, Label
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, TopicInfo
from lookback.core.kafka.image_limit import ImageLimit
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topic_identity import noted_wait
from lookback.core.kafka.topics import prepare_topics
from lookback.core.monitoring.monitor import Monitor, monitoring
from lookback.core.settings.identity import run_path
from lookback.core.settings.schema import Settings
from lookback.producers.state_files import open_state
from lookback.producers.watch.watcher import Watcher, watched_folder

_ROUND = times.SECOND // 4
_NAP_S = 0.1
_ASK_UNTIL_KNOWN, _ASK_AGAIN = times.SECOND, 30 * times.SECOND


def run_watcher(settings: Settings, stop: threading.Event) -> None:
    """What has been sent is committed only once the broker has it. After a crash, one round may be sent again."""
    watched_folder(settings)
    with monitoring(settings, "producer", stop) as monitor:
        _watch(settings, monitor, stop)


def _watch(settings: Settings, monitor: Monitor, stop: threading.Event) -> None:
    cluster = Cluster(settings, stop)
    topics, sender = prepare_topics(cluster), Sender(cluster)
    limit = ImageLimit(topics)
    monitor.connect(cluster)
    # The file is named after the topic's id, so that new topics get every file anew.
    state = run_path(settings) / ".watch" / f"{topics['images'].id.encode().hex()}.sqlite"
    clock = Clock()
    with (
        open_state(state, "", durable=True) as database,
        contextlib.closing(Watcher(settings, database, clock, limit)) as watcher,
    ):
        ask_at = clock.steady()
        while not stop.is_set():
            if clock.steady() >= ask_at:
                ask_at = clock.steady() + _ask_wait(cluster, topics["images"], watcher)
            until, labels = clock.steady() + _ROUND, []
            for event in watcher.events(_ROUND):
                if isinstance(event, Image):
                    sender.send(topics["images"].name, wire.write_image(event))
                    monitor.counts["images"] += 1
                elif isinstance(event, Label):
                    labels.append(event)
                else:
                    sender.send(topics["rejected"].name, wire.write_rejection(event))
            sender.flush()  # A late label expires at once, unless the broker has its photo first.
            for label in labels:
                sender.send(topics["labels"].name, wire.write_label(label))
                monitor.counts["labels"] += 1
            sender.flush()
            database.commit()
            monitor.problems, monitor.unread = watcher.problems(), watcher.unread()
            monitor.pulse()
            if clock.steady() < until:
                stop.wait(_NAP_S)


def _ask_wait(cluster: Cluster, images: TopicInfo, watcher: Watcher) -> int:
    """Tell the watcher the join's wait, and return how soon to ask again."""
    try:
        wait = noted_wait(cluster, images)
    except LookbackError:  # This login has no rights to the join's group, so the watcher goes by its own setting.
        return times.FOREVER
    if wait:
        watcher.note_wait(cluster.settings.duration(wait))
    return _ASK_AGAIN if wait else _ASK_UNTIL_KNOWN
