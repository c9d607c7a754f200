"""Finds a part that an unfinished run has lost. It has no row counts yet, so its tables vouch for each other."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lookback.analysis.runs.parts import Part
from lookback.core.errors import DamagedRunError
from lookback.core.formats.parts import part_paths
from lookback.core.formats.run_file import STAGING

# `metrics` leaves out the open window, so each of its sums is a lower bound.
_AT_LEAST = """
SELECT coalesce(sum(images), 0) AS predictions, coalesce(sum(labels), 0) AS labels,
    coalesce(sum(updates), 0) AS updates
FROM metrics
"""
_WITHOUT_TRUTH = "SELECT count(*) - count(truth) AS images FROM scored"


def require_no_gap(folder: Path, parts: Mapping[str, list[Part]], row: Callable[[str], dict[str, Any]]) -> None:
    """`row` answers a query over `parts`."""
    if (gap := _find_gap(folder, parts, row)) and not _is_changing(folder, parts):
        raise DamagedRunError(f"{gap}. Restore it from a copy, or start a new run with another --out.")


def _find_gap(folder: Path, parts: Mapping[str, list[Part]], row: Callable[[str], dict[str, Any]]) -> str | None:
    rows = {table: sum(part.rows for part in found) for table, found in parts.items()}
    if rows["truth"] and (images := row(_WITHOUT_TRUTH)["images"]):
        name = _lacking(folder, parts, "truth", "predictions")
        return f"{name} is missing: {images:,} of {rows['predictions']:,} predictions have no truth"
    for table, least in row(_AT_LEAST).items():
        if rows[table] < least:
            name = _lacking(folder, parts, table, "metrics")
            return f"{name} is missing: {table} has {rows[table]:,} rows, and the run wrote at least {least:,}"
    return None


def _lacking(folder: Path, parts: Mapping[str, list[Part]], table: str, witness: str) -> str:
    """One checkpoint gives its parts one name, so a single name that only `witness` has is the lost one."""
    names = {part.path.name for part in parts[witness] if part.rows} - {part.path.name for part in parts[table]}
    return str(folder / table / names.pop()) if len(names) == 1 else f"A part of {folder / table}"


def _is_changing(folder: Path, parts: Mapping[str, list[Part]]) -> bool:
    """A checkpoint's parts appear one by one. One that is still staged at the first look is found by that look."""
    return any(folder.glob(f"{STAGING}/*")) or any(
        [path.name for path in part_paths(folder, table)] != [part.path.name for part in found]
        for table, found in parts.items()
    )
