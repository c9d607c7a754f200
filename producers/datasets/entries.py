"""What manifests and iterables share: entries that each give an image, and may give its label and times."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from lookback.core.errors import BadRecordError
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector, Found
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.injector.delays import is_recorded
from lookback.producers.label_formats.rows import LabelFileRow
from lookback.producers.tables.cells import as_class
from lookback.producers.tables.dates import read_times


class Entry(NamedTuple):
    """The label and the times are as they were given."""

    found: Found
    content: Path | bytes | BadRecordError
    label: Any
    time: Any
    label_time: Any


def collect(entries: Iterable[Entry], settings: Settings, collector: Collector, has_columns: bool) -> Dataset:
    """An image may be listed again with another label. A label file takes the place of the entries' own labels."""
    given = collector.read_labels(settings.labels) if settings.labels else None
    rows = []
    image_times: dict[str, tuple[str, Any]] = {}
    label_times = []
    for found, content, label, time, label_time in entries:
        if collector.add(found, content) is not None:
            image_times.setdefault(found.id, (found.place, time))
        elif found.id in image_times:
            continue  # The id came before with other bytes, so this entry's label does not apply.
        if not settings.labels:
            rows.append(LabelFileRow(found.id, as_class(label, found.place), None, found.place))
            label_times.append((found.place, label_time))
    if settings.order == "recorded" or is_recorded(settings):
        option = "--set columns.image_time=NAME" if has_columns else None
        collector.times |= zip(image_times, read_times(list(image_times.values()), settings.files, option), strict=True)
    if label_times:
        times = read_times(label_times, settings.files, "--time-column" if has_columns else None)
        rows = [row._replace(time=time) for row, time in zip(rows, times, strict=True)]
    return collector.finish(rows if given is None else given)
