"""Merges the small Parquet parts of a stopped run."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import LookbackError
from lookback.core.run_file import read_run_file
from lookback.core.tables import SCHEMAS
from lookback.learner import parts
from lookback.learner.folder import open_store
from lookback.learner.store import Store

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
    listed = {name: rows for name, rows in store.listed_parts().items() if name.startswith(f"{table}/")}
    groups = [group for group in _groups(listed) if len(group) > 1]
    if not groups:
        return
    merged = {}
    for group in groups:
        first, last = Path(group[0]).stem.split("-")[1], Path(group[-1]).stem.split("-")[-1]
        rows = pa.concat_tables(_read(store.folder / name, listed[name]) for name in group)
        parts.stage(store.folder, merged_name := f"{table}/part-{first}-{last}.parquet", rows)
        merged[merged_name] = len(rows)
    store.replace_parts([name for group in groups for name in group], merged)
    store.recover()


def _groups(listed: dict[str, int]) -> list[list[str]]:
    """Runs of neighbouring parts that together fill at most one."""
    groups: list[list[str]] = [[]]
    total = 0
    for name, rows in listed.items():
        if total + rows > _ROWS_PER_PART:
            groups.append([])
            total = 0
        groups[-1].append(name)
        total += rows
    return groups


def _read(path: Path, expected_rows: int) -> pa.Table:
    try:
        rows = pq.ParquetFile(path, page_checksum_verification=True).read()
    except (OSError, pa.ArrowException) as error:
        raise LookbackError(f"{path} is damaged: {error} Restore it from a copy, then compact again.") from None
    if len(rows) != expected_rows:
        raise LookbackError(f"{path} has {len(rows)} rows, not the {expected_rows} written. Restore it from a copy.")
    return rows
