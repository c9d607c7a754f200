"""Writes each of a series of byte strings as its difference from the one before.

A string is cut wherever a hash of the last few bytes says so. An insertion therefore changes only the pieces around it.
"""

import itertools
import zlib
from collections.abc import Iterable

import numpy as np

_PIECE_BITS, _MOST_BYTES_CUT = 7, 2 << 20
_WINDOW, _MIXER = 8, np.uint64(0x9E3779B97F4A7C15)
_NUMBER = np.dtype("<i8")


class Encoder:
    """
    >>> encoder, first = Encoder(), np.random.default_rng(0).bytes(100_000)
    >>> changes = [encoder.encode(first), encoder.encode(second := first[500:] + b"more")]
    >>> len(changes[1]) < 1000 and decode(changes) == second
    True
    """

    def __init__(self) -> None:
        self._places: dict[bytes, int] = {}

    def encode(self, data: bytes) -> bytes:
        """Each piece is given by its place in the last string, or if it is new by its negated length."""
        pieces = _cut(data)
        numbers = [self._places.get(piece, -len(piece)) for piece in pieces]
        new = [piece for piece, number in zip(pieces, numbers, strict=True) if number < 0]
        self._places = {piece: place for place, piece in enumerate(pieces)}
        steps = np.array([len(numbers), *np.diff(numbers, prepend=0)], _NUMBER)
        return zlib.compress(b"".join([steps.tobytes(), *new]), 1 if len(pieces) > 1 else 0)


def decode(changes: Iterable[bytes]) -> bytes:
    """The last string of a series."""
    pieces = np.empty(0, object)
    for change in map(zlib.decompress, changes):
        count = int(np.frombuffer(change, _NUMBER, 1)[0])
        numbers = np.frombuffer(change, _NUMBER, count, _NUMBER.itemsize).cumsum()
        ends = np.cumsum([(count + 1) * _NUMBER.itemsize, *-numbers[numbers < 0]]).tolist()
        new = np.array([change[start:end] for start, end in itertools.pairwise(ends)], object)
        numbers[numbers < 0] = len(pieces) + np.arange(len(new))
        pieces = np.concatenate([pieces, new])[numbers]
    return b"".join(pieces)


def _cut(data: bytes) -> list[bytes]:
    """A long string stays whole, since cutting it would take more time than writing it."""
    if not _WINDOW < len(data) <= _MOST_BYTES_CUT:
        return [data]
    windows = np.ndarray(len(data) - _WINDOW, "<u8", data, strides=(1,))
    cuts = np.flatnonzero(windows * _MIXER >> np.uint64(64 - _PIECE_BITS) == 1) + _WINDOW
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts.tolist(), len(data)])]
