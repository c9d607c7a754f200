"""The injector stage: reads `truth`, and writes each label to `labels` when it is due.

Its durable state is in Kafka alone. Each partition's committed offset is that of its oldest label still
waiting, and the note beside it says how far reading and releasing had got. A restart reads from that offset,
and shelves again whatever had not been released.
"""

import json
import logging
import threading
import time

from lookback.core import times
from lookback.core.errors import BadRecordError
from lookback.core.events import Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Committed, Partition
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.replay_header import REPLAY_ORIGIN, ReplayHeader
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics, prepare_topics
from lookback.core.kafka.watermarks import await_header, not_a_replay, read_watermark
from lookback.core.monitoring.monitor import Monitor, monitoring
from lookback.core.settings.identity import identity_hash, settings_identity
from lookback.core.settings.schema import Settings
from lookback.producers.injector.delays import Delays
from lookback.producers.injector.pending_labels import PendingOnDisk, explained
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
    ticks = times.Ticks(0 if settings.live else REPLAY_ORIGIN, settings.tick_length)
    delays = Delays(settings, ticks)
    cluster = Cluster(settings, stop)
    topics = prepare_topics(cluster, "truth")
    header = None
    if not settings.live:
        header = await_header(cluster, "injector", topics["truth"], settings_identity(settings), _SETTINGS_USED)
        delays = Delays(settings, ticks._replace(origin=header.origin), header.second_task_tick)
    monitor.connect(cluster)
    logger.info("Delaying labels from %s by %s", topics["truth"].name, settings.delay)
    with explained(settings.kafka.state_folder):
        _Stage(cluster, topics, delays, header, monitor).run()
    logger.info("Stopped" if stop.is_set() else "All labels are sent")


class _Stage:
    def __init__(
        self, cluster: Cluster, topics: Topics, delays: Delays, header: ReplayHeader | None, monitor: Monitor
    ) -> None:
        settings = cluster.settings
        self._cluster, self._topics, self._header, self._monitor = cluster, topics, header, monitor
        self._run = header.hash if header else None
        self._pending = PendingOnDisk(settings.kafka.state_folder)
        self._injector = Injector(delays, self._pending)
        self._sender = Sender(cluster)
        self._rule = identity_hash(settings.model_dump(include={*_SETTINGS_USED, "delay_options"}))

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
        if self._header:
            self._pass_on(Watermark(self._header.origin), self._header)
        with self._reader:
            while not stop.is_set() and self._released < times.FOREVER:
                for record in self._reader.poll(_POLL_S):
                    self._hold(record)
                self._monitor.pulse(self._reader.positions)
                if not self._reader.has_reached(read_before):
                    continue  # The notes' marks hold only once the shelf is as full as it was.
                self._release()
                if time.monotonic() > commit_at or stop.is_set() or self._released == times.FOREVER:
                    self._commit()
                    commit_at = time.monotonic() + _COMMIT_S

    def _hold(self, record: wire.Incoming) -> None:
        partition = record.topic, record.partition
        try:
            if watermark := read_watermark(record, self._run):
                self._watermarks[partition] = max(watermark, self._watermarks.get(partition, watermark))
                return
            if self._run and partition not in self._watermarks:
                raise not_a_replay(record.topic)
            note = self._notes.get(partition)
            # Under other delay settings, nothing shows which labels were sent. Sending all again is safe.
            again = note and record.offset < note["read"] and note["rule"] == self._rule
            self._injector.hold(wire.read_label(record), note["released"] if note and again else None)
        except BadRecordError as error:
            rejection = wire.rejection_of(record, "label", "injector", error)
            self._sender.send(self._topics["rejected"].name, wire.write_rejection(rejection))

    def _release(self) -> None:
        if not self._run:
            last = Watermark(times.now())
        elif len(self._watermarks) == len(self._reader.positions):
            last = min(self._watermarks.values(), key=lambda watermark: watermark.reach)
        else:
            return
        while True:  # Once even after a stop: the last `released` does not hold for labels shelved since.
            labels, released = self._injector.release(last.reach)
            for label in labels:
                self._sender.send(self._topics["labels"].name, wire.write_label(label))
            self._sender.flush()
            self._monitor.counts["labels"] += len(labels)
            if self._run and released > self._released:
                self._pass_on(last if released == last.reach else Watermark(released))
            self._released = released
            if released == last.reach or self._cluster.stop.is_set():
                return

    def _pass_on(self, watermark: Watermark, header: ReplayHeader | None = None) -> None:
        for topic, number in self._topics["labels"].partitions:
            self._sender.send(topic, wire.write_watermark(watermark, self._run or "", header), number)

    def _commit(self) -> None:
        self._sender.flush()
        offsets: dict[Partition, Committed] = {}
        for partition, read in self._reader.positions.items():
            note = {
                "read": read,
                "released": self._released,
                "mark": self._watermarks.get(partition),
                "rule": self._rule,
            }
            waiting = self._pending.first_offset(partition[1])
            offsets[partition] = Committed(read if waiting is None else waiting, json.dumps({"format": 1} | note))
        self._cluster.commit(self._cluster.settings.group("injector"), offsets)
