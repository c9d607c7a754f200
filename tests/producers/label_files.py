"""Writes a label file, and reads it back as plain tuples."""

from lookback.core.times import format_time
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.warnings import DataWarnings
from tests.support import settings_of


def read(path, data_warnings=None, **values):
    rows = read_labels(path, settings_of(**values), data_warnings or DataWarnings())
    return [(r.name, r.label, r.time and format_time(r.time)[:16]) for r in rows]


def saved(folder, text, name="labels.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def labels_in(path, data_warnings=None, **values):
    return {name: label for name, label, _ in read(path, data_warnings, **values)}


def reading_of(path):
    reading = read_labels(path, settings_of(), DataWarnings()).reading
    return "\n".join([reading.summary, *reading.data_warnings.as_warnings()])
