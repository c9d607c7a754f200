"""One partition's records that have been read and not yet used. A restart reads from the first."""

from collections import OrderedDict

from lookback.core.events import Image, Labeled, Rejection, Watermark

Event = Image | Labeled | Rejection | Watermark

_RECORD_OVERHEAD_BYTES = 2000


class Backlog:
    def __init__(self) -> None:
        self.held: OrderedDict[int, Event] = OrderedDict()
        """By offset, in order."""
        self.size = 0

    def append(self, offset: int, event: Event) -> None:
        self.held[offset] = event
        self.size += _size(event)

    def first(self) -> int:
        return next(iter(self.held))

    def pop(self, offset: int) -> Event:
        self.size -= _size(event := self.held.pop(offset))
        return event


def _size(event: Event) -> int:
    if isinstance(event, Image) and event.encoded:
        return _RECORD_OVERHEAD_BYTES + len(event.data) + len(event.encoded.input)
    return _RECORD_OVERHEAD_BYTES + (len(event.data) if isinstance(event, Image | Labeled) else 0)
