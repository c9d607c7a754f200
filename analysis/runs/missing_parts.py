"""Detects a lost Parquet part in an unfinished run.

Only a finished run records its row counts. Until then, the tables are checked against each other.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lookback.analysis.runs.parts import Part
from lookback.analysis.runs.replays import replays_history
from lookback.analysis.text import counted
from lookback.core.errors import DamagedRunError
from lookback.core.formats.parts import is_stub, part_paths
from lookback.core.formats.run_file import STAGING

# `metrics` has no row yet for the current window, so each of its sums is a lower bound.
_LOWER_BOUNDS = """
SELECT coalesce(sum(images), 0) AS predictions, coalesce(sum(labels), 0) AS labels,
    coalesce(sum(updates), 0) AS updates
FROM metrics
"""
_WITHOUT_TRUTH = "SELECT count(*) AS images FROM scored WHERE truth IS NULL AND label IS NOT NULL"

_Query = Callable[[str], dict[str, Any]]


def require_no_gap(folder: Path, parts: Mapping[str, list[Part]], row: _Query, run_file: Mapping[str, Any]) -> None:
    """Raise `DamagedRunError` if a part is missing. `row` runs a query over `parts` and returns its one row."""
    if (gap := _find_gap(folder, parts, row, run_file)) and not _is_changing(folder, parts):
        raise DamagedRunError(f"{gap}. Restore it from a copy, or start a new run with another --out.")


def _find_gap(folder: Path, parts: Mapping[str, list[Part]], row: _Query, run_file: Mapping[str, Any]) -> str | None:
    rows = {table: sum(part.rows for part in found) for table, found in parts.items()}
    # Only an image with a class in the end has a truth. A recorded label proves nothing, as it may yet be withdrawn.
    if rows["truth"] and not replays_history(run_file) and (images := row(_WITHOUT_TRUTH)["images"]):
        name = _missing_part_name(folder, parts, "truth", "predictions")
        return f"{name} is missing: there is no truth for {counted(images, 'labeled image')}"
    if any(is_stub(part.path) for part in parts["predictions"][:1]):  # The first window may count dropped rows.
        bounds = row(f"{_LOWER_BOUNDS} WHERE tick > (SELECT min(tick) FROM metrics)")
    else:
        bounds = row(_LOWER_BOUNDS)
    for table, least in bounds.items():
        if rows[table] < least:
            name = _missing_part_name(folder, parts, table, "metrics")
            return f"{name} is missing: {table} has {rows[table]:,} rows, and the run wrote at least {least:,}"
    return None


def _missing_part_name(folder: Path, parts: Mapping[str, list[Part]], table: str, complete_table: str) -> str:
    """Name the part that `table` has lost, if that can be told.

    All parts of one checkpoint share a file name. So if only `complete_table` has some name, that part is the lost one.
    """
    names = {part.path.name for part in parts[complete_table] if part.rows} - {part.path.name for part in parts[table]}
    return str(folder / table / names.pop()) if len(names) == 1 else f"A part of {folder / table}"


def _is_changing(folder: Path, parts: Mapping[str, list[Part]]) -> bool:
    """Whether the learner has been publishing a checkpoint since `parts` were listed.

    Parts move out of the staging folder one by one. Looking there first ensures that a part on the move is noticed.
    """
    return any(folder.glob(f"{STAGING}/*")) or any(
        [path.name for path in part_paths(folder, table)] != [part.path.name for part in found]
        for table, found in parts.items()
    )
