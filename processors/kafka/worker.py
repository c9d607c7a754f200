"""The join stage: one worker process. Any number of them share the partitions."""

import asyncio
import contextlib
import itertools
import logging
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
from lookback.processors.kafka.rocksdb_store import RocksDbStore

logger = logging.getLogger(__name__)

_COMMIT_S = 0.5
_COMMIT_WAIT_S = 3
_RENEW_S = 3600
_JOIN_GROUP_S = 180


def run_worker(settings: Settings, stop: threading.Event) -> None:
    """Go on until a replay is joined to its end or `stop` is set."""
    if settings.log_level != "debug":  # They log every retry of an outage. What is fatal is raised.
        for name in ("aiokafka", "asyncio", "faust", "mode", "lookback.processors.kafka.faust_driver"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    else:
        logging.getLogger("aiokafka.conn").setLevel(logging.INFO)  # It would log each request, the login included.
    with monitoring(settings, "join", stop) as monitor:
        _work(settings, monitor, stop)


def _work(settings: Settings, monitor: Monitor, stop: threading.Event) -> None:
    cluster = Cluster(settings, stop)
    topics = prepare_topics(cluster)
    run = None
    if not settings.live:
        run = await_header(cluster, "join", topics["images"], settings_identity(settings), only=["wait"]).hash
    cluster.committed(settings.group("join"), topics["images"].partitions)  # Shows a missing permission now.
    monitor.connect(cluster)

    # Named after the changelog's id, so that state from an earlier topic of that name is never used.
    root = settings.kafka.state_folder / f"{topics['changelog'].name}-{topics['changelog'].id.encode().hex()[:16]}"
    with _claim_folder(root) as folder:
        with contextlib.closing(RocksDbStore(folder / "table")) as table:
            worker = _Worker(cluster, topics, table, run, monitor)
            loop = asyncio.new_event_loop()  # Not `asyncio.run`: that would wait for Faust's tasks to end.
            asyncio.set_event_loop(loop)
            finished = loop.run_until_complete(worker.serve(folder))
        if finished:
            shutil.rmtree(folder / "table")
    logger.info("The replay is joined to its end" if finished else "Stopped")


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
    def __init__(
        self, cluster: Cluster, topics: Topics, table: RocksDbStore, run: str | None, monitor: Monitor
    ) -> None:
        self._cluster, self._topics, self._table, self._run = cluster, topics, table, run
        self._monitor = monitor
        self._sender = Sender(cluster)
        self._session: Assignment | None = None
        self._assignment: Any = None
        self._committed: dict[Partition, Committed] = {}
        self._committed_at = 0.0
        self._progress = GroupProgress(cluster, topics, lambda: self._wanted().positions)

    async def serve(self, folder: Path) -> bool:
        """Whether the replay was finished."""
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
                    self._end_session()
                    self._monitor.pulse({})
                await self._commit(member)
        finally:
            self._progress.halt()
            self._end_session()
        return self._progress.finished

    def _wanted(self) -> Wanted:
        session = self._session
        return Wanted(self._assignment, session.positions if session else {})

    def _on_round(self, round_: Round) -> None:
        if round_.assignment is not self._assignment:
            self._end_session()
            numbers = [str(number) for topic, number in round_.partitions if topic == self._topics["rerouted"].name]
            logger.info(
                "Joining partitions %s of %d", ", ".join(numbers) or "none", self._topics["rerouted"].partition_count
            )
            self._session = Assignment(
                self._cluster, self._topics, self._table, self._sender, self._run, round_.partitions
            )
            self._assignment = round_.assignment
        assert self._session
        events = self._session.process(round_.fetches, self._progress.read_until)
        images = sum(isinstance(event, Image) for event in events)
        self._monitor.counts.update(images=images, labels=len(events) - images)
        self._monitor.pulse(self._session.positions or None)  # It has none while it restores.

    def _end_session(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._assignment, self._committed = None, None, {}

    async def _commit(self, member: Member) -> None:
        session = self._session
        offsets = session.to_commit() if session else {}
        if offsets and (offsets != self._committed or time.monotonic() > self._committed_at + _RENEW_S):
            with contextlib.suppress(TimeoutError):
                taken = await asyncio.wait_for(member.commit(self._assignment, offsets), _COMMIT_WAIT_S)
                if taken and session and session is self._session:
                    session.on_committed(offsets)
                    self._committed, self._committed_at = offsets, time.monotonic()
