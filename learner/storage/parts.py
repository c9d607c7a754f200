"""The Parquet parts of a run folder. A part is written aside, and appears whole or not at all."""

import contextlib
import io
import os
import shutil
import time
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.exchange import exchange
from lookback.core.formats.parts import CHECKSUM, DROPPED_ROWS, is_stub, part_name, part_paths, table_of
from lookback.core.formats.run_file import STAGING
from lookback.core.formats.tables import SCHEMAS

MERGING = ".merging"
"""Holds merged parts until they are published, and then for a moment the folders that they replaced."""
_ROW_GROUP = 122_880
_LISTING_S = 0.5
"""How long a replaced folder stays whole, for a reader who was listing it."""


def stage(folder: Path, name: str, table: pa.Table) -> None:
    """Write a part where no reader looks."""
    write(staged_path(folder, name), table)


def write(path: Path, table: pa.Table, dropped: int = 0) -> None:
    """Write a part all the way to the disk. `dropped` is the number of rows that a stub stands for."""
    data = io.BytesIO()
    with pq.ParquetWriter(data, table.schema, compression="zstd", write_page_checksum=True) as writer:
        writer.write_table(table, _ROW_GROUP)
        writer.add_key_value_metadata({CHECKSUM: str(zlib.crc32(data.getvalue())), DROPPED_ROWS: str(dropped)})
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(data.getbuffer())
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def publish(folder: Path, names: Iterable[str]) -> None:
    """Move staged parts into their tables. Safe to repeat after a crash."""
    for name in names:
        if (staged := staged_path(folder, name)).exists():
            (folder / name).parent.mkdir(exist_ok=True)
            staged.replace(folder / name)
            sync_folder((folder / name).parent)


def replace(folder: Path, old: Collection[str], new: Collection[str]) -> None:
    """Put drafted parts in the place of those that they were merged from. Safe to repeat after a crash."""
    for table in SCHEMAS:
        coming = [name for name in new if table_of(name) == table]
        going = {name for name in old if table_of(name) == table}
        if any(map(is_stub, coming)):
            going.add(part_name(table, 0))
        if coming:
            try:
                _swap_folder(folder, table, going, coming)
            except OSError:
                _replace_one_by_one(folder, going, coming)
            sync_folder(folder)


def _swap_folder(folder: Path, table: str, old: Collection[str], new: Collection[str]) -> None:
    """Build the table anew from hard links. A reader then lists either all the old parts or all the new."""
    shutil.rmtree(other := folder / MERGING / table, ignore_errors=True)
    other.mkdir()
    shutil.copystat(present := (folder / table).resolve(), other)
    for path in present.iterdir():
        if f"{table}/{path.name}" not in old:
            os.link(path, other / path.name, follow_symlinks=False)
    for name in new:
        os.link(draft_path(folder, name), folder / MERGING / name)
    sync_folder(other)
    exchange(other, present)


def _replace_one_by_one(folder: Path, old: Collection[str], new: Collection[str]) -> None:
    """A plain reader may miss rows meanwhile, but never sees one twice. Our own wait while a merged part is staged."""
    (folder / STAGING).mkdir(exist_ok=True)
    for name in new:
        with contextlib.suppress(FileNotFoundError):  # It was moved before a crash.
            draft_path(folder, name).replace(staged_path(folder, name))
    for name in old:
        (folder / name).unlink(missing_ok=True)
    publish(folder, new)


def discard_replaced(folder: Path) -> None:
    """Delete the folders that `replace` has left, and drafts that are not committed."""
    if any(path.is_dir() for path in (folder / MERGING).glob("*")):
        time.sleep(_LISTING_S)
    shutil.rmtree(folder / MERGING, ignore_errors=True)


def discard_staged(folder: Path) -> None:
    if (folder / STAGING).exists():
        shutil.rmtree(folder / STAGING)


def create_tables(folder: Path) -> None:
    """Give each table an empty part, so that it opens with its columns before it has rows."""
    for table, schema in SCHEMAS.items():
        if not part_paths(folder, table):
            stage(folder, name := part_name(table, 0), schema.empty_table())
            publish(folder, [name])


def staged_path(folder: Path, name: str) -> Path:
    # Without the usual ending, so that even a search of the whole folder for Parquet files misses it.
    return folder / STAGING / name.replace("/", "-").removesuffix(".parquet")


def draft_path(folder: Path, name: str) -> Path:
    return folder / MERGING / staged_path(folder, name).name


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
