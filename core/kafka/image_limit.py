"""The largest image that a run's topics can carry."""

from collections.abc import Iterable

from lookback.core.events import Rejection
from lookback.core.kafka.cluster import TopicInfo
from lookback.core.kafka.topic_specs import WITH_IMAGES
from lookback.core.kafka.topics import Topics
from lookback.core.settings.schema import Topic

_ENVELOPE_BYTES = 8 << 10
"""Room for what travels with an image: its id, source, origin and class at their longest, and Kafka's framing."""


class ImageLimit:
    def __init__(self, topics: Topics, among: Iterable[Topic] = WITH_IMAGES) -> None:
        """By default an image must fit every topic on its way, so that what is predicted can also be learned."""
        self._tightest: TopicInfo = min((topics[topic] for topic in among), key=lambda info: info.max_bytes)
        self.bytes = max(self._tightest.max_bytes - _ENVELOPE_BYTES, 0)

    def explain(self, size: int) -> str:
        return (
            f"The image has {size:,} bytes, and the topic {self._tightest.name} has room for {self.bytes:,}. "
            "Shrink images at their source, as --shrink does. Or raise max.message.bytes on the topics with images, "
            "and kafka.max_message_bytes if it is set, and start Lookback again."
        )

    def rejection(self, id_: str, size: int, stage: str, time: int, origin: str = "") -> Rejection:
        return Rejection(id_, "image", stage, "too_large", self.explain(size), time, origin)
