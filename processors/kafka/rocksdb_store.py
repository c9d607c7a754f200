"""A join worker's local copy of the changelog, in RocksDB. Losing it costs only the time to rebuild it."""

import itertools
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgpack
from rocksdict import BlockBasedOptions, Cache, DBCompressionType, Options, Rdict, ReadOptions, WriteBatch, WriteOptions

from lookback.core.errors import LookbackError
from lookback.core.times import FOREVER
from lookback.processors.join import Horizon
from lookback.processors.state_entries import IMAGE, REFERENCE, SENT, TOMBSTONE, WAITING, Entries

# Keys: "c" + id holds an id's entries. "o" + partition holds the next changelog offset to read.
# "x" + partition + field of `Horizon` + since + id is the expiry index. An index key may outlive its entry.
_OFFSET = struct.Struct(">cH")
_INDEX = struct.Struct(">cHBQ")
_HORIZON_FIELD = {IMAGE: 0, REFERENCE: 0, SENT: 0, WAITING: 1, TOMBSTONE: 2}
"""For each kind of entry, the field of `Horizon` by which it expires."""
_READERS, _KEYS_A_READER = 8, 128


class RocksDbStore:
    def __init__(self, folder: Path) -> None:
        blocks = BlockBasedOptions()
        blocks.set_block_cache(Cache(48 << 20))
        blocks.set_bloom_filter(10, False)
        options = Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_block_based_table_factory(blocks)
        options.set_write_buffer_size(32 << 20)
        options.set_memtable_prefix_bloom_ratio(0.02)  # Each new id is looked up, and never found.
        options.set_memtable_whole_key_filtering(True)
        options.set_compression_type(DBCompressionType.none())
        options.set_keep_log_file_num(2)
        options.set_enable_blob_files(True)  # Compaction then moves keys, not images.
        options.set_min_blob_size(512)
        options.set_enable_blob_gc(True)
        self._folder = folder
        try:
            self._db = Rdict(str(folder), options)
        except Exception as error:  # rocksdict raises no narrower kind.
            raise self._explain(error) from None
        # The changelog serves as the write-ahead log.
        # A crash loses the newest writes with their offsets, and they are read again.
        self._unlogged = WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign, assignment]  # Its stub says a method.
        self._batch = WriteBatch(raw_mode=True)
        self._readers = ThreadPoolExecutor(_READERS)
        self._pack = msgpack.Packer().pack
        self._expired_up_to: dict[tuple[int, int], bytes] = {}

    def close(self) -> None:
        self._readers.shutdown()
        self._db.close()

    def get(self, ids: list[str]) -> list[Entries]:
        """With millions waiting, most lookups wait for the disk. So many of them are made side by side."""
        keys = [b"c" + id_.encode() for id_ in ids]
        shares = [keys[at : at + _KEYS_A_READER] for at in range(0, len(keys), _KEYS_A_READER)]
        map_: Any = self._readers.map if len(shares) > 1 else map
        values = itertools.chain.from_iterable(map_(self._db.get, shares))
        return [dict(msgpack.unpackb(value, use_list=False)) if value else {} for value in values]

    def next_offset(self, partition: int) -> int:
        return int(self._db.get(_OFFSET.pack(b"o", partition)) or 0)

    def put(self, partition: int, id_: str, before: Entries, after: Entries) -> None:
        """Queue an id's entries for `write`. Those in `before` are in the expiry index already."""
        name = id_.encode()
        if after:
            self._batch.put(b"c" + name, self._pack(list(after.items())))
        else:
            self._batch.delete(b"c" + name)
        indexed = {(_HORIZON_FIELD[key[0]], value[0]) for key, value in before.items()} if before else ()
        for key, value in after.items():
            if (field := _HORIZON_FIELD[key[0]], value[0]) not in indexed:
                self._batch.put(_INDEX.pack(b"x", partition, field, value[0] + FOREVER) + name, b"")

    def take_due(self, partition: int, horizon: Horizon, most: int) -> list[str]:
        """Up to `most` ids that may have something to expire. They leave the index at the next `write`."""
        ids: list[str] = []
        for field, before in enumerate(horizon):
            slot = partition, field
            start = self._expired_up_to.get(slot, _INDEX.pack(b"x", *slot, 0))  # Skips keys deleted before.
            options = ReadOptions()
            options.set_iterate_upper_bound(end := _INDEX.pack(b"x", *slot, before + FOREVER))
            for key in self._db.keys(from_key=start, read_opt=options) if start < end else ():
                if len(ids) == most:
                    break
                assert isinstance(key, bytes)
                ids.append(key[_INDEX.size :].decode())
                self._batch.delete(key)
                self._expired_up_to[slot] = key[: _INDEX.size]
        return ids

    def newest_since(self, partition: int) -> int | None:
        """When the last of the partition's waiting images came."""
        end = _INDEX.pack(b"x", partition, _HORIZON_FIELD[WAITING], 0)
        key = next(iter(self._db.keys(backwards=True, from_key=end)), None)
        if not isinstance(key, bytes) or key < _INDEX.pack(b"x", partition, _HORIZON_FIELD[IMAGE], 0):
            return None
        return int(_INDEX.unpack_from(key)[-1]) - FOREVER

    def rewind_expiry(self) -> None:
        """Make `take_due` read the index from its start again. Restored entries may lie before where it got to."""
        self._expired_up_to.clear()

    def write(self, next_offsets: dict[int, int]) -> None:
        """Apply all that is queued, with these changelog offsets, in one atomic step."""
        for partition, offset in next_offsets.items():
            self._batch.put(_OFFSET.pack(b"o", partition), b"%d" % offset)
        batch, self._batch = self._batch, WriteBatch(raw_mode=True)
        try:
            if not batch.is_empty():
                self._db.write(batch, self._unlogged)
        except Exception as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> LookbackError:
        return LookbackError(
            f"The join cannot use its local state in {self._folder}: {error}. If the disk is full, free some space "
            "or move kafka.state. Deleting that folder is safe: it is rebuilt from Kafka."
        )
