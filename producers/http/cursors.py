"""The cursor of `GET /predictions`: how far a caller has read in each partition of the topic.

It holds Kafka's own offsets, and nothing of one server's. So it stays valid after a restart, after the index was
rebuilt, and on another server of the same run.
"""

import base64
import contextlib
from collections.abc import Sequence

import msgpack
from xxhash import xxh3_64_digest

from lookback.producers.http.errors import RefusedError

_CHECK_BYTES = 4
_START_ANEW = "Leave it out to start from the oldest prediction, or give cursor=latest to start from now."


def write_cursor(topic_id: str, offsets: Sequence[int]) -> str:
    body = _short_hash(topic_id.encode()) + msgpack.packb(list(offsets))
    return base64.urlsafe_b64encode(_short_hash(body) + body).rstrip(b"=").decode()


def read_cursor(cursor: str, topic_id: str) -> list[int]:
    """The offsets. Raises `RefusedError` if the cursor was changed, or belongs to other topics."""
    with contextlib.suppress(ValueError):
        data = base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True)
        check, body = data[:_CHECK_BYTES], data[_CHECK_BYTES:]
        offsets = msgpack.unpackb(body[_CHECK_BYTES:]) if check == _short_hash(body) else None
        if isinstance(offsets, list) and all(type(offset) is int and 0 <= offset < 2**63 for offset in offsets):
            if body[:_CHECK_BYTES] == _short_hash(topic_id.encode()):
                return offsets
            detail = f"The cursor is from another run, or from before this run's topics were made anew. {_START_ANEW}"
            raise RefusedError(400, "bad_cursor", detail)
    detail = f"This is not a cursor that Lookback gave. Pass the last answer's cursor on unchanged. {_START_ANEW}"
    raise RefusedError(400, "bad_cursor", detail)


def _short_hash(data: bytes) -> bytes:
    return xxh3_64_digest(data)[:_CHECK_BYTES]
