"""Reads the observations of a Camtrap DP package. They name media by ids, which its table of media explains."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.settings.files import ColumnSettings
from lookback.core.settings.schema import Settings
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows, Reading, one_per_image
from lookback.producers.tables.cells import as_class, as_name
from lookback.producers.tables.columns import Column, choose, spelled
from lookback.producers.tables.dates import read_times
from lookback.producers.tables.reader import read_table
from lookback.producers.tables.table import Table

logger = logging.getLogger(__name__)

_ID, _TYPE, _LEVEL, _METHOD = "mediaID", "observationType", "observationLevel", "classificationMethod"
_TYPES_THAT_ARE_CLASSES = ("blank", "human", "vehicle")
_OF_EVENTS = "Observations of a whole event, which do not say what each image shows"


def is_camtrap(table: Table, columns: ColumnSettings) -> bool:
    has_columns = {"observationid", "mediaid", "observationtype"} <= set(map(spelled, table.header))
    return has_columns and spelled(columns.id or _ID) == "mediaid"


def read_camtrap(table: Table, folder: Path, settings: Settings, reading: Reading) -> LabelRows:
    """The class is the species, or else blank, human or vehicle. A person's observation overrules a machine's."""
    columns, table = settings.columns, table.respelled([_ID, _TYPE, _LEVEL, _METHOD])
    wanted = {
        "label": Column("the label", ("scientificname",), columns.label, "--label-column", required=True),
        "time": Column("the label's time", ("classificationtimestamp",), columns.time, "--time-column"),
    }
    chosen = choose(table.file, table.header, wanted)
    used = [name for name in dict.fromkeys([_ID, _TYPE, _LEVEL, _METHOD, *chosen.values()]) if name in table.header]
    if not (files := _files(folder, settings)):
        logger.warning(
            "No media.csv lies beside %s, so each %s is taken for a photo's name. If it is none, put both tables "
            "in one local folder.",
            table.file, _ID,
        )  # fmt: skip
    rows, times, by_machine = [], [], []
    for place, cells in _filled(table, used):
        if (id_ := as_name(cells.get(_ID), place)) is None or cells.get(_LEVEL) == "event":
            reading.leave_out(_OF_EVENTS, place)
            continue
        label = as_class(cells.get(chosen["label"]), place)
        if label is None and not columns.label and cells.get(_TYPE) in _TYPES_THAT_ARE_CLASSES:
            label = cells[_TYPE]
        if label is None:
            reading.leave_out(f"Observations with no {chosen['label']}", f"{place}: {cells.get(_TYPE)}")
        rows.append(LabelFileRow(files.get(id_, id_), label, None, place))
        times.append((place, cells.get(chosen.get("time", ""))))
        by_machine.append(cells.get(_METHOD) == "machine")
    if reading.left_out[_OF_EVENTS] and not rows:
        raise LookbackError(
            f"{table.file} has only observations of whole events, and an event's images need not all show the animal. "
            "Export observations at the level of media, or give a table with the columns file and label."
        )
    reading.format = "observations of Camtrap DP"
    reading.columns = (
        f"{_ID!r} for the image{', by the table of media' if files else ''}, {chosen['label']!r} for the label"
    )
    by_people = {row.name for row, machine in zip(rows, by_machine, strict=True) if row.label and not machine}
    timed = zip(rows, read_times(times, settings.files), by_machine, strict=True)
    standing = (row._replace(time=time) for row, time, machine in timed if not (machine and row.name in by_people))
    return one_per_image(reading, standing)


def _files(folder: Path, settings: Settings) -> dict[str, str]:
    """Each medium's path by its id, from the manifest that `--data` names or else the package's media.csv."""
    data = Path(settings.data).expanduser()
    if not (path := data if data.is_file() else folder / "media.csv").is_file():
        return {}
    wanted = {"id": Column("the medium's id", (), _ID, "", required=True)}
    media = read_table(path, wanted, settings.files.model_copy(update={"sheet": None}), with_images=True)
    media, files = media.respelled([_ID, "filePath", "fileName"]), {}
    for place, cells in _filled(media, [name for name in (_ID, "filePath", "fileName") if name in media.header]):
        id_, file, name = (as_name(cells.get(key), place) for key in (_ID, "filePath", "fileName"))
        if id_ and (best := name if name and "://" in (file or "://") else file):
            files[id_] = best
    return files


def _filled(table: Table, columns: list[str]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The standard counts NA and NaN as empty."""
    for place, cells in table.records(columns):
        yield place, {name: cell for name, cell in cells.items() if cell not in ("NA", "NaN", "nan")}
