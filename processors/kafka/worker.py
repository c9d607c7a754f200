"""The join stage: one worker process. Any number of them share the partitions."""

import asyncio
import contextlib
import itertools
import logging
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from lookback.core.errors import LookbackError
from lookback.core.events import Image
from lookback.core.kafka.cluster import Cluster, Committed, Partition
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics, prepare_topics
from lookback.core.kafka.watermarks import await_header
from lookback.core.monitoring.monitor import Monitor, monitoring
from lookback.core.settings.identity import settings_identity
from lookback.core.settings.schema import Settings
from lookback.processors.kafka.assignment import Assignment
from lookback.processors.kafka.faust_driver import Member, Round, Wanted
from lookback.processors.kafka.group_progress import GroupProgress
from lookback.processors.kafka.live import LiveAssignment, LiveProgress
from lookback.processors.kafka.replay import ReplayAssignment, ReplayProgress
from lookback.processors.kafka.rocksdb_store import RocksDbStore

logger = logging.getLogger(__name__)

_COMMIT_S = 0.5
_COMMIT_WAIT_S = 3
_RENEW_S = 3600
_JOIN_GROUP_S = 180


class _Mode(NamedTuple):
    """The two parts of a worker that differ between a live run and a replay."""

    assignment: Callable[[Cluster, Topics, RocksDbStore, Sender, list[Partition]], Assignment]
    progress: type[GroupProgress]


def run_worker(settings: Settings, stop: threading.Event) -> None:
    """Go on until a replay is joined to its end or `stop` is set."""
    if settings.log_level != "debug":  # These libraries log every retry of an outage. Fatal errors are raised.
        for name in ("aiokafka", "asyncio", "faust", "mode", "lookback.processors.kafka.faust_driver"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    else:
        logging.getLogger("aiokafka.conn").setLevel(logging.INFO)  # It would log each request, the login included.
    with monitoring(settings, "join", stop) as monitor:
        _work(settings, monitor, stop)


def _work(settings: Settings, monitor: Monitor, stop: threading.Event) -> None:
    cluster = Cluster(settings, stop)
    topics = prepare_topics(cluster)
    mode = _choose_mode(cluster, topics)
    cluster.committed(settings.group("join"), topics["images"].partitions)  # Shows a missing permission now.
    monitor.connect(cluster)

    # Named after the changelog's id, so that state from an earlier topic of that name is never used.
    root = settings.kafka.state_folder / f"{topics['changelog'].name}-{topics['changelog'].id.encode().hex()[:16]}"
    with _claim_folder(root) as folder:
        with contextlib.closing(RocksDbStore(folder / "table")) as store:
            worker = _Worker(cluster, topics, store, mode, monitor)
            loop = asyncio.new_event_loop()  # Not `asyncio.run`: that would wait for Faust's tasks to end.
            asyncio.set_event_loop(loop)
            finished = loop.run_until_complete(worker.serve(folder))
        if finished:
            shutil.rmtree(folder / "table")
    logger.info("The replay is joined to its end" if finished else "Stopped")


def _choose_mode(cluster: Cluster, topics: Topics) -> _Mode:
    if cluster.settings.live:
        return _Mode(LiveAssignment, LiveProgress)
    header = await_header(cluster, "join", topics["images"], settings_identity(cluster.settings), only=["wait"])
    return _Mode(partial(ReplayAssignment, run=header.hash), ReplayProgress)


@contextlib.contextmanager
def _claim_folder(root: Path) -> Iterator[Path]:
    """The first folder that no other worker is using, so that a restarted worker finds its state again."""
    for slot in itertools.count():
        folder = root / f"worker-{slot}"
        lock = FileLock(folder / ".lock", timeout=0)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            if not (folder / "instance").exists():
                (folder / "instance").write_text(uuid.uuid4().hex)
            break
        except Timeout:
            continue
        except OSError as error:
            raise LookbackError(
                f"Cannot write to {folder}: {error.strerror}. Set kafka.state to another folder."
            ) from None
    try:
        yield folder
    finally:
        lock.release()


class _Worker:
    def __init__(self, cluster: Cluster, topics: Topics, store: RocksDbStore, mode: _Mode, monitor: Monitor) -> None:
        self._cluster, self._topics, self._store, self._mode = cluster, topics, store, mode
        self._monitor = monitor
        self._sender = Sender(cluster)
        self._assignment: Assignment | None = None
        self._client_assignment: Any = None
        """aiokafka's own object for the assignment. A new one shows that the group has rebalanced."""
        self._committed: dict[Partition, Committed] = {}
        self._committed_at = 0.0
        self._progress = mode.progress(cluster, topics, lambda: self._wanted().positions)

    async def serve(self, folder: Path) -> bool:
        """Work until a stop or the end of a replay. Returns whether the replay was finished."""
        # With its instance id a restarted worker gets its partitions back at once, not after a session timeout.
        instance = (folder / "instance").read_text() or uuid.uuid4().hex
        member = Member(self._cluster.settings, folder, instance, self._wanted, self._on_round)
        member.start()
        self._progress.start()
        give_up_at = time.monotonic() + _JOIN_GROUP_S
        try:
            while not (self._cluster.stop.is_set() or self._progress.finished):
                await asyncio.sleep(_COMMIT_S)
                member.check()
                if self._progress.failure:
                    raise self._progress.failure
                if member.assigned is None and time.monotonic() > give_up_at:
                    raise RuntimeError(f"The join was not let into its group within {_JOIN_GROUP_S} s")
                if member.assigned is False:
                    self._end_assignment()
                    self._monitor.pulse({})
                await self._commit(member)
        finally:
            self._progress.halt()
            self._end_assignment()
        return self._progress.finished

    def _wanted(self) -> Wanted:
        assignment = self._assignment
        return Wanted(self._client_assignment, assignment.positions if assignment else {})

    def _on_round(self, round_: Round) -> None:
        if round_.assignment is not self._client_assignment:
            self._end_assignment()
            numbers = [str(number) for topic, number in round_.partitions if topic == self._topics["rerouted"].name]
            logger.info(
                "Joining partitions %s of %d", ", ".join(numbers) or "none", self._topics["rerouted"].partition_count
            )
            self._assignment = self._mode.assignment(
                self._cluster, self._topics, self._store, self._sender, round_.partitions
            )
            self._client_assignment = round_.assignment
        assert self._assignment
        events = self._assignment.process(round_.fetches, self._progress.read_until)
        images = sum(isinstance(event, Image) for event in events)
        self._monitor.counts.update(images=images, labels=len(events) - images)
        self._monitor.pulse(self._assignment.positions or None)  # There are no positions during a restore.

    def _end_assignment(self) -> None:
        if self._assignment:
            self._assignment.close()
        self._assignment, self._client_assignment, self._committed = None, None, {}

    async def _commit(self, member: Member) -> None:
        assignment = self._assignment
        offsets = assignment.to_commit() if assignment else {}
        if offsets and (offsets != self._committed or time.monotonic() > self._committed_at + _RENEW_S):
            with contextlib.suppress(TimeoutError):
                taken = await asyncio.wait_for(member.commit(self._client_assignment, offsets), _COMMIT_WAIT_S)
                if taken and assignment and assignment is self._assignment:
                    assignment.on_committed(offsets)
                    self._committed, self._committed_at = offsets, time.monotonic()
