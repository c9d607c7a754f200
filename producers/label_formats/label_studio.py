"""Reads Label Studio's exports, and the tasks and annotations that its webhooks carry.

Of an image's annotations that choose a class, the one changed last stands. Skipped annotations, drafts,
predictions and choices that belong to a box are not labels.
"""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from lookback.core.errors import LookbackError
from lookback.core.json_depth import load_json
from lookback.core.kafka.wire import event_time
from lookback.core.settings.files import ColumnSettings
from lookback.core.times import FOREVER, SECOND
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.tables.cells import as_class, encodable

KEY_FIELD, _KEY_START = "lookback_key", "id:"
"""A task from the queue has its image's exact id here, spelled so that no export or spreadsheet changes it."""
ID_FIELDS = ("lookback_id", "image_id", "id")
_IMAGE_FIELDS = ("image", "_data_image", "$undefined$")
_CSV_MARKS = {"annotation_id", "annotator", "lead_time"}
_CSV_OWN = _CSV_MARKS | {"id", "created_at", "updated_at", "agreement", "history"}
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|webp|tiff?|bmp|gif|p[gp]m|avif|mpo|hei[cf])$", re.IGNORECASE)
_UPLOAD = re.compile(r"(?:^|/)upload/\d+/[0-9a-f]{8}-([^/]+)$")
_WHOLE_NUMBER = re.compile(r"(\d+)(\.0)?")  # As pandas saves a column that has gaps.


class StudioLabel(NamedTuple):
    name: str
    """The image as best known: the user's own id in the task's data, else the path or file name in its URL."""
    label: str | None
    """None if no annotation gives the image a class."""
    time: int | None
    place: str
    """Where it was read, for messages."""


class _Uploads:
    """An upload keeps only its file name, so photos from two folders can become one."""

    def __init__(self, data_warnings: DataWarnings) -> None:
        self._data_warnings = data_warnings
        self._places: dict[str, dict[str, str]] = {}

    def add(self, name: str, data: Mapping[str, object], place: str) -> None:
        for url in data.values():
            if isinstance(url, str) and _UPLOAD.search(url) and name_in_url(url) == name:
                places = self._places.setdefault(name, {})
                if places and url not in places:
                    self._data_warnings.add(
                        "Uploads with one name, taken for one image whose latest label stands "
                        "(if they differ, give each task an image_id)",
                        f"{name}: {next(iter(places.values()))} and {place}",
                    )
                places.setdefault(url, place)


def labels_from_json(tasks: object, columns: ColumnSettings, data_warnings: DataWarnings) -> list[StudioLabel]:
    """One label for each image of a JSON export. Raises `LookbackError` rather than guess."""
    listed = objects(tasks, "A Label Studio export")
    found, uploads = [], _Uploads(data_warnings)
    for number, task in enumerate(listed, 1):
        place = f"task {task.get('id', number)}"
        name = image_name(task.get("data"), place, columns)
        uploads.add(name, task["data"], place)
        own = [StudioLabel(name, None, None, place)]
        for annotation in sorted(annotations_of(task, place), key=lambda a: _number(a.get("id"))):
            where = f"{place}, annotation {annotation.get('id', '?')}"
            own.append(
                StudioLabel(name, chosen_class(annotation, where, columns), changed_at(annotation, where), where)
            )
        found += [one for one in own if one.label or not _is_suspect(task["data"])]
    if not any(one.label for one in found) and any(a.get("result") for t in listed for a in annotations_of(t, "")):
        control = f" named {columns.label!r}" if columns.label else ""
        raise LookbackError(
            f"No annotation in this Label Studio export has a choice from a <Choices> control{control}. "
            "Export a project that classifies whole images."
        )
    return _latest_per_image(found)


def is_csv_export(columns: Sequence[str]) -> bool:
    return set(map(_header, columns)) >= _CSV_MARKS


def labels_from_csv(
    rows: Iterable[Mapping[str, str]], columns: ColumnSettings, data_warnings: DataWarnings
) -> list[StudioLabel]:
    """One label for each image of a CSV or JSON-MIN export. Raises `LookbackError` rather than guess."""
    table = [{_header(key): (cell or "").strip() for key, cell in row.items() if key} for row in rows]
    table = [row for row in table if any(row.values())]
    control = _choice_column(table, columns)
    # `id` is the task's number, unless the user's own field of that name has replaced it.
    own_ids = columns.id == "id" or not all(_WHOLE_NUMBER.fullmatch(row.get("id", "0")) for row in table)
    found, uploads = [], _Uploads(data_warnings)
    for row in sorted(table, key=lambda row: _number(row.get("annotation_id"))):
        place = f"task {row.get('id') or '?'}" + (f", annotation {n}" if (n := row.get("annotation_id")) else "")
        data = {key: cell for key, cell in row.items() if key != control and (own_ids or key != "id")}
        label = _one_class(_choices_in(row.get(control, "")), place)
        uploads.add(name := image_name(data, place, columns), data, place)
        if label or not _is_suspect(data):
            found.append(StudioLabel(name, label, changed_at(row, place), place))
    return _latest_per_image(found)


def objects(value: object, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise LookbackError(f"{what} must be a list of JSON objects. Use what Label Studio wrote, unchanged.")
    return value


def annotations_of(task: Mapping[str, Any], place: str) -> list[dict[str, Any]]:
    return objects(task.get("annotations") or task.get("completions") or [], f"The annotations of {place}")


def image_name(data: object, place: str, columns: ColumnSettings) -> str:
    """What a task's data calls its image."""
    given = data.items() if isinstance(data, dict) else ()
    texts = ((key, encodable(str(value).strip())) for key, value in given if isinstance(value, str | int))
    fields = {key: text for key, text in texts if text}
    if (exact := fields.get(KEY_FIELD, "")).startswith(_KEY_START):
        return unquote(exact.removeprefix(_KEY_START))
    images = [name for text in fields.values() if _IMAGE_SUFFIX.search(name := name_in_url(text))]
    # A bare number under `id` most likely counts the rows of the table from which the tasks were made.
    passed_over = "id" if images and _WHOLE_NUMBER.fullmatch(fields.get("id", "")) else None
    for key in [columns.id] if columns.id else [key for key in (*ID_FIELDS, *_IMAGE_FIELDS) if key != passed_over]:
        if named := fields.get(key):
            return named if key in ID_FIELDS else name_in_url(named)
    if len(images) == 1 and not columns.id:
        return images[0]
    raise LookbackError(
        f"Cannot tell which field names the image of {place}; it has {', '.join(fields) or 'none'}. "
        "Name one with --set columns.id=FIELD."
    )


def key_of(id_: str) -> str:
    """
    >>> key_of(" 007"), image_name({KEY_FIELD: key_of(" 007")}, "", ColumnSettings())
    ('id:%20007', ' 007')
    """
    return _KEY_START + quote(id_, safe="")


def name_in_url(url: str) -> str:
    """The path or file name that Label Studio's address of an image holds.

    >>> name_in_url("/data/upload/3/0a1b2c3d-caf%C3%A9.jpg"), name_in_url("/data/local-files/?d=cam/a%20b.jpg")
    ('café.jpg', 'cam/a b.jpg')
    >>> name_in_url("s3://bucket/cam/1.jpg"), name_in_url("cam/100%25 #1.jpg")
    ('cam/1.jpg', 'cam/100%25 #1.jpg')
    """
    if url.startswith("data:image/"):
        return url
    scheme, _, rest = url.partition("://")
    if rest and scheme not in ("http", "https"):
        return rest.partition("/")[2] or rest
    try:
        parts = urlsplit(url)
        query = {key: values[0] for key, values in parse_qs(parts.query.replace("+", "%2B")).items()}
        if "fileuri" in query:
            return name_in_url(base64.urlsafe_b64decode(query["fileuri"]).decode())
    except ValueError:
        return url
    if "/local-files" in parts.path and "d" in query:
        return query["d"]
    path = query.get("filepath") or unquote(parts.path)
    if upload := _UPLOAD.search(path):
        return upload[1]
    return path.lstrip("/") or url if rest else url


def chosen_class(annotation: Mapping[str, Any], place: str, columns: ColumnSettings) -> str | None:
    if annotation.get("was_cancelled") or annotation.get("skipped"):
        return None
    chosen: dict[str, list[object]] = {}
    for item in objects(annotation.get("result") or [], f"The result of {place}"):
        value, control = item.get("value"), str(item.get("from_name"))
        whole_image = isinstance(value, dict) and not value.keys() & {"x", "points", "rle"}
        if whole_image and isinstance(choices := item["value"].get("choices"), list) and choices:
            chosen.setdefault(control, []).extend(choices)
    if columns.label:
        return _one_class(chosen.get(columns.label, []), place)
    if len(chosen) > 1:
        raise LookbackError(
            f"Several controls have a choice in {place}: {', '.join(chosen)}. "
            "Name the one that holds the class with --set columns.label=NAME."
        )
    return _one_class(next(iter(chosen.values()), []), place)


def changed_at(record: Mapping[str, Any], place: str) -> int | None:
    """When an annotation or task was last changed. Old exports count seconds."""
    given = record.get("updated_at") or record.get("created_at")
    if not given:
        return None
    try:
        return int(given) * SECOND if re.fullmatch(r"\d{9,10}", str(given)) else event_time(str(given))
    except (ValueError, OverflowError):
        raise LookbackError(
            f"The time of {place}, {given!r:.60}, is not as Label Studio writes it. Export again, and do not save "
            "the file from a spreadsheet."
        ) from None


def _is_suspect(data: Mapping[str, object]) -> bool:
    """Such an image has a label from elsewhere, which a task that is not done yet must not withdraw."""
    return data.get("lookback_reason") == "suspect"


def _latest_per_image(labels: Iterable[StudioLabel]) -> list[StudioLabel]:
    """Each image's latest annotation that has a class, if any has. Of two at one time, the one listed later wins."""

    def rank(one: StudioLabel) -> tuple[bool, int]:
        return one.label is not None, -FOREVER if one.time is None else one.time

    best: dict[str, StudioLabel] = {}
    for one in labels:
        if one.name not in best or rank(one) >= rank(best[one.name]):
            best[one.name] = one
    return list(best.values())


def _one_class(choices: Sequence[object], place: str) -> str | None:
    if len(choices) > 1:
        raise LookbackError(
            f"There are several choices in {place}: {choices!r:.100}. An image has one class: leave one, and set "
            'choice="single" on the control.'
        )
    return as_class(choices[0], f"The choice in {place}") if choices else None


def _choice_column(table: Sequence[Mapping[str, str]], columns: ColumnSettings) -> str:
    """A CSV export does not say which columns are controls and which are the task's data."""
    names = list(dict.fromkeys(key for row in table for key in row))
    if (usual := columns.label or "choice") in names or not any(row.get("annotation_id") for row in table):
        return usual
    others = [
        name
        for name in names
        if name not in {*_CSV_OWN, *ID_FIELDS, *_IMAGE_FIELDS, columns.id}
        and not name.startswith(("_data_", "lookback_"))
        and not any(_is_regions(cell := row.get(name, "")) or _IMAGE_SUFFIX.search(cell) for row in table)
    ]
    if len(others) == 1 and not columns.label:
        return others[0]
    raise LookbackError(
        f"Cannot tell which column of this Label Studio export holds the class; it has {', '.join(names)}. "
        "Name one with --set columns.label=NAME, or export as JSON."
    )


def _choices_in(cell: str) -> list[object]:
    if _is_regions(cell):
        raise LookbackError(f"{cell!r:.60} is a list of regions, not a class. Export the project as JSON.")
    if re.match(r'\{\s*"choices"', cell):
        try:
            return list(load_json(cell.encode())["choices"])
        except (ValueError, TypeError):
            raise LookbackError(f"{cell!r:.60} is cut off or damaged. Export the project again.") from None
    return [cell] if cell else []


def _is_regions(cell: str) -> bool:
    return cell.startswith("[{")


def _header(key: str) -> str:
    usual = re.sub(r"[\s-]", "_", key.strip().lower())
    return usual if usual in {*_CSV_OWN, *ID_FIELDS, "image", "choice"} else key.strip()


def _number(id_: object) -> int:
    return int(match[1][:100]) if (match := _WHOLE_NUMBER.fullmatch(str(id_))) else 0
