"""An id's join state as a set of entries, each under a key of its own in the changelog.

Nothing fences the late write of a worker that was paused past its session. Entries are added or removed whole,
and only the start of their wait ever changes. So such a write can bring back a true entry, or an earlier start, but
never lose a label or an image.
"""

from typing import Any

import msgpack

from lookback.core.image_bytes import Reference
from lookback.core.kafka.wire import FORMAT, Headers, Outgoing
from lookback.core.times import FOREVER
from lookback.processors.join import JoinState, Seen

IMAGE, WAITING, SENT, TOMBSTONE, REFERENCE = "image", "waiting", "sent", "tombstone", "reference"
FORMATS = {IMAGE: FORMAT, WAITING: FORMAT, SENT: FORMAT, TOMBSTONE: b"2", REFERENCE: b"3"}
"""The format that brought each kind of entry. A worker that meets a later one asks to be upgraded."""
_HEADERS: dict[str, Headers] = {kind: [("format", version)] for kind, version in FORMATS.items()}
_pack = msgpack.Packer().pack

Entries = dict[tuple[Any, ...], tuple[Any, ...]]
"""A key starts with the kind of entry, and a value with the time at which the entry's wait began."""


def to_entries(state: JoinState) -> Entries:
    entries: Entries = {}
    if state.image:
        for key, origin in state.sent.items():
            entries[SENT, *key] = (*state.image, origin)
        if isinstance(state.data, Reference):
            entries[REFERENCE,] = (*state.image, state.data.uri, state.data.size, state.data.sha256)
        elif state.data is not None:
            entries[IMAGE,] = (*state.image, state.data)
    for key, seen in state.waiting.items():
        entries[WAITING, *key] = tuple(seen)
    if state.tombstone:
        entries[TOMBSTONE,] = tuple(state.tombstone)
    return entries


def from_entries(entries: Entries) -> JoinState:
    state = JoinState()
    for key, value in entries.items():
        seen = Seen(*value[:3])
        if key[0] == WAITING:
            state.waiting[key[1:]] = seen
            continue
        if key[0] == TOMBSTONE:
            state.tombstone = seen
            continue
        state.image = state.image or seen
        if key[0] == IMAGE:
            state.data = value[3]
        elif key[0] == REFERENCE:
            state.data = Reference(*value[3:])
        else:
            state.sent[key[1:]] = value[3]
    return state


def changes(id_: str, before: Entries, after: Entries) -> list[Outgoing]:
    """The changelog records from one set of entries to another. New entries go first, in case of a crash."""
    records = []
    for key, value in after.items():
        if key not in before or before[key][0] != value[0]:
            records.append(Outgoing(_pack((id_, *key)), _pack(value), _HEADERS[key[0]]))
    for key in before:
        if key not in after:
            # A paused worker may have logged a sent label as waiting. Left behind, it would expire at a later restore.
            if key[0] == SENT:
                records.append(Outgoing(_pack((id_, WAITING, *key[1:])), None, _HEADERS[WAITING]))
            records.append(Outgoing(_pack((id_, *key)), None, _HEADERS[key[0]]))
    return records


def read_change(key: bytes, value: bytes | None) -> tuple[str, tuple[Any, ...], tuple[Any, ...] | None]:
    """The id, the entry's key, and its value or None if it was removed. Raises `ValueError` for other records."""
    whole = msgpack.unpackb(key, use_list=False)
    entry = None if value is None else msgpack.unpackb(value, use_list=False)
    if not _is_entry(whole, entry) or (entry is None and value is not None):
        raise ValueError("the record is not a changelog entry")
    return whole[0], whole[1:], entry


def _is_entry(key: object, value: object) -> bool:
    match key, value:
        case (str(), "image" | "reference" | "tombstone"), None:
            return True
        case (str(), "waiting" | "sent", int(), str() | None), None:
            return True
        case (
            ((str(), "image"), (int(since), int(), str(), bytes()))
            | ((str(), "reference"), (int(since), int(), str(), str(), int() | None, str() | None))
            | ((str(), "tombstone"), (int(since), int(), str()))
            | ((str(), "waiting", int(), str() | None), (int(since), int(), str()))
            | ((str(), "sent", int(), str() | None), (int(since), int(), str(), str()))
        ):
            return abs(since) < FOREVER
    return False
