"""The injector stage: reads `truth`, and writes each label to `labels` when it is due.

Its durable state is in Kafka alone. Each partition's committed offset is that of its oldest label still
waiting, and the note beside it says how far reading and releasing had got. A restart reads from that offset,
and holds again whatever had not been released.
"""

import json
import logging
import threading
import time
from abc import ABC, abstractmethod

from lookback.core import times
from lookback.core.errors import BadRecordError
from lookback.core.events import Label, Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Committed, Partition
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.replay_header import ReplayHeader
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics, prepare_topics
from lookback.core.kafka.watermarks import await_header, not_a_replay, read_watermark, refuse_watermark
from lookback.core.monitoring.monitor import Monitor, monitoring
from lookback.core.settings.identity import identity_hash, settings_identity
from lookback.core.settings.schema import Settings
from lookback.producers.injector.delays import Delays
from lookback.producers.injector.pending_labels import PendingOnDisk, explaining_disk_errors
from lookback.producers.injector.rule import Injector

logger = logging.getLogger(__name__)

_SETTINGS_USED = ("delay", "seed", "tick")
_COMMIT_S = 1
_POLL_S = 0.05


def run_injector(settings: Settings, stop: threading.Event) -> None:
    """Go on until a replay's last label is sent or `stop` is set."""
    with monitoring(settings, "injector", stop) as monitor:
        _inject(settings, monitor, stop)


def _inject(settings: Settings, monitor: Monitor, stop: threading.Event) -> None:
    stage_type = _LiveStage if settings.live else _ReplayStage
    Delays(settings, times.Ticks(0, settings.tick_length))  # A mistake in the delay must show before Kafka is asked.
    cluster = Cluster(settings, stop)
    topics = prepare_topics(cluster, "truth")
    with explaining_disk_errors(settings.kafka.state_folder):
        stage_type(cluster, topics, monitor).run()
    logger.info("Stopped" if stop.is_set() else "All labels are sent")


class _Stage(ABC):
    """What all runs share. The two subclasses say how time passes."""

    def __init__(self, cluster: Cluster, topics: Topics, monitor: Monitor, delays: Delays) -> None:
        settings = cluster.settings
        monitor.connect(cluster)
        logger.info("Delaying labels from %s by %s", topics["truth"].name, settings.delay)
        self._cluster, self._topics, self._monitor = cluster, topics, monitor
        self._pending = PendingOnDisk(settings.kafka.state_folder)
        self._injector = Injector(delays, self._pending)
        self._sender = Sender(cluster)
        self._settings_hash = identity_hash(settings.model_dump(include={*_SETTINGS_USED, "delay_options"}))

        partitions = topics["truth"].partitions
        self._committed = cluster.committed(settings.group("injector"), partitions)
        self._notes = {p: json.loads(found.note) for p, found in self._committed.items() if found.note}
        offsets = cluster.starting_offsets(partitions, is_new=not self._committed)
        offsets |= {partition: found.offset for partition, found in self._committed.items()}
        cluster.require_readable(offsets)
        self._reader = Reader(cluster, "injector", offsets, watch=[topics["truth"]])
        self._watermarks = {p: Watermark(*note["mark"]) for p, note in self._notes.items() if note["mark"]}
        self._released = -times.FOREVER

    def run(self) -> None:
        stop = self._cluster.stop
        read_before = {partition: note["read"] for partition, note in self._notes.items()}
        commit_at = 0.0
        with self._reader:
            while not stop.is_set() and self._released < times.FOREVER:
                for record in self._reader.poll(_POLL_S):
                    self._hold(record)
                self._monitor.pulse(self._reader.positions)
                if not self._reader.has_reached(read_before):
                    continue  # The notes' watermarks are true only once all that was read before is held again.
                self._release()
                if time.monotonic() > commit_at or stop.is_set() or self._released == times.FOREVER:
                    self._commit()
                    commit_at = time.monotonic() + _COMMIT_S

    @abstractmethod
    def _read(self, record: wire.Incoming) -> Label | None:
        """The label in a record of `truth`, if it holds one."""

    @abstractmethod
    def _now(self) -> Watermark | None:
        """Labels that are due before this may be released. It is None until the time is known."""

    @abstractmethod
    def _announce(self, watermark: Watermark) -> None:
        """Tell the join that every label before `watermark` has been sent."""

    def _hold(self, record: wire.Incoming) -> None:
        try:
            if label := self._read(record):
                note = self._notes.get((record.topic, record.partition))
                # Under other delay settings, nothing shows which labels were sent. Sending all again is safe.
                again = note and record.offset < note["read"] and note["rule"] == self._settings_hash
                self._injector.hold(label, note["released"] if note and again else None)
        except BadRecordError as error:
            rejection = wire.rejection_of(record, "label", "injector", error)
            self._sender.send(self._topics["rejected"].name, wire.write_rejection(rejection))

    def _release(self) -> None:
        if (now := self._now()) is None:
            return
        while True:  # This runs once even after a stop: the last `released` is not true of labels held since.
            labels, released = self._injector.release(now.reach)
            for label in labels:
                self._sender.send(self._topics["labels"].name, wire.write_label(label))
            self._sender.flush()
            self._monitor.counts["labels"] += len(labels)
            if released > self._released:
                self._announce(now if released == now.reach else Watermark(released))
            self._released = released
            if released == now.reach or self._cluster.stop.is_set():
                return

    def _commit(self) -> None:
        self._sender.flush()
        offsets: dict[Partition, Committed] = {}
        for partition, read in self._reader.positions.items():
            note = {
                "read": read,
                "released": self._released,
                "mark": self._watermarks.get(partition),
                "rule": self._settings_hash,
            }
            waiting = self._pending.first_offset(partition[1])
            offsets[partition] = Committed(read if waiting is None else waiting, json.dumps({"format": 1} | note))
        self._cluster.commit(self._cluster.settings.group("injector"), offsets)


class _LiveStage(_Stage):
    """Releases labels by the wall clock."""

    def __init__(self, cluster: Cluster, topics: Topics, monitor: Monitor) -> None:
        settings = cluster.settings
        super().__init__(cluster, topics, monitor, Delays(settings, times.Ticks(0, settings.tick_length)))

    def _read(self, record: wire.Incoming) -> Label:
        refuse_watermark(record)
        return wire.read_label(record)

    def _now(self) -> Watermark:
        return Watermark(times.now())

    def _announce(self, watermark: Watermark) -> None:
        """A live join follows its own clock, so it needs no watermarks."""


class _ReplayStage(_Stage):
    """Releases labels as the watermarks of `truth` pass, and sends watermarks after them."""

    def __init__(self, cluster: Cluster, topics: Topics, monitor: Monitor) -> None:
        settings = cluster.settings
        header = await_header(cluster, "injector", topics["truth"], settings_identity(settings), _SETTINGS_USED)
        delays = Delays(settings, times.Ticks(header.origin, settings.tick_length), header.second_task_tick)
        super().__init__(cluster, topics, monitor, delays)
        self._run = header.hash
        self._announce(Watermark(header.origin), header)

    def _read(self, record: wire.Incoming) -> Label | None:
        partition = record.topic, record.partition
        if watermark := read_watermark(record, self._run):
            self._watermarks[partition] = max(watermark, self._watermarks.get(partition, watermark))
            return None
        if partition not in self._watermarks:
            raise not_a_replay(record.topic)
        return wire.read_label(record)

    def _now(self) -> Watermark | None:
        if len(self._watermarks) != len(self._reader.positions):
            return None
        return min(self._watermarks.values(), key=lambda watermark: watermark.reach)

    def _announce(self, watermark: Watermark, header: ReplayHeader | None = None) -> None:
        for topic, number in self._topics["labels"].partitions:
            self._sender.send(topic, wire.write_watermark(watermark, self._run, header), number)
