"""Where `lookback predictions` writes. A file itself says how far an earlier command got."""

import contextlib
import fcntl
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from lookback.analysis.feed.lines import LineFormat
from lookback.analysis.feed.predictions import Selection, read_predictions
from lookback.core.errors import LookbackError

_TAIL_BYTES = 1 << 16
"""More than two of the longest lines."""
_POSITION = re.compile(rb"[,:]([0-9]{1,18})\}?\Z")


@contextlib.contextmanager
def standard_output(form: LineFormat) -> Iterator[tuple[BinaryIO, int]]:
    """As `open_output`."""
    try:
        sys.stdout.buffer.write(form.header)
        sys.stdout.buffer.flush()
        yield sys.stdout.buffer, 0
    except BrokenPipeError:  # The reader has seen enough, as `head` does. Typer then ends the command quietly.
        raise
    except OSError as error:
        raise LookbackError(f"Cannot write the predictions: {error.strerror}. Check where the output goes.") from None


@contextlib.contextmanager
def open_output(path: Path, run: Path, form: LineFormat, append: bool) -> Iterator[tuple[BinaryIO, int]]:
    """Yields the file, ready for rows, and the position of the first prediction that it lacks."""
    try:
        with path.open("a+b" if append else "x+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            length, start = _written_so_far(file, path, run, form)
            file.truncate(length)
            file.seek(length)
            file.write(b"" if length else form.file_mark + form.header)
            file.flush()
            yield file, start
    except FileExistsError:
        raise LookbackError(
            f"{path} exists, and is never overwritten. Add --append to continue it, or give another --out."
        ) from None
    except BlockingIOError:
        raise LookbackError(f"Another command is writing {path}. Stop it, or give another --out.") from None
    except OSError as error:
        raise LookbackError(f"Cannot write {path}: {error.strerror}. Check the path and the disk.") from None


def _written_so_far(file: BinaryIO, path: Path, run: Path, form: LineFormat) -> tuple[int, int]:
    """The length of the file's whole lines, and the position after the last one's. A kill may have cut a line off."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _TAIL_BYTES, 0))
    whole, _, cut_off = (tail := file.read()).rpartition(b"\n")
    opening = form.file_mark + form.header
    if len(tail) == size:
        if opening.startswith(tail):
            return 0, 0
        if whole + b"\n" in (opening, form.header):
            return size - len(cut_off), 0
    last = whole.rpartition(b"\n")[2]
    if (found := _POSITION.search(last)) and _is_line_of(run, int(found[1]), last, form):
        return size - len(cut_off), int(found[1]) + 1
    raise LookbackError(
        f"{path} does not end with a prediction of {run} in this format, so nothing was added to it. "
        "Give a file that this command wrote and nothing has saved since, or a new one."
    )


def _is_line_of(run: Path, position: int, line: bytes, form: LineFormat) -> bool:
    """Only the id and the time are compared, since labels and class names may have changed."""
    with contextlib.closing(read_predictions(run, Selection(), position)) as batches:
        rows = next(batches, None)
    return bool(rows and line.startswith(form.line({name: rows[0][name] for name in ("id", "time")}).rstrip(b"}\n")))
