"""Reads an output manifest of SageMaker Ground Truth. Each labeling job adds the keys NAME and NAME-metadata."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.settings.files import ColumnSettings, FileSettings
from lookback.producers.label_formats.label_studio import name_in_url
from lookback.producers.label_formats.rows import LabelRows, Reading
from lookback.producers.tables.cells import as_classes, as_name
from lookback.producers.tables.columns import NO_COLUMN
from lookback.producers.tables.table import Table
from lookback.producers.tables.time_column import TimeColumn

_IMAGE, _METADATA = "source-ref", "-metadata"
_CLASSIFYING = ("groundtruth/image-classification", "groundtruth/image-classification-multilabel")
_NOT_CLASSES = ("groundtruth/label-verification", "groundtruth/semantic-segmentation")


def is_ground_truth(table: Table, columns: ColumnSettings) -> bool:
    jobs = _jobs(table)
    return _IMAGE in table.header and columns.id in (None, _IMAGE) and columns.label in (None, *jobs) and bool(jobs)


def read_ground_truth(table: Table, columns: ColumnSettings, files: FileSettings, reading: Reading) -> LabelRows:
    jobs = [columns.label] if columns.label else _jobs(table)
    names: list[str] = []
    labels: list[str | None] = []
    places: list[str] = []
    times = TimeColumn(files.model_copy(update={"timezone": "UTC"}), places.__getitem__)
    used: dict[str, None] = {}
    for place, cells in table.records([_IMAGE, *jobs, *(job + _METADATA for job in jobs)]):
        if (url := as_name(cells.get(_IMAGE), place)) is None:
            raise LookbackError(f"{place} has no {_IMAGE!r}. Name its image, or delete the line.")
        about = {job: found for job in jobs if isinstance(found := cells.get(job + _METADATA), dict)}
        done = {job: one for job, one in about.items() if "failure-reason" not in one}
        if about and not done:
            reading.leave_out(
                "Images whose labeling failed", f"{place}: {next(iter(about.values()))['failure-reason']}"
            )
            continue
        if not columns.label:
            done = {job: one for job, one in done.items() if one.get("type") not in _NOT_CLASSES}
            done = {job: one for job, one in done.items() if one.get("type") in _CLASSIFYING} or done
        classes = as_classes(
            [name for job, one in done.items() for name in _classes(cells.get(job), one, place)], place
        )
        if len(classes) > 1 and len(done) > 1:
            raise LookbackError(
                f"{place} has the classes {', '.join(classes):.200} from the jobs {', '.join(done):.200}. Lookback "
                "does not learn multi-label data, so name one job with --label-column."
            )
        used |= dict.fromkeys(done)
        names.append(name_in_url(url))
        labels.append(reading.one_class(classes, place))
        places.append(place)
        times.add(
            None if columns.time == NO_COLUMN else next((one.get("creation-date") for one in done.values()), None)
        )
    if names and not used and not reading.left_out and not columns.label:
        raise LookbackError(f"No job in {table.file} gives whole images a class. Give the output of one that does.")
    reading.format = "a manifest of SageMaker Ground Truth"
    reading.columns = f"{_IMAGE!r} for the image's name, and the class from {', '.join(map(repr, used or jobs)):.200}"
    return LabelRows(reading, names, labels, times.finish(), places.__getitem__)


def _jobs(table: Table) -> list[str]:
    return [name.removesuffix(_METADATA) for name in table.header if name.endswith(_METADATA)]


def _classes(answer: Any, about: Mapping[str, Any], place: str) -> Iterator[Any]:
    """A job gives one class by name, or the numbers of several classes or of the classes of boxes."""
    if "class-name" in about:
        yield about["class-name"]
        return
    try:
        numbers = [box["class_id"] for box in answer["annotations"]] if isinstance(answer, dict) else answer
        yield from [about["class-map"][str(number)] for number in numbers]
    except (KeyError, TypeError):
        raise LookbackError(
            f"{place} has no class-name, and no class-map that fits its answer. "
            "Name a job that classifies images with --label-column."
        ) from None
