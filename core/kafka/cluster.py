"""A connection to the Kafka cluster, and the questions that stages ask of it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from lookback.core.errors import LookbackError, StoppedError
from lookback.core.kafka.client_config import librdkafka_config
from lookback.core.kafka.oauth import Tokens, TokenUnavailableError, tokens_for
from lookback.core.kafka.topic_specs import describe_needs
from lookback.core.settings.kafka import MAX_MESSAGE_BYTES
from lookback.core.settings.schema import Settings

logger = logging.getLogger(__name__)

T = TypeVar("T")

Partition = tuple[str, int]

REQUEST_S = 4
_WARN_EVERY_S = 30
_BATCH_BYTES = 1_000_000  # librdkafka's default.
_GROUP_TUNING = {"session.timeout.ms": 1000 * REQUEST_S}  # How long a commit waits for the coordinator.
_DENIED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
)


class TopicInfo(NamedTuple):
    name: str
    id: str
    """Changes when the topic is deleted and made again."""
    partition_count: int
    max_bytes: int = MAX_MESSAGE_BYTES
    """The largest message that we can write to it. Only `prepare_topics` finds this out."""

    @property
    def partitions(self) -> list[Partition]:
        return [(self.name, number) for number in range(self.partition_count)]


class Committed(NamedTuple):
    offset: int
    note: str


class Cluster:
    """Fails soon if the cluster cannot be reached at first. After that, it waits out any outage."""

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self.settings = settings
        self.stop = stop
        self.batch_bytes = _BATCH_BYTES
        """A producer's `batch.size`. A topic's limit holds for a whole batch, so `prepare_topics` may lower this."""
        self._errors: list[KafkaError] = []
        self._warned = -float("inf")
        self._group_clients: dict[str, Consumer] = {}
        self._group_lock = threading.Lock()
        deadline = time.monotonic() + settings.seconds(settings.kafka.connect_timeout)
        self._tokens = self._first_token(deadline)
        self.admin = self.client(AdminClient, {}, {"error_cb": self._note_error})
        self._connect(deadline)

    def client(self, kind: Callable[[dict[str, Any]], T], tuning: dict[str, Any], required: dict[str, Any]) -> T:
        try:
            return kind(librdkafka_config(self.settings, tuning, required))
        except KafkaException as error:
            raise LookbackError(
                f"The Kafka client refuses its settings: {error.args[0].str()}. Check the settings under `kafka`."
            ) from None

    def patiently(self, ask: Callable[[], T]) -> T:
        """Ask until the cluster answers. Raises `StoppedError` if a stop is asked for meanwhile."""
        started = time.monotonic()
        while True:
            try:
                return ask()
            except KafkaException as error:
                self.raise_if_denied(error.args[0])
                self.keep_waiting(started, error.args[0].str())
                time.sleep(0.2)

    def keep_waiting(self, started: float, cause: str) -> None:
        """Call this while the cluster does not answer. It warns now and then, and raises on a stop."""
        self.admin.poll(0)
        waited_s = time.monotonic() - started
        if self.stop.is_set() and waited_s > REQUEST_S - 1:
            raise StoppedError
        if waited_s > 2 * REQUEST_S and time.monotonic() - self._warned > _WARN_EVERY_S:
            self._warned = time.monotonic()
            logger.warning("Waiting for Kafka at %s: %s", self.settings.broker, cause)

    def raise_if_denied(self, error: KafkaError) -> None:
        if error.code() in _DENIED:
            raise LookbackError(f"Kafka refused a request: {error.str()}\n{describe_needs(self.settings)}")

    def ask_topics(self, names: Iterable[str]) -> dict[str, Future[Any]]:
        return self.admin.describe_topics(TopicCollection(list(names)), request_timeout=REQUEST_S)

    def topics(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        """Describe the named topics. One that does not exist is left out."""
        wanted = list(names)
        return self.patiently(lambda: topic_infos(self.ask_topics(wanted)))

    def ask_offsets(
        self, partitions: Iterable[Partition], spec: OffsetSpec, committed_only: bool = True
    ) -> dict[TopicPartition, Future[Any]]:
        level = IsolationLevel.READ_COMMITTED if committed_only else IsolationLevel.READ_UNCOMMITTED
        asked = {TopicPartition(*partition): spec for partition in partitions}
        return self.admin.list_offsets(asked, isolation_level=level, request_timeout=REQUEST_S)

    def first_offsets(self, partitions: list[Partition]) -> dict[Partition, int]:
        return self.patiently(lambda: listed_offsets(self.ask_offsets(partitions, OffsetSpec.earliest())))

    def end_offsets(self, partitions: list[Partition], committed_only: bool = True) -> dict[Partition, int]:
        return self.patiently(lambda: listed_offsets(self.ask_offsets(partitions, OffsetSpec.latest(), committed_only)))

    def committed(self, group: str, partitions: list[Partition]) -> dict[Partition, Committed]:
        """The group's offsets and the notes stored with them, where it has any."""
        asked = [TopicPartition(*partition) for partition in partitions]
        found = self._ask_group(group, lambda client: client.committed(asked, REQUEST_S)) if asked else []
        return {(p.topic, p.partition): Committed(p.offset, p.metadata or "") for p in found if p.offset >= 0}

    def commit(self, group: str, offsets: dict[Partition, Committed]) -> None:
        """Store offsets for a group that has no members."""
        listed = [TopicPartition(*partition, offset, note) for partition, (offset, note) in offsets.items()]
        self._ask_group(group, lambda client: client.commit(offsets=listed, asynchronous=False))

    def starting_offsets(self, partitions: list[Partition], is_new: bool = True) -> dict[Partition, int]:
        """Where a stage starts to read an input if it has no offsets of its own.

        Under `latest`, the first stage of a new run to ask commits the end offsets, so that all stages agree.
        A partition that was added since is read from its start.
        """
        offsets = self.first_offsets(partitions)
        if self.settings.kafka.start == "earliest":
            return offsets
        group = self.settings.group("start")
        names = {name for name, _ in partitions}
        if self.settings.topic("images") in names:  # Else the labels of images read before the join starts are skipped.
            names.add(self.settings.topic("labels"))
        for topic in self.topics(names).values() if is_new else ():
            if not self.committed(group, topic.partitions):
                self.commit(group, {p: Committed(end, "") for p, end in self.end_offsets(topic.partitions).items()})
        return offsets | {partition: found.offset for partition, found in self.committed(group, partitions).items()}

    def require_readable(self, offsets: dict[Partition, int]) -> None:
        """Refuse to go on from offsets that the topics no longer hold."""
        first, end = self.first_offsets(list(offsets)), self.end_offsets(list(offsets), committed_only=False)
        for (topic, number), offset in offsets.items():
            if offset < first[topic, number]:
                raise LookbackError(
                    f"This run needs {topic}, partition {number}, from offset {offset}, but it now starts at "
                    f"{first[topic, number]}: retention has deleted the gap. What is stored is unharmed. Start a "
                    "new run with another --name and --out, and set retention above the longest outage you expect."
                )
            if offset > end[topic, number]:
                raise recreated(topic)

    def _ask_group(self, group: str, ask: Callable[[Consumer], list[TopicPartition]]) -> list[TopicPartition]:
        """Ask about a group's offsets through a consumer that never joins it.

        The admin client would do, but it crashes the process when the group's coordinator is moving or loading:
        https://github.com/confluentinc/librdkafka/issues/5040
        """

        def once() -> list[TopicPartition]:
            with self._group_lock:
                if group not in self._group_clients:
                    required = {"group.id": group, "enable.auto.commit": False}
                    self._group_clients[group] = self.client(Consumer, _GROUP_TUNING, required)
                client = self._group_clients[group]
                while (event := client.poll(0)) is not None and (error := event.error()):
                    self.raise_if_denied(error)  # A request that finds no coordinator only times out.
                return _without_errors(ask(client))

        return self.patiently(once)

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._errors[:] = [error]

    def _first_token(self, deadline: float) -> Tokens | None:
        """Wait for a token server that is down as long as for a broker."""
        warn_at = time.monotonic() + 2 * REQUEST_S
        while True:
            try:
                return tokens_for(self.settings.kafka)
            except TokenUnavailableError as error:
                if time.monotonic() > deadline:
                    raise
                if time.monotonic() > warn_at:
                    warn_at = time.monotonic() + _WARN_EVERY_S
                    logger.warning("Waiting for a token for Kafka. %s", error)
            if self.stop.wait(1):
                raise StoppedError

    def _connect(self, deadline: float) -> None:
        while True:
            try:
                self.admin.describe_cluster(request_timeout=1).result()
                return
            except KafkaException:
                self.admin.poll(0)
            error = self._errors[0] if self._errors else None
            if self.stop.wait(0.1):
                raise StoppedError
            if error and error.code() == KafkaError._AUTHENTICATION:
                check = "kafka.mechanism, kafka.username and kafka.password"
                if self._tokens:
                    check = "kafka.oauth_extensions, and that the cluster takes this token's issuer, audience and scope"
                raise LookbackError(f"Kafka at {self.settings.broker} refused the login: {error.str()}. Check {check}.")
            if time.monotonic() > deadline:
                raise LookbackError(
                    f"Cannot reach Kafka at {self.settings.broker}: {error.str() if error else 'no answer'}. "
                    "Check the address, kafka.protocol and any certificates, or start a broker with "
                    "`lookback broker`; `lookback run --broker local` starts its own."
                )


def recreated(topic: str) -> LookbackError:
    return LookbackError(
        f"The topic {topic} is not the one that this run was using: it has been deleted, cut back or recreated, "
        "or this is another cluster. What is stored is unharmed. Start a new run with another --name and --out."
    )


def topic_infos(answers: dict[str, Future[Any]]) -> dict[str, TopicInfo]:
    infos = {}
    for name, answer in answers.items():
        try:
            found = answer.result()
            infos[name] = TopicInfo(name, str(found.topic_id), len(found.partitions))
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
    return infos


def listed_offsets(answers: dict[TopicPartition, Future[Any]]) -> dict[Partition, int]:
    return {(asked.topic, asked.partition): answer.result().offset for asked, answer in answers.items()}


def _without_errors(partitions: list[TopicPartition]) -> list[TopicPartition]:
    for partition in partitions:
        if partition.error:
            raise KafkaException(partition.error)
    return partitions
