"""All contact with the private parts of Faust and aiokafka. tests/kafka/test_faust_driver.py pins it down.

Faust keeps the consumer group, moves partitions between workers and runs the agent. Most of its time goes on
each event, so the agent gets one event per fetch, a `Round`. Faust also acknowledges an event that failed, and
may drop one in a rebalance. So offsets are ours: each round is fetched from where the agent says it is.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterable, Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import aiokafka
import faust
from aiokafka.consumer import fetcher
from aiokafka.errors import AuthenticationFailedError, KafkaConnectionError, KafkaError
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.structs import ConsumerRecord, OffsetAndMetadata, TopicPartition
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from lookback.core.errors import LookbackError
from lookback.core.kafka.client_config import aiokafka_config
from lookback.core.kafka.cluster import Committed, Partition
from lookback.core.kafka.wire import UNREADABLE_HEADER, Incoming
from lookback.core.settings.schema import Settings
from lookback.processors.kafka.assignment import Fetch

logger = logging.getLogger(__name__)

_RECORDS_PER_ROUND = 4000
_IDLE_ROUND_S = 0.5


class Round(NamedTuple):
    assignment: Any
    """aiokafka's object for the assignment. Each rebalance makes a new one."""
    partitions: list[Partition]
    fetches: dict[Partition, Fetch]


class Wanted(NamedTuple):
    assignment: Any
    positions: dict[Partition, int]


class _Batches:
    """The batches of one partition's fetch, in place of aiokafka's `MemoryRecords`.

    A broker stores a header's name that is not UTF-8, and aiokafka cannot read past that record.
    """

    def __init__(self, data: bytes) -> None:
        self._batches: Any = MemoryRecords(data)
        self._rest = memoryview(data)
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes

    def next_batch(self) -> "_Batch":
        size = 12 + int.from_bytes(self._rest[8:12])  # A batch starts with its offset and the length of the rest.
        data, self._rest = self._rest[:size], self._rest[size:]
        return _Batch(self._batches.next_batch(), data)


class _Batch:
    """Reads its records again with aiokafka's slower Python code, if the compiled code fails on a header's name."""

    def __init__(self, batch: Any, data: memoryview) -> None:
        self._batch, self._data = batch, data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        return next(self._batch)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._batch
        except UnicodeDecodeError:
            again: Any = iter(_DefaultRecordBatchPy(self._data))
            again._buffer = _Lenient(again._buffer)
            yield from again  # The caller skips the offsets that it has had.


class _Lenient(bytearray):
    """Bytes whose slices always decode."""

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return _Lenient(found) if isinstance(found, bytearray) else found

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        try:
            return super().decode(encoding, errors)
        except UnicodeDecodeError:
            return UNREADABLE_HEADER


vars(fetcher)["MemoryRecords"] = _Batches


class _Daemon(WorkerThread):
    """The worker ends without Faust's orderly stop, which can hang in an outage and has nothing to save."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.daemon = True


class _Thread(driver.AIOKafkaConsumerThread):
    Worker = _Daemon
    settings: Settings

    async def on_start(self) -> None:
        """The broker may have gone since the worker first reached it, and aiokafka tries only once."""
        deadline = time.monotonic() + self.settings.seconds(self.settings.kafka.connect_timeout)
        while True:
            try:
                return await super().on_start()
            except KafkaConnectionError:
                await self._ensure_consumer().stop()
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.5)

    def _create_worker_consumer(self, transport: Any) -> Any:
        session_ms = self.settings.duration(self.settings.kafka.session_timeout) // 1000
        self._assignor = self.app.assignor  # It gives one worker the same partition of each topic.
        tuning = {
            "client_id": "lookback",
            "session_timeout_ms": session_ms,
            "heartbeat_interval_ms": min(1000, session_ms // 3),
            "rebalance_timeout_ms": max(20_000, session_ms),
            "request_timeout_ms": max(20_000, session_ms) + 5000,
            "fetch_max_wait_ms": 200,
            "fetch_min_bytes": 256 << 10,  # A round costs as much as a hundred records, so let a trickle gather.
            "metadata_max_age_ms": 10_000,
        }
        required = {
            "group_id": self.settings.group("join"),
            "group_instance_id": self.app.conf.consumer_group_instance_id,
            "partition_assignment_strategy": [self._assignor],
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",  # A reset shows as a gap, which `Assignment` looks into.
            "isolation_level": "read_committed",
        }
        try:
            return aiokafka.AIOKafkaConsumer(**tuning | aiokafka_config(self.settings) | required)
        except TypeError as error:
            raise LookbackError(f"kafka.join_properties cannot be used: {error}.") from None

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust's warnings about slow streams assume that it commits. `GroupProgress` checks progress instead."""

    async def fetch_round(self, wanted: Wanted) -> Round | None:
        consumer: Any = self._ensure_consumer()
        assignment = self._assignment()
        if assignment is None:
            await asyncio.sleep(0.1)
            return None
        partitions = sorted((tp.topic, tp.partition) for tp in assignment.tps)
        if assignment is not wanted.assignment or not wanted.positions:
            return Round(assignment, partitions, {})

        starts = {TopicPartition(*partition): offset for partition, offset in wanted.positions.items()}
        for tp, start in starts.items():
            state = assignment.state_value(tp)
            if not state.has_valid_position or state.position != start:
                consumer.seek(tp, start)
        with consumer._fetcher._subscriptions.fetch_context():
            fetched = await consumer._fetcher.fetched_records(set(starts), _IDLE_ROUND_S, _RECORDS_PER_ROUND)
        if assignment is not self._assignment():
            return None
        fetches = {}
        for tp, start in starts.items():
            state = assignment.state_value(tp)
            records = [_incoming(record) for record in fetched.get(tp, ()) if record.offset >= start]
            end = state.position if state.has_valid_position else records[-1].offset + 1 if records else start
            fetches[tp.topic, tp.partition] = Fetch(start, end, records)
        return Round(assignment, partitions, fetches)

    async def commit_offsets(self, assignment: Any, offsets: dict[Partition, Committed]) -> bool:
        """Returns whether the group took the offsets. It refuses those of a worker that has lost its partitions."""
        if assignment is not self._assignment():
            return False
        # confluent-kafka reads a note back as a C string, past its end unless it closes with a NUL as its own do.
        noted = {TopicPartition(*p): OffsetAndMetadata(offset, note + "\0") for p, (offset, note) in offsets.items()}
        try:
            await self._ensure_consumer().commit(noted)
        except AuthenticationFailedError:
            raise
        except KafkaError as error:
            logger.debug("A commit failed, so that work may be repeated: %r", error)
            return False
        return True

    def _assignment(self) -> Any:
        state: Any = self._ensure_consumer()._subscription
        return None if not state.subscription or state.reassignment_in_progress else state.subscription.assignment


def _incoming(record: Any) -> Incoming:
    return Incoming(
        record.topic, record.partition, record.offset, record.key, record.value, dict(record.headers), record.timestamp
    )


class Member:
    """This worker's membership of the group. Calls `on_round` for each fetch, and never twice at once."""

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        instance: str,
        wanted: Callable[[], Wanted],
        on_round: Callable[[Round], None],
    ) -> None:
        self.failure: BaseException | None = None
        self.assigned: bool | None = None
        """Whether this worker has any partition. It is None until the group has let the worker in."""
        self._handled = handled = asyncio.Event()
        handled.set()
        app: Any = faust.App(
            settings.group("join"),
            broker=[f"kafka://{server}" for server in str(settings.broker).split(",")],
            datadir=folder,
            consumer_group_instance_id=instance,
            canonical_url="http://localhost",  # Faust asserts that it outlasts a restart; a container's name does not.
            web_enabled=False,
            table_standby_replicas=0,  # With any, Faust may leave a new worker idle while others hold two partitions.
            topic_disable_leader=True,
            topic_allow_declare=False,
            key_serializer="raw",
            value_serializer="raw",
            broker_commit_interval=3600,
            stream_recovery_delay=0,
            stream_wait_empty=False,
        )
        self._app = app
        app.boot_strategy.enable_kafka_producer = False

        class Consumer(driver.Consumer):
            def _new_consumer_thread(self) -> _Thread:
                thread = _Thread(self, loop=self.loop, beacon=self.beacon)
                thread.settings = settings
                return thread

            async def _getmany(self, active_partitions: Any, timeout: float) -> Any:
                with contextlib.suppress(TimeoutError):  # Then Faust has dropped the last round.
                    await asyncio.wait_for(handled.wait(), 1)
                thread: Any = self._thread
                round_ = await thread.call_thread(thread.fetch_round, wanted())
                if round_ is None or not active_partitions:
                    return {}
                handled.clear()
                tp = min(active_partitions)  # Any partition leads to the agent. Faust drops a falling offset.
                return {tp: [ConsumerRecord(*tp, 2**62, 0, 0, None, _Envelope(round_), None, 0, 0, ())]}

        app.transport.Consumer = Consumer

        async def note_assignment(app: Any, assigned: set[Any], **_: Any) -> None:
            self.assigned = bool(assigned)

        async def join(stream: Any) -> None:
            events: AsyncIterable[Any] = stream.events()
            async for event in events:
                try:
                    if not self.failure:
                        on_round(event.message.value.round)
                except Exception as error:  # Faust would restart the agent and go on.
                    self.failure = error
                else:
                    handled.set()

        app.on_partitions_assigned.connect(note_assignment)
        app.agent(app.topic(*(settings.topic(topic) for topic in ("images", "labels", "rerouted")), acks=False))(join)

    def start(self) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self.failure = self.failure or (None if task.cancelled() else task.exception())

        self._starting = asyncio.create_task(self._app.start())
        self._starting.add_done_callback(ended)

    def check(self) -> None:
        """Raise whatever has stopped the agent or Faust."""
        if self.failure or self._app.crashed or self._app.should_stop:
            raise self.failure or self._app.crash_reason or RuntimeError("Faust has stopped")

    async def commit(self, assignment: Any, offsets: dict[Partition, Committed]) -> bool:
        thread = self._app.consumer._thread
        return bool(await thread.call_thread(thread.commit_offsets, assignment, offsets))


class _Envelope(bytes):
    """Empty bytes to Faust's decoders, with a round attached."""

    round: Round

    def __new__(cls, round_: Round) -> "_Envelope":
        envelope = super().__new__(cls)
        envelope.round = round_
        return envelope
