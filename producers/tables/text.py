"""Opens a user's text file."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from lookback.core.errors import LookbackError
from lookback.producers.tables.table import MOST_ROWS, UnreadableError, require_few_rows

_CHUNK = 1 << 20


@contextlib.contextmanager
def explained(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise LookbackError(
            f'{path} is not {encoding.upper()} text. Save it as UTF-8, which Excel calls "CSV UTF-8", or name its '
            'encoding: --set files.encoding=cp1252 for Excel\'s plain "CSV" in Western Europe and the Americas, '
            'or --set files.encoding=utf-16 for its "Unicode Text" (utf-16-le with no byte order mark). Other regions '
            "have their own, such as cp1250, cp1251, gbk or shift_jis, so look at the classes in `lookback check`."
        ) from None


@contextlib.contextmanager
def opened(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    with explained(path, encoding), _open(path, encoding) as file:
        yield file


def _open(path: Path, encoding: str) -> io.TextIOWrapper:
    return path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def require_few_lines(path: Path, encoding: str) -> None:
    """Refuse a file of too many rows by counting its lines, less a header. That is far quicker than parsing."""
    require_few_rows(path, max(count_marks(path, encoding, "\n\r")) - 1)


def count_marks(path: Path, encoding: str, marks: Sequence[str]) -> list[int]:
    """How often each mark comes. It stops once one is past the limit on rows."""
    counts = [0] * len(marks)
    with opened(path, encoding) as file:
        while max(counts) <= MOST_ROWS + 1 and (chunk := file.read(_CHUNK)):
            if "\0\0" not in chunk and chunk.count("\0") > len(chunk) // 3:
                raise UnicodeError  # UTF-16 that has only Latin letters is valid in most other encodings.
            counts = [count + chunk.count(mark) for count, mark in zip(counts, marks, strict=True)]
    return counts
