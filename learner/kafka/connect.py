"""Makes the learner's link to Kafka, of the kind that its run needs."""

import contextlib
from collections.abc import Iterator
from functools import partial

from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.replay_header import ReplayHeader
from lookback.core.kafka.topics import prepare_topics
from lookback.core.kafka.watermarks import await_header, read_watermark, refuse_watermark
from lookback.learner.kafka.live import LiveLink
from lookback.learner.kafka.replay import ReplayLink


@contextlib.contextmanager
def connect(cluster: Cluster, header: ReplayHeader | None) -> Iterator[ReplayLink | LiveLink]:
    """A link to the run's topics, once they are known to hold this run. Without a replay header the run is live."""
    topics = prepare_topics(cluster)
    with contextlib.ExitStack() as stack:
        if header:
            await_header(cluster, "learner", topics["images"], header.identity)
            yield ReplayLink(cluster, topics, stack, partial(read_watermark, run=header.hash))
        else:
            yield LiveLink(cluster, topics, stack, refuse_watermark)
