"""Checks that a topic holds the run that a stage was started for: a live run, or one particular replay."""

import logging
import time
from collections.abc import Collection

from lookback.core.errors import LookbackError, StoppedError
from lookback.core.events import Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, TopicInfo
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.replay_header import ReplayHeader
from lookback.core.settings.identity import Identity, require_same
from lookback.core.settings.schema import Group

logger = logging.getLogger(__name__)

_NEW_NAME = "give this run another --name"
_SAY_SO_AFTER_S = 10


def await_header(
    cluster: Cluster, group: Group, topic: TopicInfo, identity: Identity, only: Collection[str] = ()
) -> ReplayHeader:
    """Wait for a replay to open `topic`, and refuse it if it differs from `identity` in all or `only` some keys."""
    offsets = cluster.first_offsets(topic.partitions)
    if any(offsets.values()):
        raise LookbackError(
            f"Retention has deleted the start of {topic.name}, and a replay needs its topics whole. What is stored "
            f"is unharmed. Add --live if outside producers write to it, or {_NEW_NAME} and --out."
        )
    say_so_at = time.monotonic() + _SAY_SO_AFTER_S
    with Reader(cluster, group, offsets, watch=[topic]) as reader:
        while not (records := reader.poll(0.2, most=1)):
            if cluster.stop.is_set():
                raise StoppedError
            if time.monotonic() > say_so_at:
                say_so_at = float("inf")
                logger.warning("Waiting for `lookback produce` to start a replay on %s. If other producers will "
                               "write to it, add --live.", topic.name)  # fmt: skip
    header = wire.read_header(records[0])
    if header is None:
        raise not_a_replay(topic.name)
    given = {key: identity[key] for key in ("live", *only)} if only else identity
    require_same(header.identity, given, f"The topic {topic.name}", _NEW_NAME)
    return header


def read_watermark(record: wire.Incoming, run: str) -> Watermark | None:
    """The watermark in a replay's record, or None if the record is data. `run` is the replay's hash."""
    found = wire.read_watermark(record)
    if found is None:
        return None
    if found[1] != run:
        raise LookbackError(f"The topic {record.topic} holds the watermarks of another replay; {_NEW_NAME}.")
    return found[0]


def refuse_watermark(record: wire.Incoming) -> None:
    """A live run calls this on each record, because only a replay's topics hold watermarks."""
    if wire.read_watermark(record):
        raise LookbackError(f"The topic {record.topic} holds a replay. Drop --live to continue it, or {_NEW_NAME}.")


def not_a_replay(topic: str) -> LookbackError:
    return LookbackError(
        f"The topic {topic} has data before any watermark, so it is not a replay. "
        f"Add --live if outside producers write to it, or {_NEW_NAME}."
    )
