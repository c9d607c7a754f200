"""Reads a manifest: a table with a row for each image, which gives its path or its bytes."""

import base64
import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote, urlsplit

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector, Found
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.datasets.entries import Entry, collect
from lookback.producers.label_formats.rows import NO_CLASS, Reading, lacks_label
from lookback.producers.photos import has_photo_suffix, photo_id
from lookback.producers.tables.cells import as_classes, as_name, plain
from lookback.producers.tables.columns import (
    FILE_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    LABEL_TIME_NAMES,
    NO_COLUMN,
    TIME_NAMES,
    Column,
    spelled,
)
from lookback.producers.tables.holdout_column import held_places
from lookback.producers.tables.layout import Layout, find_layout, folder_column, in_folders, warn_of_labels_beside
from lookback.producers.tables.reader import read_table
from lookback.producers.tables.table import Table

_BYTES_NAMES = "bytes imagebytes imagedata base64 imagebase64"
_IMAGE_TIME_NAMES = "imagetime imagetimestamp capturetime capturedat captured takenat taken datetaken"
_SOURCE_NAMES = ("source", "camera cameraid")
# How JPEG, PNG, WebP, TIFF, BMP and GIF files begin, once encoded.
_BASE64 = re.compile(r"(?:data:[\w/+.-]*;base64,|(?=/9j/|iVBORw0|UklGR|SUkqA|TU0AK|Qk|R0lGOD)(?=[^.]{60}))([^.]*)")
_ROWS_TO_LOOK_AT = 3
_LONGEST_HASH_BYTES = 64

_Listing = Callable[[Path], dict[str, list[str]]]


def read_manifest(path: Path, settings: Settings, collector: Collector) -> Dataset:
    """With a label file, the manifest's own labels are not read, and `columns.id` is the label file's."""
    wanted = _wanted(settings)
    files = settings.files.model_copy(update={"sheet": None}) if settings.labels else settings.files
    table = read_table(path, wanted, files, with_images=True)
    first = table.sample(table.header, _ROWS_TO_LOOK_AT)
    with_bytes = [name for name, cells in first.items() if any(map(_holds_bytes, cells))]
    if len(with_bytes) == 1 and not settings.columns.image:
        wanted["image"] = wanted["image"]._replace(named=with_bytes[0])
    layout = find_layout(table, wanted, needs_label=not settings.labels)
    if not with_bytes and (folder := folder_column(table, layout)):
        names = first[layout.chosen["image"]]
        paths = [f"{above}/{name}" for above, name in zip(first[folder], names, strict=False)]
        if _any_on_disk(path.parent, paths) and not _any_on_disk(path.parent, names):
            layout = layout._replace(folders=[folder])
    key = Column("the name that the label file uses", (), settings.columns.id, "")
    if settings.labels and (shared := [n for n in key.candidates(table.header) if n not in layout.chosen.values()]):
        wanted["key"], layout.chosen["key"] = key, shared[0]
    reading = Reading(path.name, collector.data_warnings)
    reading.format, reading.columns = f"a manifest in {table.format}", layout.describe(wanted)
    collector.notes.append(reading.summary)
    warn_of_labels_beside(table, layout, collector.data_warnings.add)
    collector.held_places |= held_places(table, settings.columns.holdout, collector.data_warnings.add)
    return collect(_entries(table, layout, path.parent, reading), settings, collector, has_columns=True)


def _entries(table: Table, layout: Layout, folder: Path, reading: Reading) -> Iterator[Entry]:
    chosen, listing = layout.chosen, functools.cache(_listing)
    has_labels = False
    # Another key that may hold the label shows a row whose own is misspelled.
    rivals = [name for name in table.header if spelled(name) in " ".join(LABEL_NAMES).split() and "label" in chosen]
    columns = list(dict.fromkeys([*chosen.values(), *layout.folders, *layout.classes, *rivals]))
    for number, (place, record) in enumerate(table.records(columns)):
        cells = {role: record.get(name) for role, name in chosen.items()}
        if "label" in chosen and chosen["label"] not in record and record.keys() - chosen.values():
            reading.leave_out(lacks_label(chosen["label"]), f"{place} has only {', '.join(record):.200}")
        given = layout.marked(map(record.get, layout.classes), place) if layout.classes else cells.get("label")
        label = reading.one_class(as_classes(given, place), place)
        if layout.denies_all([record.get(name) for name in layout.classes]):
            reading.data_warnings.add(NO_CLASS, place)
        has_labels |= label is not None
        if layout.folders and (name := as_name(cells["image"], place)):
            cells["image"] = in_folders([record.get(name) for name in layout.folders], name, place)
        content, file = _content(cells["image"], folder, place, listing)
        file = file or as_name(cells.get("file"), place)
        id_ = as_name(cells.get("id"), place) or file or f"row-{number:06d}"
        found = Found(id_, place, as_name(cells.get("source"), place), as_name(cells.get("key"), place) or file)
        yield Entry(found, content, label, cells.get("time"), cells.get("label_time"))
    reading.require_not_multi_label(has_labels)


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


def _content(
    cell: Any, folder: Path, place: str, listing: _Listing
) -> tuple[Path | bytes | BadRecordError, str | None]:
    """The image, and its path as the manifest gives it. Hugging Face stores both in one cell."""
    if isinstance(cell, dict):
        content, file = _content(cell.get("path"), folder, place, listing)
        return content if cell.get("bytes") is None else _content(cell["bytes"], folder, place, listing)[0], file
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
    content, relative = _on_disk(folder, relative, listing)
    return content, photo_id(relative)


def _any_on_disk(folder: Path, cells: list[Any]) -> bool:
    return any(isinstance(_content(cell, folder, "", _listing)[0], Path) for cell in cells if isinstance(cell, str))


def _on_disk(folder: Path, relative: PurePath, listing: _Listing) -> tuple[Path | BadRecordError, PurePath]:
    """The file, and its path with any extension that the manifest leaves out.

    macOS and other systems spell an accent in different ways, and a manifest may come from either.
    """
    spellings = dict.fromkeys([text := str(relative), normalize("NFC", text), normalize("NFD", text)])
    try:
        if found := [folder / one for one in spellings if (folder / one).exists()]:
            return found[0], relative
    except OSError:
        return folder / relative, relative
    names = listing(folder / relative.parent).get(normalize("NFC", relative.name), [])
    if len(names) == 1:
        return folder / relative.with_name(names[0]), relative.with_name(names[0])
    if names:
        return BadRecordError("unreadable", f"It could be any of {', '.join(names)}. Give its extension."), relative
    return BadRecordError("unreadable", "There is no such file. Paths count from the manifest's own folder."), relative


def _listing(folder: Path) -> dict[str, list[str]]:
    """A folder's photos, by their names without the extension."""
    names: dict[str, list[str]] = {}
    with contextlib.suppress(OSError, ValueError):
        for path in sorted(folder.iterdir()):
            if has_photo_suffix(path.name):
                names.setdefault(normalize("NFC", path.stem), []).append(path.name)
    return names
