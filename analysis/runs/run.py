"""The reader of a run folder."""

from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from lookback.analysis.runs import measures
from lookback.analysis.runs.database import Database, open_database
from lookback.analysis.runs.parts import find_parts, read_parts
from lookback.analysis.runs.summary import summarize
from lookback.core.errors import LookbackError
from lookback.core.formats.parts import rereading
from lookback.core.formats.run_file import read_run_file
from lookback.core.formats.tables import SCHEMAS


class Run:
    """A run folder, finished or still being written. Each call reads it afresh, and none writes to it.

    Raises `LookbackError` if the folder is not a run's, or a file in it is damaged.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.path = Path(folder)
        read_run_file(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def settings(self) -> dict[str, Any]:
        """The run's settings, nested by section."""
        return dict(read_run_file(self.path).get("settings", {}))

    @property
    def finished(self) -> bool:
        """Whether the replay reached the end. A live run never does."""
        return bool(read_run_file(self.path).get("finished"))

    @rereading
    def table(self, name: str) -> pa.Table:
        """One of the run folder's tables, whole, as it was written. A class that was renamed since has its old name."""
        if name not in SCHEMAS:
            raise LookbackError(f"A run has no table {name!r}. Choose from: {', '.join(SCHEMAS)}.")
        return read_parts(find_parts(self.path, name, self.finished), name)

    @rereading
    def summary(self) -> dict[str, Any]:
        """The counts and measures that `lookback summary --json` prints."""
        finished = self.finished  # Read this first, so that a finished run is never listed with parts missing.
        with open_database(self.path, finished, for_summary=True) as database:
            return summarize(database, finished)

    @rereading
    def windows(self, size: int | None = None, *, by_source: bool = False) -> pa.Table:
        """Accuracy in consecutive windows of `size` images: by default 128, or more if that gives over 1,000."""
        if size is not None and size < 1:
            raise LookbackError(f"A window holds at least one image, not {size}.")
        with self._open() as database:
            size = size or measures.window_size(database.counts["predictions"])
            return database.arrow(measures.windows(int(size), by_source))

    @rereading
    def per_class(self, *, by_source: bool = False) -> pa.Table:
        """Each class's precision and recall."""
        with self._open() as database:
            return database.arrow(measures.per_class(by_source))

    def _open(self) -> AbstractContextManager[Database]:
        return open_database(self.path, self.finished)
