"""Says in a few lines how a data set was read, and what is implausible about that reading."""

import logging
from collections import Counter
from collections.abc import Mapping

import numpy as np

from lookback.core.settings.schema import Settings
from lookback.producers.datasets.dataset import UNLABELED, Dataset, Split
from lookback.producers.datasets.folder_names import split_name
from lookback.producers.datasets.samples import blank_warnings
from lookback.producers.label_formats.warnings import MOST_LISTED

logger = logging.getLogger(__name__)

_FEW_CLASSES = 20


def class_counts(dataset: Dataset, split: Split | None) -> Counter[str]:
    labels = split.labels[split.labels != UNLABELED] if split else np.empty(0, np.int64)
    counts = np.bincount(labels, minlength=len(dataset.classes)).tolist()
    return +Counter(dict(zip(dataset.classes, counts, strict=True)))


def log_reading(dataset: Dataset) -> None:
    """The short form of `lookback check`, with which a run starts."""
    for note in dataset.notes:
        logger.info("%s", "".join(c if c.isprintable() else ascii(c)[1:-1] for c in note))
    counts = class_counts(dataset, dataset.train)
    held = class_counts(dataset, dataset.test).total()
    more = f", and {held:,} more for the holdout set" if held else ""
    images, labeled = f"{len(dataset.train):,}", f"{counts.total():,}"
    logger.info("Found %s images, %s with a label%s. %s", images, labeled, more, named_counts(counts))


def named_counts(counts: Mapping[str, int]) -> str:
    """
    >>> named_counts({"cat": 1200, "dog": 3})
    "Classes: 'cat' 1,200, 'dog' 3"
    """
    more = f" and {len(counts) - MOST_LISTED:,} more" if len(counts) > MOST_LISTED else ""
    return f"Classes: {', '.join(f'{name!r} {counts[name]:,}' for name in list(counts)[:MOST_LISTED]) or 'none'}{more}"


def doubts(dataset: Dataset, sent: Split, settings: Settings) -> list[str]:
    """Warnings of a reading that is likely wrong. They cost a count of the labels, and decoding a few of `sent`."""
    stream, held = class_counts(dataset, dataset.train), class_counts(dataset, dataset.test)
    has_table = not dataset.has_class_folders
    column = "Name the column of classes with --label-column."
    found = []
    if strangers := [name for name in held if name not in stream]:
        mix = f"add {dataset.holdout_flags} --holdout 0.2" if dataset.holdout_flags else "move some into the stream"
        found.append(
            f"The holdout set has classes that the stream lacks, and that the model cannot learn: "
            f"{', '.join(map(repr, strangers[:MOST_LISTED]))}. Spell them as in the stream, or {mix}."
        )
    if len(stream) == 1 and not settings.model.start and not settings.model.classes:
        remedy = column if has_table else "Give --data the folder that holds a subfolder for each class."
        found.append(
            f"The stream has only one class, {next(iter(stream))!r}, so its accuracy says nothing. "
            + ("The holdout set has the others." if strangers else remedy)
        )
    elif len(stream) > 1 and has_table and all((split := split_name(name)) and not split.rest for name in stream):
        found.append(f"The classes {', '.join(map(repr, stream))} look like splits. {column}")
    elif len(stream) > max(_FEW_CLASSES, 0.9 * stream.total()):
        remedy = column if has_table else "If the subfolders are no classes, add --labels FILE."
        found.append(f"Nearly every image has a class of its own, such as {next(iter(stream))!r}. {remedy}")
    return found + blank_warnings(sent, settings.model)
