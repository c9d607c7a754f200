"""The records on the topic `encoded`, which carries the encoder workers' results to the learner.

Each is a batch that stands for a stretch of one partition of `images`. The topic stores no state: a learner that
starts again orders the work again.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgpack

from lookback.core.events import MAX_ID_BYTES, Encoded, Image
from lookback.core.kafka.wire import FORMAT, NOT_PASSED_ON, Incoming, Outgoing

_USUAL_BYTES, _FRAMING_BYTES = 512 << 10, 1 << 10
_ENCODED, _AS_IT_CAME = range(2)

Item = tuple[int, Image | Incoming]
"""An offset on `images`, with the encoded image or else the record, which the learner reads as it reads any."""


class Batch(NamedTuple):
    partition: int
    start: int
    end: int
    """It has every record of that partition of `images` from the offset `start` to just before `end`."""
    items: Sequence[Item]


def write_batch(batch: Batch, order: str, max_bytes: int) -> Iterator[Outgoing]:
    """The batch as one record, or as several if it is large. `order` is the id of the order that it fills."""
    start, packed, size, room = batch.start, list[bytes](), 0, max_bytes - _FRAMING_BYTES

    def record(end: int) -> Outgoing:
        value = b"".join([msgpack.packb([batch.partition, start, end]), *packed])
        return Outgoing(None, value, [("format", FORMAT), ("order", order)])

    for offset, item in batch.items:
        if len(one := _pack(offset, item)) > room:
            key = item.id.encode() if isinstance(item, Image) else item.key or b""
            one = _pack(offset, Incoming("", 0, offset, key[:MAX_ID_BYTES], None, {NOT_PASSED_ON: None}, -1))
        if packed and size + len(one) > min(_USUAL_BYTES, room):
            yield record(offset)
            start, packed, size = offset, [], 0
        packed.append(one)
        size += len(one)
    yield record(batch.end)


def read_batch(record: Incoming, order: str, images: str) -> Batch | None:
    """None unless the record fills this order. `images` is the name of that topic."""
    if record.headers.get("order") != order.encode() or record.headers.get("format") != FORMAT:
        return None
    unpacker = msgpack.Unpacker(use_list=False)
    unpacker.feed(record.value)
    partition, start, end = next(unpacker)
    return Batch(partition, start, end, [(one[1], _unpack(one, images, partition)) for one in unpacker])


def _pack(offset: int, item: Image | Incoming) -> bytes:
    if isinstance(item, Image):
        fields = [_ENCODED, offset, item.id, item.time, item.source, item.data, item.encoded]
    else:
        fields = [_AS_IT_CAME, offset, item.key, item.value, item.headers, item.timestamp_ms]
    return bytes(msgpack.packb(fields))


def _unpack(fields: tuple[Any, ...], images: str, partition: int) -> Image | Incoming:
    kind, offset, *rest = fields
    if kind == _AS_IT_CAME:
        return Incoming(images, partition, offset, *rest)
    id_, time, source, picture, encoded = rest
    return Image(id_, time, picture, source, f"{images}:{partition}:{offset}", Encoded(*encoded))
