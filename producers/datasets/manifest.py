"""Reads a manifest: a table with a row for each image, which gives its path or its bytes."""

import base64
import contextlib
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote, urlsplit

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector, Found
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.datasets.entries import Entry, collect
from lookback.producers.photos import photo_id
from lookback.producers.tables.cells import as_name, plain
from lookback.producers.tables.columns import (
    FILE_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    LABEL_TIME_NAMES,
    NO_COLUMN,
    TIME_NAMES,
    Column,
    choose,
    describe,
)
from lookback.producers.tables.reader import read_table

logger = logging.getLogger(__name__)

_BYTES_NAMES = "bytes imagebytes imagedata base64 imagebase64"
_IMAGE_TIME_NAMES = "imagetime imagetimestamp capturetime capturedat captured takenat taken datetaken"
_SOURCE_NAMES = ("source", "camera cameraid")
# How JPEG, PNG, WebP, TIFF, BMP and GIF files begin, once encoded.
_BASE64 = re.compile(r"(?:data:[\w/+.-]*;base64,|(?=/9j/|iVBORw0|UklGR|SUkqA|TU0AK|Qk|R0lGOD)(?=[^.]{60}))([^.]*)")
_ROWS_TO_LOOK_AT = 3
_LONGEST_HASH_BYTES = 64


def read_manifest(path: Path, settings: Settings, collector: Collector) -> Dataset:
    """With a label file, the manifest's own labels are not read, and `columns.id` is the label file's."""
    wanted = _wanted(settings)
    header, records = read_table(path, wanted, None if settings.labels else settings.files.sheet)
    records = iter(records)
    first = list(itertools.islice(records, _ROWS_TO_LOOK_AT))
    with_bytes = {name for _, cells in first for name, cell in cells.items() if _holds_bytes(cell)}
    if len(with_bytes) == 1 and not settings.columns.image:
        wanted["image"] = wanted["image"]._replace(named=with_bytes.pop())
    chosen = choose(path.name, header, wanted)
    if not settings.labels and "label" not in chosen:
        raise LookbackError(f"{path.name} has no column of labels. Name it with --label-column, or add --labels FILE.")
    logger.info("%s: taking %s", path.name, describe(chosen, wanted))

    def entries() -> Iterator[Entry]:
        for number, (place, cells) in enumerate(itertools.chain(first, records)):
            if "label" in chosen and chosen["label"] not in cells and cells.keys() - chosen.values():
                collector.data_warnings.add_missing_label(place, cells, chosen["label"])  # The key may be misspelled.
            yield _entry(number, place, {role: cells.get(name) for role, name in chosen.items()}, path.parent)

    return collect(entries(), settings, collector, has_columns=True)


def _entry(number: int, place: str, cells: dict[str, Any], folder: Path) -> Entry:
    content, file = _content(cells["image"], folder, place)
    file = file or as_name(cells.get("file"), place)
    id_ = as_name(cells.get("id"), place) or file or f"row-{number:06d}"
    found = Found(id_, place, as_name(cells.get("source"), place), file)
    return Entry(found, content, cells.get("label"), cells.get("time"), cells.get("label_time"))


def _wanted(settings: Settings) -> dict[str, Column]:
    columns, own = settings.columns, not settings.labels
    image_names, time_names = (*FILE_NAMES, _BYTES_NAMES), (_IMAGE_TIME_NAMES, *TIME_NAMES)
    return {
        "image": Column("the image", image_names, columns.image, "--set columns.image=NAME", required=True),
        "id": Column("the image's id", ID_NAMES, columns.id if own else None, "--id-column"),
        "file": Column("the image's file name", FILE_NAMES[:2], None, "--id-column"),
        "label": Column("the label", LABEL_NAMES, columns.label if own else NO_COLUMN, "--label-column"),
        "label_time": Column("the label's time", LABEL_TIME_NAMES, columns.time if own else NO_COLUMN, "--time-column"),
        "time": Column("the image's time", time_names, columns.image_time, "--set columns.image_time=NAME"),
        "source": Column("the camera", _SOURCE_NAMES, columns.source, "--set columns.source=NAME"),
    }


def _holds_bytes(cell: Any) -> bool:
    if isinstance(cell, dict):
        return _holds_bytes(cell.get("bytes"))
    if isinstance(cell, bytes):
        return len(cell) > _LONGEST_HASH_BYTES
    return isinstance(cell, str) and bool(_BASE64.fullmatch(cell.strip()))


def _content(cell: Any, folder: Path, place: str) -> tuple[Path | bytes | BadRecordError, str | None]:
    """The image, and its path as the manifest gives it. Hugging Face stores both in one cell."""
    if isinstance(cell, dict):
        content, file = _content(cell.get("path"), folder, place)
        return content if cell.get("bytes") is None else _content(cell["bytes"], folder, place)[0], file
    if isinstance(cell, bytes):
        return cell, None
    text = plain(cell, place)
    if text is None:
        return BadRecordError("unreadable", "The row has no image."), None
    if not isinstance(text, str):
        raise LookbackError(
            f"{place} has {cell!r:.60} where an image's path or bytes belong. "
            "Name the right column with --set columns.image=NAME."
        )
    if encoded := _BASE64.fullmatch(text):
        try:
            return base64.b64decode("".join(encoded[1].split()), validate=True), None
        except ValueError as error:
            return BadRecordError("undecodable", f"The base64 text is damaged: {error}."), None
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    elif "://" in text:
        return BadRecordError("unreadable", "Lookback fetches no URL. Download the file, and give its path."), text
    relative = PurePath(text.replace("\\", "/"))
    return _on_disk(folder, relative), photo_id(relative)


def _on_disk(folder: Path, relative: PurePath) -> Path | BadRecordError:
    """macOS and other systems spell an accent in different ways, and a manifest may come from either."""
    spellings = dict.fromkeys([text := str(relative), normalize("NFC", text), normalize("NFD", text)])
    with contextlib.suppress(OSError):
        if not (found := [folder / spelled for spelled in spellings if (folder / spelled).exists()]):
            return BadRecordError("unreadable", "There is no such file. Paths count from the manifest's own folder.")
        return found[0]
    return folder / relative
