"""The topics and permissions that a run needs."""

from typing import NamedTuple

from lookback.core.settings.schema import Group, Settings, Topic
from lookback.core.times import SECOND

DEFAULT_PARTITIONS = 4
INPUTS: tuple[Topic, ...] = ("images", "labels")
JOIN_WITH_IMAGES: tuple[Topic, ...] = ("labeled", "rerouted", "changelog")
WITH_IMAGES: tuple[Topic, ...] = ("images", *JOIN_WITH_IMAGES)
_OWN: tuple[Topic, ...] = ("labeled", "predictions", "rejected", "rerouted", "changelog", "status")

_SPARE_RETENTION = 14 * 86_400 * SECOND
_REPLAY_RETENTION = 28 * 86_400 * SECOND
_HOUR_MS = 3_600_000
_MOST_TOMBSTONE_MS = 701 * 24 * _HOUR_MS  # Confluent Cloud refuses a longer delete.retention.ms.

AHEAD_LIMIT, MOST_AHEAD_MS = "message.timestamp.after.max.ms", 366 * 24 * _HOUR_MS
"""How far ahead an input's timestamp may lie. It is bounded, because retention counts from that timestamp."""


class Needs(NamedTuple):
    """What one kind of run needs of the cluster."""

    topics: tuple[Topic, ...]
    read_only: tuple[Topic, ...]
    """The topics that outside producers write."""
    copartitioned: tuple[Topic, ...]
    """The topics that must have as many partitions as the changelog."""
    copartition_remedy: str
    groups: tuple[Group, ...]
    remarks: tuple[str, ...] = ()


_LIVE = Needs(
    topics=(*INPUTS, *_OWN),
    read_only=INPUTS,
    copartitioned=("rerouted", "labeled"),
    copartition_remedy="Start a new run with another --name.",
    groups=("join", "learner"),
    remarks=("`lookback serve` also needs Write on the topics of images and labels.",),
)
_REPLAY = Needs(
    topics=(*INPUTS, "truth", *_OWN),
    read_only=(),
    copartitioned=("rerouted", "labeled", "truth", *INPUTS),
    copartition_remedy="Start a new run with another --name, or add --live if outside producers write the inputs.",
    groups=("join", "learner", "injector"),
)


def needs_of(settings: Settings) -> Needs:
    return _LIVE if settings.live else _REPLAY


def topic_config(settings: Settings, topic: Topic) -> dict[str, str]:
    """Kafka 4 refuses a record that is dated over an hour ahead, so a host with a fast clock could write nothing."""
    if topic in (*INPUTS, "truth"):  # An input keeps its sender's timestamp, which may serve as its event time.
        return _storage_config(settings, topic) | {AHEAD_LIMIT: str(MOST_AHEAD_MS)}
    return _storage_config(settings, topic) | {"message.timestamp.type": "LogAppendTime"}


def _storage_config(settings: Settings, topic: Topic) -> dict[str, str]:
    if topic == "status":  # This topic is read whole, and compaction skips the active segment.
        return {
            "cleanup.policy": "compact,delete",
            "segment.ms": str(4 * _HOUR_MS),
            "retention.ms": str(168 * _HOUR_MS),
        }
    config = {"max.message.bytes": str(settings.kafka.max_message_bytes)} if topic in (*WITH_IMAGES, "encoded") else {}
    if topic == "encoded":  # It stores nothing: the learner orders again whatever it has not read.
        return config | {"cleanup.policy": "delete", "segment.ms": str(_HOUR_MS // 4), "retention.ms": str(_HOUR_MS)}
    span = _retention(settings)
    if topic == "changelog":
        return config | {
            "cleanup.policy": "compact",
            "segment.bytes": str(128 << 20),  # Compaction skips the active segment, by default up to 1 GiB.
            # A worker's old local copy must still learn of deletions.
            "delete.retention.ms": str(min(span // 1000, _MOST_TOMBSTONE_MS)),
        }
    return config | {"cleanup.policy": "delete", "retention.ms": str(span // 1000)}


def _retention(settings: Settings) -> int:
    if settings.kafka.retention:
        return settings.duration(settings.kafka.retention)
    if settings.wait == "auto" and not settings.live:  # Such a wait has no end, but the replay itself is soon over.
        return _REPLAY_RETENTION
    return settings.wait_length + _SPARE_RETENTION


def short_retention(settings: Settings) -> int:
    """A topic that keeps its records no longer than this gets a warning.

    Waiting images are in the compacted changelog, so retention has only to outlast an outage. The automatic wait is
    far longer than any outage that a run must plan for.
    """
    if settings.wait != "auto":
        return settings.wait_length
    return _SPARE_RETENTION if settings.live else 0


def describe_needs(settings: Settings) -> str:
    needs = needs_of(settings)
    lines = ["Ask the cluster's administrator for these topics and permissions:"]
    for topic in needs.topics:
        if topic in needs.read_only:
            lines.append(f"  topic {settings.topic(topic)}: Describe, Read; any number of partitions")
        else:
            config = ", ".join(f"{key}={value}" for key, value in topic_config(settings, topic).items())
            count = settings.partitions or DEFAULT_PARTITIONS
            lines.append(f"  topic {settings.topic(topic)}: Describe, Read, Write; {count} partitions; {config}")
    groups: list[Group] = list(needs.groups)
    groups += ["start"] if settings.kafka.start == "latest" else []
    lines += [f"  group {settings.group(group)}: Describe, Read" for group in groups]
    lines += needs.remarks
    encoded, encoder = settings.topic("encoded"), settings.group("encoder")
    lines += [f"With `lookback encode`, the topic {encoded} and the group {encoder} need the same as those."]
    lines += ["With DescribeConfigs on those topics, Lookback follows their limits on message size."]
    return "\n".join([*lines, "With Create on those topics, Lookback makes them itself."])
