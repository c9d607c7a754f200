"""Finds a label file that lies beside class folders and contradicts them. The folders may be cameras or batches."""

from collections import Counter
from collections.abc import Iterator

from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.layout import Layout
from lookback.producers.datasets.split_labels import LabelFile, label_files_in, within
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.warnings import DataWarnings

_AGREEING_SHARE = 0.9


def rival_files(layout: Layout, settings: Settings) -> Iterator[LabelFile]:
    """A file that only has other names for the same classes is no rival. Nor is any, once a class is declared."""
    if not layout.classes or any(folder.role for folder in layout.classes):
        return
    places = {folder: place for part in layout.parts for folder, place in part.places.items()}
    for file in label_files_in(folder for folder, place in places.items() if not place.class_folder):
        try:
            rows = read_labels(file.path, settings, DataWarnings())
        except LookbackError:  # It may list the classes, or hold captions.
            continue
        classes = {folder: its.name for folder in file.folder.tree() if (its := places[folder].class_folder)}
        class_of = {id_: name for folder, name in classes.items() for id_ in folder.ids()}
        fitting = (row for row in within(rows, file, file.folder, list(class_of)) if row.label and row.name in class_of)
        if not _are_the_same_classes(Counter((class_of[row.name], row.label) for row in fitting)):
            yield file


def _are_the_same_classes(pairs: Counter[tuple[str, str | None]]) -> bool:
    """Whether nearly all photos fit one pairing of folders with labels.

    >>> [_are_the_same_classes(Counter(zip("aabb", labels))) for labels in ("0011", "0101", "0000")]
    [True, False, False]
    """
    folders, labels, agreeing = set(), set(), 0
    for (folder, label), count in pairs.most_common():
        if folder not in folders and label not in labels:
            folders.add(folder)
            labels.add(label)
            agreeing += count
    return agreeing >= _AGREEING_SHARE * pairs.total()
