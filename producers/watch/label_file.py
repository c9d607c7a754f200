"""Reads a watched label file whenever it has changed and is safe to read."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.rows import LabelRows
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.tables.reader import DELIMITED, JSON_LINES
from lookback.producers.tables.table import MOST_BYTES, UnreadableError, require_small
from lookback.producers.watch.scan import Stamp

logger = logging.getLogger(__name__)

_IN_LINES = (*DELIMITED, *JSON_LINES)
_LONGEST_WAIT_S = 1
"""A file that is read within this time gives its labels in the same tick."""


class LabelFile:
    def __init__(self, path: Path, settings: Settings, clock: Clock) -> None:
        self._path, self._settings, self._clock = path, settings, clock
        self._name = settings.labels_uri or str(path)
        """The file as the user gave it. For one in object storage, `path` is a local copy."""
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
        self._reading: Future[LabelRows | None] | None = None

    def new_rows(self, now: int) -> LabelRows | None:
        """All of the file's rows. Returns None if the file is unchanged, cannot be read yet, or is being read."""
        try:
            rows = self._collect() if self._reading else self._reread(now)
        except (OSError, UnreadableError) as error:
            self._read_stamp, self._seen, self._unread_since = "", ("", now), None
            cause = f"Cannot read {self._name}: {error.strerror}." if isinstance(error, OSError) else self._named(error)
            self._warn_once(f"{cause} Waiting for it.")
            self._note_failure(cause, isinstance(error, FileNotFoundError), now)
            return None
        except LookbackError as error:
            cause = self._named(error)
            self._warn_once(f"{cause} Waiting for {self._path.name} to be saved again; the labels read so far stand.")
            self._failing_since = None
            self.problem = f"The label file is refused. {cause} No new label is taken until it is mended and saved."
            return None
        if rows is not None:
            self.problem = self._failing_since = None
            logger.info("Read %s: %s rows", self._name, f"{len(rows):,}")
            if rows.reading.summary != self._summary:
                self._summary = rows.reading.summary
                logger.info("%s", self._summary)
            self._last_warning, self.data_warnings = "", rows.reading.data_warnings
        return rows

    def _named(self, error: LookbackError) -> str:
        return str(error).replace(str(self._path), self._name)

    def _note_failure(self, cause: str, is_missing: bool, now: int) -> None:
        """Many programs save by replacing the file, so a failure counts only once it has lasted."""
        if self._failing_since is None:
            self._failing_since = now
        if is_missing and not self.is_expected and os.path.isdir(self._path.parent):  # noqa: PTH112 - Path.is_dir can raise.
            self.problem = self._failing_since = None
        elif now - self._failing_since >= self._quiet_span:
            remedy = "Put it back or mount its drive, or correct --labels" if is_missing else "Make it readable"
            self.problem = f"{cause} No new label is taken meanwhile. {remedy}."

    def _reread(self, now: int) -> LabelRows | None:
        stamp = Stamp.of(self._path)
        self.is_expected = True
        if self._seen is None or self._seen[0] != stamp.text:
            self._seen = stamp.text, now if self._seen else now - stamp.age(self._clock.wall())
        still, suffix = now - self._seen[1], self._path.suffix.lower()
        if stamp.text == self._read_stamp:
            return None
        if not (self._path.is_file() or self._path.is_dir()):
            raise LookbackError(f"{self._path} is a pipe or a device, which may never end. Give an ordinary file.")
        self._unread_since = self._unread_since or now
        if still < self._quiet_span:
            if suffix not in _IN_LINES or now - self._unread_since < self._quiet_span + self._patience:
                return None
            self._unread_since = None
            return self._begin(self._whole_lines)
        # A last line with no end may be half a label, and `ca` would become a class for good.
        if suffix in DELIMITED and still < self._patience and not self._ends_a_line():
            wait = self._settings.files.patience
            self._warn_once(f"The last line of {self._name} has no end. Waiting {wait} in case more follows.")
            return None
        self._read_stamp, self._unread_since = stamp.text, None
        return self._begin(lambda: self._if_unchanged(stamp))

    def _begin(self, read: Callable[[], LabelRows | None]) -> LabelRows | None:
        """Read in a thread, so that photos go on beside a long file. An executor's thread would hold up the exit."""
        self._reading = reading = Future[LabelRows | None]()

        def work() -> None:
            try:
                reading.set_result(read())
            except (OSError, LookbackError) as error:
                reading.set_exception(error)
            except Exception as error:  # Whatever a file makes a parser raise, the run goes on.
                logger.debug("Reading %s failed", self._path, exc_info=True)
                reading.set_exception(LookbackError(f"Cannot read {self._path}: {error!r:.200}. Save it as CSV."))

        thread = threading.Thread(target=work, name="label file", daemon=True)
        thread.start()
        thread.join(_LONGEST_WAIT_S)
        return self._collect()

    def _collect(self) -> LabelRows | None:
        if self._reading is None or not self._reading.done():
            return None
        done, self._reading = self._reading, None
        return done.result()

    def _if_unchanged(self, stamp: Stamp) -> LabelRows | None:
        rows = read_labels(self._path, self._settings, DataWarnings())
        return rows if Stamp.of(self._path) == stamp else None

    def _whole_lines(self) -> LabelRows:
        """Read a copy that ends at the last whole line. A file that a program keeps adding to is never still."""
        require_small(self._path, self._path.stat().st_size, MOST_BYTES)
        data, (end, _) = self._path.read_bytes(), self._line_ends()
        whole = memoryview(data)[: data.rfind(end) + len(end) if end in data else 0]
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, self._path.name)).write_bytes(whole)
            del data, whole  # Free the bytes before the rows take their own memory.
            try:
                return read_labels(copy, self._settings, DataWarnings())
            except LookbackError as error:
                raise LookbackError(str(error).replace(str(copy), str(self._path))) from None

    def _ends_a_line(self) -> bool:
        ends = self._line_ends()
        with self._path.open("rb") as file:
            file.seek(max(file.seek(0, 2) - len(ends[0]), 0))
            return file.read() in (b"", *ends)

    def _line_ends(self) -> list[bytes]:
        """A line feed and a carriage return in the file's encoding, less any byte-order mark."""
        encoding = self._settings.files.encoding
        return [end.encode(encoding).removeprefix("".encode(encoding)) for end in "\n\r"]

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            self._last_warning = message
            logger.warning("%s", message)
