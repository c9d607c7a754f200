"""Creates the run's topics, and checks those that exist."""

import logging
import time

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from lookback.core.errors import LookbackError
from lookback.core.kafka.cluster import REQUEST_S, Cluster, TopicInfo
from lookback.core.kafka.topic_specs import (
    AHEAD_LIMIT,
    DEFAULT_PARTITIONS,
    INPUTS,
    describe_needs,
    needs_of,
    short_retention,
    topic_config,
)
from lookback.core.settings.schema import Settings, Topic

logger = logging.getLogger(__name__)

Topics = dict[Topic, TopicInfo]

_TRANSIENT = (
    KafkaError.TOPIC_ALREADY_EXISTS,  # Another stage was first.
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.THROTTLING_QUOTA_EXCEEDED,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._AUTHENTICATION,
    KafkaError._DESTROY_BROKER,
    KafkaError._RESOLVE,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
)


def prepare_topics(cluster: Cluster, *also: Topic) -> Topics:
    """Every stage calls this as it starts, so they may start in any order."""
    settings = cluster.settings
    names = {topic: settings.topic(topic) for topic in (*needs_of(settings).topics, *also)}
    if len(set(names.values())) < len(names):
        raise LookbackError("Two entries of kafka.topics name the same topic. Give each its own.")
    started = time.monotonic()
    while len(found := cluster.topics(names.values())) < len(names):
        own = [found[name] for topic, name in names.items() if name in found and topic not in INPUTS]
        count = own[0].partition_count if own else settings.partitions or DEFAULT_PARTITIONS
        cause = _create(cluster, [topic for topic, name in names.items() if name not in found], count)
        cluster.keep_waiting(started, f"new topics are not ready. {cause}".strip())
        time.sleep(0.1)
    topics = {topic: found[name] for topic, name in names.items()}
    _check_partitions(cluster, topics)
    configs = {topic: _read_config(cluster, info.name) for topic, info in topics.items()}
    _check_configs(settings, configs)
    topics = {topic: info._replace(max_bytes=_max_bytes(settings, configs[topic])) for topic, info in topics.items()}
    cluster.batch_bytes = min(cluster.batch_bytes, *(info.max_bytes for info in topics.values()))
    return topics


def _create(cluster: Cluster, topics: list[Topic], count: int, without: str = "") -> str:
    """Create the topics. Returns Kafka's message if there was a transient failure."""
    settings, cause = cluster.settings, ""
    copies = settings.kafka.replication or -1
    new = []
    for topic in topics:
        config = {key: value for key, value in topic_config(settings, topic).items() if key != without}
        new.append(NewTopic(settings.topic(topic), count, copies, config=config))
    for name, answer in cluster.admin.create_topics(new, request_timeout=REQUEST_S).items():
        try:
            answer.result()
        except KafkaException as error:
            if AHEAD_LIMIT in error.args[0].str() and not without:  # Kafka before 3.6 has no such limit.
                return _create(cluster, topics, count, without=AHEAD_LIMIT)
            if error.args[0].code() != KafkaError.POLICY_VIOLATION:
                cluster.raise_if_denied(error.args[0])
            if error.args[0].code() not in _TRANSIENT:
                raise _not_created(settings, name, error.args[0]) from None
            cause = error.args[0].str()
    return cause


def _not_created(settings: Settings, name: str, error: KafkaError) -> LookbackError:
    said = f"Kafka cannot create {name} ({error.name()}): {error.str().rstrip('.')}."
    if "message.bytes" in error.str():
        return LookbackError(
            f"{said} Lower kafka.max_message_bytes from {settings.kafka.max_message_bytes} to what the cluster "
            "allows. Larger images are then rejected, unless --shrink makes them fit."
        )
    return LookbackError(
        f"{said} Check --name, --partitions, kafka.replication, kafka.retention and kafka.max_message_bytes, "
        f"or have the topics made for you.\n{describe_needs(settings)}"
    )


def _check_partitions(cluster: Cluster, topics: Topics) -> None:
    settings = cluster.settings
    changelog = topics["changelog"]
    if settings.partitions not in (None, changelog.partition_count):
        raise LookbackError(
            f"{changelog.name} has {changelog.partition_count} partitions, not the {settings.partitions} asked for. "
            "Drop --partitions to go on with it, or start a new run with another --name."
        )
    needs = needs_of(settings)
    for topic in needs.copartitioned:
        if topics[topic].partition_count != changelog.partition_count:
            raise LookbackError(
                f"{topics[topic].name} has {topics[topic].partition_count} partitions and {changelog.name} has "
                f"{changelog.partition_count}, but they must be equal. {needs.copartition_remedy}"
            )


def _read_config(cluster: Cluster, name: str) -> dict[str, str]:
    """A topic's configuration. It is empty without the permission DescribeConfigs, which a run can do without."""

    def ask() -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, name)
        try:
            entries = cluster.admin.describe_configs([resource], request_timeout=REQUEST_S)[resource].result()
        except KafkaException as error:
            if error.args[0].code() in (*_TRANSIENT, KafkaError.UNKNOWN_TOPIC_OR_PART):  # A broker may not know it yet.
                raise
            return {}
        return {key: entry.value for key, entry in entries.items() if entry.value is not None}

    return cluster.patiently(ask)


def _max_bytes(settings: Settings, config: dict[str, str]) -> int:
    limit = int(config.get("max.message.bytes", settings.kafka.max_message_bytes))
    client = settings.kafka.properties.get("message.max.bytes")
    return min(limit, int(client.get_secret_value())) if client and client.get_secret_value().isdecimal() else limit


def _check_configs(settings: Settings, configs: dict[Topic, dict[str, str]]) -> None:
    for topic, config in configs.items():
        if not config:
            continue
        name = settings.topic(topic)
        policy, retention_ms = config.get("cleanup.policy", "delete"), int(config.get("retention.ms", -1))
        too_short = "delete" in policy and 0 <= retention_ms <= short_retention(settings) // 1000
        if topic == "changelog" and "delete" in policy:
            raise LookbackError(
                f"{name} has cleanup.policy={policy}, which would drop images that still wait. Set it to compact."
            )
        if too_short and topic not in ("predictions", "status", "encoded"):
            logger.warning(
                "%s keeps records for only %.3g days. A stage that is down for longer cannot resume. "
                "Raise the topic's retention.ms.",
                name,
                retention_ms / 86_400_000,
            )
