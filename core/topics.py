"""Creates the run's topics, and checks those that exist."""

import logging
import time

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from lookback.core.cluster import REQUEST_S, Cluster, TopicInfo
from lookback.core.errors import LookbackError
from lookback.core.needs import DEFAULT_PARTITIONS, INPUTS, needed_topics, topic_config
from lookback.core.settings import Topic

logger = logging.getLogger(__name__)

Topics = dict[Topic, TopicInfo]

_BAD_SETTINGS = (KafkaError.INVALID_REPLICATION_FACTOR, KafkaError.INVALID_CONFIG, KafkaError.TOPIC_EXCEPTION)


def prepare_topics(cluster: Cluster, *also: Topic) -> Topics:
    """Every stage calls this as it starts, so they may start in any order."""
    settings = cluster.settings
    names = {topic: settings.topic(topic) for topic in (*needed_topics(settings), *also)}
    if len(set(names.values())) < len(names):
        raise LookbackError("Two entries of kafka.topics name the same topic. Give each its own.")
    started = time.monotonic()
    while len(found := cluster.topics(names.values())) < len(names):
        own = [found[name] for topic, name in names.items() if name in found and topic not in INPUTS]
        count = own[0].partition_count if own else settings.partitions or DEFAULT_PARTITIONS
        _create(cluster, [topic for topic, name in names.items() if name not in found], count)
        cluster.keep_waiting(started, "new topics are not ready")
        time.sleep(0.1)
    topics = {topic: found[name] for topic, name in names.items()}
    _check_partitions(cluster, topics)
    _check_configs(cluster, topics)
    return topics


def _create(cluster: Cluster, topics: list[Topic], count: int) -> None:
    settings = cluster.settings
    copies = settings.kafka.replication or -1
    new = [NewTopic(settings.topic(topic), count, copies, config=topic_config(settings, topic)) for topic in topics]
    for name, answer in cluster.admin.create_topics(new, request_timeout=REQUEST_S).items():
        try:
            answer.result()
        except KafkaException as error:
            cluster.raise_if_denied(error.args[0])
            if error.args[0].code() in _BAD_SETTINGS:
                raise LookbackError(
                    f"Kafka cannot create {name}: {error.args[0].str()} Check --name and kafka.replication."
                ) from None


def _check_partitions(cluster: Cluster, topics: Topics) -> None:
    settings = cluster.settings
    changelog = topics["changelog"]
    if settings.partitions not in (None, changelog.partition_count):
        raise LookbackError(
            f"{changelog.name} has {changelog.partition_count} partitions, not the {settings.partitions} asked for. "
            "Drop --partitions to go on with it, or start a new run with another --name."
        )
    alike: tuple[Topic, ...] = ("rerouted", "labeled") if settings.live else ("rerouted", "labeled", "truth", *INPUTS)
    for topic in alike:
        if topics[topic].partition_count != changelog.partition_count:
            raise LookbackError(
                f"{topics[topic].name} has {topics[topic].partition_count} partitions and {changelog.name} has "
                f"{changelog.partition_count}, but they must be equal. Start a new run with another --name"
                + ("." if settings.live else ", or add --live if outside producers write the inputs.")
            )


def _check_configs(cluster: Cluster, topics: Topics) -> None:
    settings = cluster.settings
    asked = {topic: ConfigResource(ResourceType.TOPIC, info.name) for topic, info in topics.items()}
    answers = cluster.admin.describe_configs(list(asked.values()), request_timeout=REQUEST_S)
    for topic, resource in asked.items():
        try:
            config = {key: entry.value for key, entry in answers[resource].result().items()}
        except KafkaException:
            continue  # Reading a topic's configuration is a permission of its own, which a run can do without.
        policy, retention_ms = config.get("cleanup.policy", "delete"), int(config.get("retention.ms", -1))
        too_short = "delete" in policy and 0 <= retention_ms <= settings.duration(settings.wait) // 1000
        if topic == "changelog" and "delete" in policy:
            raise LookbackError(
                f"{resource.name} has cleanup.policy={policy}, which would drop images that still wait. "
                "Set it to compact."
            )
        if too_short and topic not in ("predictions", "status"):
            logger.warning(
                "%s keeps records for %.3g days, no longer than the wait of %s. A stage that is down for longer "
                "cannot resume. Raise the topic's retention.ms.",
                resource.name,
                retention_ms / 86_400_000,
                settings.wait,
            )
