"""Merges the small Parquet parts of a stopped run."""

from pathlib import Path

import pyarrow as pa

from lookback.core.errors import LookbackError
from lookback.core.formats.parts import part_name, part_numbers, read_part, table_of
from lookback.core.formats.run_file import read_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.learner.storage import parts
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.folder import open_store

_ROWS_PER_PART = 1_000_000


def compact(folder: Path) -> tuple[int, int]:
    """Returns the number of parts before and after. The rows and their order stay, and the run can go on."""
    read_run_file(folder)
    with open_store(folder) as store:
        before = len(store.listed_parts())
        for table in SCHEMAS:
            _compact_table(store, table)
        store.database.execute("VACUUM")  # Gives back the space of pruned ledger entries.
        return before, len(store.listed_parts())


def _compact_table(store: Store, table: str) -> None:
    """As at a checkpoint: stage the new parts, commit the list, and let recovery make the folder match it."""
    listed = {name: rows for name, rows in store.listed_parts().items() if table_of(name) == table}
    groups = [group for group in _groups(listed) if len(group) > 1]
    if not groups:
        return
    merged = {}
    for group in groups:
        merged_name = part_name(table, part_numbers(group[0])[0], part_numbers(group[-1])[1])
        rows = pa.concat_tables(_read(store.folder / name, table, listed[name]) for name in group)
        parts.stage(store.folder, merged_name, rows)
        merged[merged_name] = len(rows)
    store.replace_parts([name for group in groups for name in group], merged)
    store.recover()


def _groups(listed: dict[str, int]) -> list[list[str]]:
    """Groups of neighbouring parts whose rows fit into one merged part."""
    groups: list[list[str]] = [[]]
    total = 0
    for name, rows in listed.items():
        if total + rows > _ROWS_PER_PART:
            groups.append([])
            total = 0
        groups[-1].append(name)
        total += rows
    return groups


def _read(path: Path, table: str, expected_rows: int) -> pa.Table:
    rows = read_part(path, table)
    if len(rows) != expected_rows:
        raise LookbackError(f"{path} has {len(rows)} rows, not the {expected_rows} written. Restore it from a copy.")
    return rows
