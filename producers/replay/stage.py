"""The producer stage: sends the plan's images, and their truth for the injector."""

import logging
import threading

from lookback.core import times
from lookback.core.events import Rejection, Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Partition, TopicInfo
from lookback.core.kafka.image_limit import ImageLimit
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import prepare_topics
from lookback.core.kafka.watermarks import await_header, read_watermark
from lookback.core.monitoring.monitor import Monitor, monitoring
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.load import load_dataset
from lookback.producers.datasets.reading import doubts, log_reading
from lookback.producers.injector.delays import Delays
from lookback.producers.replay.pace import ReplayPace
from lookback.producers.replay.plan import Batch, Plan, make_plan

logger = logging.getLogger(__name__)


def run_producer(settings: Settings, stop: threading.Event) -> None:
    """Send until the data ends or `stop` is set. A replay goes on from its last watermarks."""
    with monitoring(settings, "producer", stop) as monitor:
        _produce(settings, monitor, stop)


def _produce(settings: Settings, monitor: Monitor, stop: threading.Event) -> None:
    plan = make_plan(dataset := load_dataset(settings, stop), settings)
    log_reading(dataset)
    for warning in (
        (*plan.warnings, *doubts(dataset, plan.stream, settings)) if settings.live else ()
    ):  # Or else the learner does.
        logger.warning("%s", warning)
    del dataset  # The plan holds the images that are sent, which may be few of them.
    mode = _Live(plan) if settings.live else _Replay(plan, settings)
    cluster = Cluster(settings, stop)
    topics = prepare_topics(cluster, "truth")
    sender, limit = Sender(cluster), ImageLimit(topics)

    first_tick = mode.open(cluster, sender, [topics["images"], topics["truth"]])
    monitor.connect(cluster)
    if first_tick >= plan.tick_count:
        logger.info("The replay on %s is already complete", topics["images"].name)
        return
    left = f"{len(plan.stream) - plan.first_row(first_tick):,}"
    paced = f", at {settings.speed:g} times real time" if settings.speed else ""
    logger.info("Sending %s images to %s%s", left, topics["images"].name, paced)
    pace = ReplayPace(settings.tick_length, settings.speed or mode.default_speed)
    for batch in plan.batches(first_tick):
        while (wait_s := pace.wait_s(batch.tick)) and not stop.wait(min(wait_s, 1)):
            monitor.pulse()
        if stop.is_set():
            break
        batch = _within(limit, batch)
        mode.send(sender, settings, batch)
        sender.poll()
        monitor.counts.update(images=len(batch.images), labels=len(batch.truth))
        monitor.pulse()
    sender.flush()
    logger.info("Stopped" if stop.is_set() else "All images are sent")


class _Live:
    """Sends the images as an outside producer would: in real time, dated now, and with no watermarks."""

    default_speed = 1

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def open(self, cluster: Cluster, sender: Sender, topics: list[TopicInfo]) -> int:
        return 0

    def send(self, sender: Sender, settings: Settings, batch: Batch) -> None:
        shift = times.now() - self._plan.ticks.start(batch.tick)
        images = [image._replace(time=image.time + shift) for image in batch.images]
        truth = [label._replace(time=label.time + shift) for label in batch.truth]
        _send(sender, settings, batch._replace(images=images, truth=truth))


class _Replay:
    """Sends the images at full speed with their planned times, and a watermark on each partition after each batch."""

    default_speed = None

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self._plan, self._run = plan, plan.header.hash
        self._partitions: list[Partition] = []
        Delays(settings, plan.ticks)  # A mistake must show before the topics are tied to these settings.

    def open(self, cluster: Cluster, sender: Sender, topics: list[TopicInfo]) -> int:
        """Send the header to each partition that is still empty. Return the first tick that some partition may lack."""
        plan, self._partitions = self._plan, [partition for topic in topics for partition in topic.partitions]
        ends = cluster.end_offsets(self._partitions)
        for topic in topics:
            if any(ends[partition] for partition in topic.partitions):
                await_header(cluster, "injector", topic, plan.header.identity)
        opening = wire.write_watermark(Watermark(plan.ticks.origin), self._run, plan.header)
        for (name, number), end in ends.items():
            if not end:
                sender.send(name, opening, number)
        sender.flush()
        return plan.ticks.at(min(_last_watermarks(cluster, plan, ends).values())) if all(ends.values()) else 0

    def send(self, sender: Sender, settings: Settings, batch: Batch) -> None:
        _send(sender, settings, batch)
        watermark = wire.write_watermark(batch.watermark, self._run)
        for topic, number in self._partitions:
            sender.send(topic, watermark, number)


def _within(limit: ImageLimit, batch: Batch) -> Batch:
    """Reject each image that the topics have no room for, and its labels."""
    large = {image.id: image for image in batch.images if len(image.data) > limit.bytes}
    if not large:
        return batch
    rejections, labeled = [], {label.id for label in batch.truth}
    for id_, image in large.items():
        rejections.append(rejection := limit.rejection(id_, len(image.data), "producer", image.time))
        logger.warning("Rejected the image %r (%s). %s", id_, rejection.reason, rejection.detail)
        if id_ in labeled:
            detail = "This label's image was rejected."
            rejections.append(Rejection(id_, "label", "producer", "image_rejected", detail, image.time))
    return batch._replace(
        images=[image for image in batch.images if image.id not in large],
        truth=[label for label in batch.truth if label.id not in large],
        rejections=[*batch.rejections, *rejections],
    )


def _send(sender: Sender, settings: Settings, batch: Batch) -> None:
    images_topic, truth_topic = settings.topic("images"), settings.topic("truth")
    for image in batch.images:
        sender.send(images_topic, wire.write_image(image))
    for label in batch.truth:
        sender.send(truth_topic, wire.write_label(label))
    for rejection in batch.rejections:
        sender.send(settings.topic("rejected"), wire.write_rejection(rejection))
    if batch.rejections:
        sender.flush()  # That topic has no watermarks, so it must not fall behind those that do.


def _last_watermarks(cluster: Cluster, plan: Plan, ends: dict[Partition, int]) -> dict[Partition, int]:
    """The time of each partition's last watermark, or the replay's start if none is among its last records.

    Watermarks are at most a batch apart, unless crashes have left a longer tail. Starting over is then safe.
    """
    reach = dict.fromkeys(ends, plan.ticks.origin)
    tail = 4 * cluster.settings.batch + 100
    with Reader(cluster, "injector", {partition: max(end - tail, 0) for partition, end in ends.items()}) as reader:
        while not reader.has_reached(ends) and not cluster.stop.is_set():
            for record in reader.poll(0.2):
                if wire.is_watermark(record) and (watermark := read_watermark(record, plan.header.hash)):
                    partition = record.topic, record.partition
                    reach[partition] = max(reach[partition], watermark.time)
    return reach
