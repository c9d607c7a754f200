"""The Parquet parts of a run folder. A part is written aside, and appears whole or not at all."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.formats.parts import part_name, part_paths
from lookback.core.formats.run_file import STAGING
from lookback.core.formats.tables import SCHEMAS


def stage(folder: Path, name: str, table: pa.Table) -> None:
    """Write a part where no reader looks, all the way to the disk."""
    path = staged_path(folder, name)
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)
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


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
