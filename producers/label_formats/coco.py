"""Reads labels in COCO's format, which COCO Camera Traps and iNaturalist share. Boxes count only for their class."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows, Reading, one_per_image
from lookback.producers.tables.cells import as_class, as_name
from lookback.producers.tables.table import require_few_rows


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and bool({"annotations", "categories"} & document.keys())


def read_coco(document: Mapping[str, Any], field: str | None, reading: Reading) -> LabelRows:
    """`field` is the key of a category that gives the class, if not its name."""
    field = field or "name"
    reading.format = "COCO"
    reading.columns = f"'file_name' for the image's name, and the {field!r} of its annotations' category for the label"
    categories = _by_id(document, "categories", field, reading.file)
    classes = {id_: as_class(cell, place) for id_, (cell, place) in categories.items()}
    images = _by_id(document, "images", "file_name", reading.file)
    names = {id_: as_name(cell, place) or id_ for id_, (cell, place) in images.items()}

    def rows() -> Iterator[LabelFileRow]:
        for id_, (_, place) in images.items():
            yield LabelFileRow(names[id_], None, None, place)
        for place, annotation in _objects(document, "annotations", reading.file):
            image = str(annotation.get("image_id"))
            if image not in names:
                reading.leave_out("Annotations whose image_id is not among the file's images", place)
                continue
            segments = annotation.get("segments_info")  # The panoptic kind has one annotation for each image.
            for part in segments if isinstance(segments, list) else [annotation]:
                category = part.get("category_id") if isinstance(part, dict) else None
                if str(category) not in classes:
                    raise LookbackError(
                        f"{place} has the category_id {category!r:.60}, which is not among the file's categories. "
                        "Export classes or objects, with their categories."
                    )
                yield LabelFileRow(names[image], classes[str(category)], None, images[image][1])

    return one_per_image(reading, rows())


def _by_id(document: Mapping[str, Any], section: str, key: str, file: str) -> dict[str, tuple[Any, str]]:
    """Each item's value under the key, and its place. An id may be a number in one section and text in another."""
    found: dict[str, tuple[Any, str]] = {}
    for place, item in _objects(document, section, file):
        if missing := [name for name in ("id", key) if name not in item]:
            raise LookbackError(
                f"{place} has no {missing[0]!r}, only {', '.join(item):.200}. Export it again as COCO, and give "
                "--label-column only a key that the categories have."
            )
        if found.setdefault(str(item["id"]), (item[key], place))[0] != item[key]:
            raise LookbackError(f"{place} has the id {item['id']!r:.60} of another. Give each its own id.")
    return found


def _objects(document: Mapping[str, Any], section: str, file: str) -> Iterator[tuple[str, dict[str, Any]]]:
    items = document.get(section) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise LookbackError(f"In {file}, {section!r} must be a list of objects. Export it again as COCO.")
    require_few_rows(Path(file), len(items))
    return ((f"{file}, item {number} of {section}", item) for number, item in enumerate(items, 1))
