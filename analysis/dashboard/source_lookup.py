"""Finds the source of a labeled image, which a row of `labels` does not repeat."""

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.core.formats.parts import open_part, part_paths, rereading

KnownSources = Callable[[list[str]], Mapping[str, str | None]]
"""Gives the sources of some of these ids, without reading the tables."""


class SourceLookup:
    """Asks `known` first. For the other ids it indexes `predictions`, from the newest part back, at 10 bytes each."""

    def __init__(self, folder: Path, known: KnownSources | None) -> None:
        self._folder, self._known = folder, known
        self.clear()

    def clear(self) -> None:
        self._indexed: set[str] = set()
        self._hashes, self._numbers = np.zeros(0, np.int64), np.zeros(0, np.int16)

    def find(self, ids: list[str], listed: Collection[str]) -> pa.Array:
        """The source of each id. One that is not `listed` may be null. That list may only grow until `clear`."""
        found = dict(self._known(ids)) if self._known else {}
        if missing := [id_ for id_ in ids if id_ not in found]:
            names = list(listed)
            numbers = self._look_up(id_hashes(missing), pa.array(names, pa.string())).tolist()
            found |= {id_: names[number] for id_, number in zip(missing, numbers, strict=True) if number >= 0}
        return pa.array(map(found.get, ids), pa.string())

    @rereading
    def _look_up(self, hashes: NDArray[np.int64], names: pa.Array) -> NDArray[np.int16]:
        unread: list[Path] | None = None
        order, places = hashes.argsort(), np.zeros(len(hashes), np.intp)  # A search in order is much faster.
        while True:
            places[order] = self._hashes.searchsorted(hashes[order])
            is_held = places < len(self._hashes)
            is_held[is_held] = self._hashes[places[is_held]] == hashes[is_held]
            if is_held.all() or unread == []:
                numbers = np.full(len(hashes), -1, np.int16)
                numbers[is_held] = self._numbers[places[is_held]]
                return numbers
            if unread is None:
                unread = [path for path in part_paths(self._folder, "predictions") if path.name not in self._indexed]
            step = len(self._indexed) + 1  # The index doubles each time, so that it is sorted only a few times.
            self._index(unread[-step:], names)
            del unread[-step:]

    def _index(self, paths: list[Path], names: pa.Array) -> None:
        hashes, numbers = [self._hashes], [self._numbers]
        for path in paths:
            with open_part(path, "predictions") as file:
                rows = file.read(["id", "source"])
            hashes.append(id_hashes(rows["id"].to_pylist()))
            numbers.append(np.asarray(pc.index_in(rows["source"], names).fill_null(-1), np.int16))
        self._indexed.update(path.name for path in paths)
        order = (joined := np.concatenate(hashes)).argsort(kind="stable")
        self._hashes, self._numbers = joined[order], np.concatenate(numbers)[order]


def id_hashes(ids: Iterable[str]) -> NDArray[np.int64]:
    """Python's hashes differ between processes, so these are never saved."""
    return np.fromiter(map(hash, ids), np.int64)
