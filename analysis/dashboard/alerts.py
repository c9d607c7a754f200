"""A run's alerts with their ends, from the tables."""

from pathlib import Path

import pyarrow as pa

from lookback.analysis.dashboard.paging import Row
from lookback.core.formats.parts import part_paths, read_part, rereading


class Alerts:
    """Each part is read once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts: dict[str, dict[Path, list[Row]]] = {"alerts": {}, "alert_ends": {}}

    @rereading
    def read(self) -> list[Row]:
        """The open ones first, and then the newest. `ended` and `why_ended` are None while an alert is open."""
        ends = {row["number"]: {"ended": row["time"], "why_ended": row["detail"]} for row in self._rows("alert_ends")}
        alerts = [row | ends.get(row["number"], {"ended": None, "why_ended": None}) for row in self._rows("alerts")]
        return sorted(alerts, key=lambda alert: (alert["ended"] is not None, -alert["number"]))

    def _rows(self, table: str) -> list[Row]:
        known = self._parts[table]
        self._parts[table] = {path: known.get(path) or _read(path, table) for path in part_paths(self._folder, table)}
        return [row for rows in self._parts[table].values() for row in rows]


def _read(path: Path, table: str) -> list[Row]:
    rows = read_part(path, table)
    return list(rows.drop_columns("time").append_column("time", rows["time"].cast(pa.int64())).to_pylist())
