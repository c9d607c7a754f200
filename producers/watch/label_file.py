"""Reads a watched label file whenever it has changed and is safe to read."""

import logging
import os
import tempfile
from pathlib import Path

from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.rows import LabelRows
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.tables.table import UnreadableError
from lookback.producers.watch.scan import Stamp

logger = logging.getLogger(__name__)

_DELIMITED = (".csv", ".tsv", ".txt")
_IN_LINES = (*_DELIMITED, ".jsonl", ".ndjson")


class LabelFile:
    def __init__(self, path: Path, settings: Settings, clock: Clock) -> None:
        self._path, self._settings, self._clock = path, settings, clock
        self._quiet_span, self._patience = map(settings.duration, (settings.files.settle, settings.files.patience))
        self._seen: tuple[str, int] | None = None
        """The file's stamp, and since when it has had it."""
        self._read_stamp = self._last_warning = self._summary = ""
        self._unread_since: int | None = None
        self.data_warnings = DataWarnings()
        """Warnings about the rows that were read last."""
        self.is_expected = False
        """Whether the file has been there before. Until then, its absence only means that nobody has labeled yet."""
        self.problem: str | None = None
        """Why the file's present labels are not being taken, with the remedy."""
        self._failing_since: int | None = None

    def new_rows(self, now: int) -> LabelRows | None:
        """All of the file's rows. Returns None if the file is unchanged, or cannot be read yet."""
        try:
            rows = self._reread(now, data_warnings := DataWarnings())
        except (OSError, UnreadableError) as error:
            self._read_stamp, self._seen, self._unread_since = "", ("", now), None
            cause = f"Cannot read {self._path}: {error.strerror}." if isinstance(error, OSError) else error
            self._warn_once(f"{cause} Waiting for it.")
            self._note_failure(str(cause), isinstance(error, FileNotFoundError), now)
            return None
        except LookbackError as error:
            self._warn_once(f"{error} Waiting for {self._path.name} to be saved again; the labels read so far stand.")
            self._failing_since = None
            self.problem = f"The label file is refused. {error} No new label is taken until it is mended and saved."
            return None
        if rows is not None:
            self.problem = self._failing_since = None
            logger.info("Read %s: %s rows", self._path, f"{len(rows):,}")
            if rows.reading.summary != self._summary:
                self._summary = rows.reading.summary
                logger.info("%s", self._summary)
            self._last_warning, self.data_warnings = "", data_warnings
        return rows

    def _note_failure(self, cause: str, is_missing: bool, now: int) -> None:
        """Many programs save by replacing the file, so a failure counts only once it has lasted."""
        if self._failing_since is None:
            self._failing_since = now
        if is_missing and not self.is_expected and os.path.isdir(self._path.parent):  # noqa: PTH112 - Path.is_dir can raise.
            self.problem = self._failing_since = None
        elif now - self._failing_since >= self._quiet_span:
            remedy = "Put it back or mount its drive, or correct --labels" if is_missing else "Make it readable"
            self.problem = f"{cause} No new label is taken meanwhile. {remedy}."

    def _reread(self, now: int, data_warnings: DataWarnings) -> LabelRows | None:
        stamp = Stamp.of(self._path)
        self.is_expected = True
        if self._seen is None or self._seen[0] != stamp.text:
            self._seen = stamp.text, now if self._seen else now - stamp.age(self._clock.wall())
        still, suffix = now - self._seen[1], self._path.suffix.lower()
        if stamp.text == self._read_stamp:
            return None
        self._unread_since = self._unread_since or now
        if still < self._quiet_span:
            if suffix not in _IN_LINES or now - self._unread_since < self._quiet_span + self._patience:
                return None
            self._unread_since = None
            return self._whole_lines(data_warnings)
        # A last line with no end may be half a label, and `ca` would become a class for good.
        if suffix in _DELIMITED and still < self._patience and not self._ends_a_line():
            wait = self._settings.files.patience
            self._warn_once(f"The last line of {self._path} has no end. Waiting {wait} in case more follows.")
            return None
        self._read_stamp, self._unread_since = stamp.text, None
        rows = read_labels(self._path, self._settings, data_warnings)
        return rows if Stamp.of(self._path) == stamp else None

    def _whole_lines(self, data_warnings: DataWarnings) -> LabelRows:
        """Read a copy that ends at the last whole line. A file that a program keeps adding to is never still."""
        data = self._path.read_bytes()
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, self._path.name)).write_bytes(data[: data.rfind(b"\n") + 1])
            try:
                return read_labels(copy, self._settings, data_warnings)
            except LookbackError as error:
                raise LookbackError(str(error).replace(str(copy), str(self._path))) from None

    def _ends_a_line(self) -> bool:
        with self._path.open("rb") as file:
            file.seek(max(file.seek(0, 2) - 1, 0))
            return file.read(1) in b"\r\n"

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            self._last_warning = message
            logger.warning("%s", message)
