"""Reads the export that CVAT calls "CVAT for images". An image's class is its tag."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from lookback.core.errors import LookbackError
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows, Reading, one_per_image
from lookback.producers.tables.cells import as_class, as_name
from lookback.producers.tables.table import require_few_rows

_UNSET = "__undefined__"
_REMEDY = 'Export from CVAT as "CVAT for images 1.1", or give a table with the columns file and label.'


def read_cvat(path: Path, attribute: str | None, reading: Reading) -> LabelRows:
    """Shapes give the class only if the file has no tag. `attribute` takes the place of the label, if given."""
    rows: dict[str, list[LabelFileRow]] = {"tag": [], "shape": []}
    values: dict[str, dict[str, set[str]]] = {"tag": {}, "shape": {}}
    images = []
    for number, image in enumerate(_images(path), 1):
        place = f"{path.name}, image {image.get('id', number)}"
        if (name := as_name(image.get("name"), place)) is None:
            raise LookbackError(f"{place} has no name. {_REMEDY}")
        images.append(LabelFileRow(name, None, None, place))
        for mark in image.iterfind("*[@label]"):
            kind = "tag" if mark.tag == "tag" else "shape"
            own = {one.get("name", ""): one.text or "" for one in mark.iterfind("attribute") if one.text != _UNSET}
            for key, value in own.items():
                values[kind].setdefault(key, set()).add(value)
            cell = ({"label": mark.get("label")} | own).get(attribute) if attribute else mark.get("label")
            if (label := as_class(cell, place)) is not None:
                rows[kind].append(LabelFileRow(name, label, None, place))

    kind = "shape" if rows["shape"] and not rows["tag"] else "tag"
    classes = {row.label for row in rows[kind]}
    if attribute and attribute != "label" and not classes and (names := [*values["tag"], *values["shape"]]):
        raise LookbackError(
            f"{path.name} has no attribute {attribute!r}, only {', '.join(names):.200}. Name one with --label-column."
        )
    if not attribute and len(classes) == 1 and (varied := [key for key, seen in values[kind].items() if len(seen) > 1]):
        raise LookbackError(
            f"Every {kind} in {path.name} has the label {classes.pop()!r}, but differs in {', '.join(varied):.200}. "
            f"If that holds the class, add --label-column {varied[0]!r}. Otherwise add --label-column label."
        )
    reading.format = "an export of CVAT"
    reading.columns = f"the {attribute or 'label'!r} of each image's {kind}s for the label"
    if kind == "tag":
        tagged = {row.name for row in rows["tag"]}
        for row in {row.name: row for row in rows["shape"] if row.name not in tagged}.values():
            reading.leave_out("Images with shapes and no tag, which get no label", f"{row.place}: {row.name}")
    return one_per_image(reading, [*images, *rows[kind]])


def _images(path: Path) -> Iterator[ElementTree.Element]:
    with path.open("rb") as file:  # XML states its own encoding.
        require_few_rows(path, sum(chunk.count(b"<image ") for chunk in iter(lambda: file.read(1 << 20), b"")))
        file.seek(0)
        try:
            events = ElementTree.iterparse(file, ("start", "end"))
            _, root = next(events)
            if root.tag != "annotations":
                raise LookbackError(f"{path.name} is XML, but not an export of CVAT. {_REMEDY}")
            for event, element in events:
                if element.tag == "track":
                    raise LookbackError(f"{path.name} is CVAT's export for video, which names no images. {_REMEDY}")
                if event == "end" and element.tag == "image":
                    yield element
                    root.clear()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise LookbackError(f"{path.name} is not valid XML: {error}. {_REMEDY}") from None
