"""A run's predictions as plain rows, with today's class names and each image's standing label."""

import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lookback.analysis.feed.table import TableFeed
from lookback.analysis.runs.renames import Rename, followed, renames_in
from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.formats.parts import MergingError
from lookback.core.formats.run_file import read_run_file
from lookback.core.times import format_time

logger = logging.getLogger(__name__)

Row = dict[str, Any]

_STORED = ("id", "time", "source", "predicted", "confidence", "novelty", "unknown", "model_version")
COLUMNS = (*_STORED, "label", "position")

_SHORTEST_REST_S, _LONGEST_REST_S = 0.25, 5
_REST_PER_LOOK = 20
"""Looking for new parts takes a small share of the time, however many there are."""
_COMPACTION_WAIT_S = 30


class Selection(NamedTuple):
    """Which predictions are wanted. An empty or null field leaves out none."""

    sources: Collection[str] = ()
    classes: Collection[str] = ()
    since: int | None = None
    until: int | None = None
    novelty_above: float | None = None

    def fits(self, row: Row) -> bool:
        return (
            (not self.sources or (row["source"] or "") in self.sources)
            and (not self.classes or row["predicted"] in self.classes)
            and (self.since is None or row["time"] >= self.since)
            and (self.until is None or row["time"] < self.until)
            and (self.novelty_above is None or (row["novelty"] or 0) > self.novelty_above)
        )


def read_predictions(
    folder: Path, selection: Selection, start: int = 0, follow_until: threading.Event | None = None
) -> Generator[list[Row], None, None]:
    """Batches of the rows from position `start` on. With an event, go on until it is set or the replay is over."""
    started, stop = read_run_file(folder).get("started"), follow_until or threading.Event()
    with contextlib.closing(_Reader(folder, start)) as reader:
        compacting_since = None
        while not stop.is_set():
            run, began = read_run_file(folder), time.monotonic()  # Read first, so that a finished run is read whole.
            if run.get("started") != started:
                raise LookbackError(f"{folder} now holds another run. Start the command again to read that one.")
            try:
                for rows in reader.new_rows(selection):
                    yield rows
                    if stop.is_set():
                        return
                    began = time.monotonic()
            except MergingError as error:
                if compacting_since is None:
                    compacting_since = time.monotonic()
                elif time.monotonic() - compacting_since > _COMPACTION_WAIT_S:
                    if not follow_until:
                        raise
                    logger.info("%s", error)
                    compacting_since = time.monotonic()
            else:
                compacting_since = None
                if run.get("finished"):
                    reader.require_all(run.get("rows") or {})
                if run.get("finished") or not follow_until:
                    return
            stop.wait(min(max(_SHORTEST_REST_S, _REST_PER_LOOK * (time.monotonic() - began)), _LONGEST_REST_S))


class _Reader:
    """The standing labels are kept in a temporary file, so that memory does not grow with the run."""

    def __init__(self, folder: Path, start: int) -> None:
        self._folder = folder
        self._feeds = {table: TableFeed(folder, table) for table in ("actions", "labels")}
        self._feeds["predictions"] = TableFeed(folder, "predictions", start)
        self._renames: list[Rename] = []
        self._labels = sqlite3.connect("")
        self._labels.execute("PRAGMA journal_mode = OFF")
        self._labels.execute("CREATE TABLE labels (id TEXT PRIMARY KEY, label, tick, revision) WITHOUT ROWID")

    def close(self) -> None:
        self._labels.close()

    def new_rows(self, selection: Selection) -> Iterator[list[Row]]:
        for _, actions in self._feeds["actions"].new_rows():
            self._renames += renames_in(actions.drop_columns("time").to_pylist())
        for _, labels in self._feeds["labels"].new_rows():
            self._keep_standing(labels)
        renames = followed(self._renames)
        for first, batch in self._feeds["predictions"].new_rows():
            stored = batch.select([*_STORED, "tick"])
            stored = stored.set_column(_STORED.index("time"), "time", stored["time"].cast(pa.int64()))
            rows = []
            for position, row in enumerate(stored.to_pylist(), first):
                row["predicted"] = _name_today(row["predicted"], row.pop("tick"), renames)
                if selection.fits(row):
                    standing = self._labels.execute("SELECT label, tick FROM labels WHERE id = ?", [row["id"]])
                    label, tick = standing.fetchone() or (None, 0)
                    row["time"], row["unknown"] = format_time(row["time"]), bool(row["unknown"])
                    rows.append(row | {"label": _name_today(label, tick, renames), "position": position})
            yield rows

    def require_all(self, written: dict[str, int]) -> None:
        for table in ("predictions", "labels"):
            if (found := self._feeds[table].rows_passed) < written.get(table, 0):
                raise DamagedRunError(
                    f"{self._folder / table} has {found:,} rows, and the run wrote {written[table]:,}, so a part is "
                    "missing. Restore it from a copy."
                )

    def _keep_standing(self, labels: pa.Table) -> None:
        columns = [labels[name].to_pylist() for name in ("id", "label", "tick", "revision")]
        try:
            with self._labels:
                self._labels.executemany(
                    "INSERT INTO labels VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET label = excluded.label, "
                    "tick = excluded.tick, revision = excluded.revision WHERE excluded.revision >= revision",
                    zip(*columns, strict=True),
                )
        except sqlite3.OperationalError as error:
            raise LookbackError(
                f"Cannot keep the run's labels in a temporary file: {error}. Set TMPDIR to a folder with free space."
            ) from None


def _name_today(name: str | None, tick: int, renames: list[Rename]) -> str | None:
    """`renames` are as `followed` gives them."""
    for rename in renames:
        if rename.old == name and tick < rename.tick:
            return rename.new
    return name
