"""The join in Quix Streams, at least once. Usage: quix_join.py BROKER IMAGES NAME STATE

Like Lookback's, it takes either input first, keeps what waits in a changelog, sends an image's bytes with its first
label alone, and drops repeats. It is spared expiry, checks of its input and records on the wrong partition.
"""

import sys
from datetime import UTC, datetime
from typing import Any

import orjson
from quixstreams import Application, State

broker, images_topic, name, folder = sys.argv[1:]
app = Application(
    broker,
    consumer_group=name,
    auto_offset_reset="earliest",
    state_dir=folder,
    commit_interval=0.5,  # As Lookback commits.
    loglevel="ERROR",
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    producer_extra_config={"enable.idempotence": True, "linger.ms": 5},
)
images, labels, labeled = (
    app.topic(topic, value_deserializer="bytes", value_serializer="bytes")
    for topic in (images_topic, f"{name}.labels", f"{name}.labeled")
)


def join(event: tuple[bytes | None, Any], state: State) -> list[tuple[bytes, str, list[Any]]]:
    """The state is one value: a line of JSON with the image's time and the labels, then the image's bytes."""
    about, _, data = state.get_bytes("case", b"[null,[],[]]").partition(b"\n")
    time, waiting, sent = orjson.loads(about)
    if event[0] is not None:
        if time is not None:
            return []
        data, time = event
    elif event[1] in waiting or event[1] in sent:
        return []
    else:
        waiting.append(event[1])
    pairs = []
    if time is not None and waiting:
        pairs = [(b"" if place else data, time, label) for place, label in enumerate(waiting)]
        waiting, sent, data = [], sent + waiting, b""
    state.set_bytes("case", orjson.dumps([time, waiting, sent]) + b"\n" + data)
    return pairs


def as_text(timestamp_ms: int) -> str:
    return datetime.fromtimestamp(timestamp_ms / 1000, UTC).isoformat()


def read_image(value: bytes, key: bytes, timestamp_ms: int, headers: Any) -> tuple[bytes, str]:
    return value, as_text(timestamp_ms)


def read_label(value: bytes, key: bytes, timestamp_ms: int, headers: Any) -> tuple[None, list[str]]:
    fields = orjson.loads(value)
    return None, [str(fields["label"]), fields.get("time") or as_text(timestamp_ms)]


both = app.dataframe(images).apply(read_image, metadata=True)
both = both.concat(app.dataframe(labels).apply(read_label, metadata=True))
pairs = both.apply(join, stateful=True).apply(lambda found: found, expand=True)
pairs = pairs.set_headers(lambda pair, *_: [("time", pair[1]), ("label", pair[2][0]), ("label-time", pair[2][1])])
pairs.apply(lambda pair: pair[0]).to_topic(labeled)
app.run()
