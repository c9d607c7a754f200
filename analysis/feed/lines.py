"""Predictions as CSV or JSON Lines. A row is exactly one line, which starts with its id and ends with its position."""

import codecs
from collections.abc import Callable
from typing import NamedTuple

from lookback.analysis.feed.cells import csv_line, json_line
from lookback.analysis.feed.predictions import COLUMNS, Row


class LineFormat(NamedTuple):
    line: Callable[[Row], bytes]
    header: bytes = b""
    file_mark: bytes = b""
    """What a file starts with, ahead of the header."""


FORMATS = {
    "csv": LineFormat(csv_line, f"{','.join(COLUMNS)}\n".encode(), codecs.BOM_UTF8),  # Excel needs it to see UTF-8.
    "jsonl": LineFormat(json_line),
}
