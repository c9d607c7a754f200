"""Counts what a replay's data held and the replay never sends, so that a report can account for every input."""

from collections import Counter
from typing import Any

from lookback.producers.datasets.dataset import UNLABELED, Dataset, Split
from lookback.producers.label_formats.history import count_roles


def count_inputs(dataset: Dataset, stream: Split, holdout: Split | None) -> dict[str, Any]:
    """The keys `labels` and `unsent` of `data` in `run.json`."""
    splits = [split for split in (dataset.train, dataset.test) if split]
    if stream.history:
        sent = count_roles([change.label for change in changes] for changes in stream.history)
    else:
        sent = Counter(last=_labeled(stream))
    rejected = Counter(rejection.kind for rejection in dataset.rejections)
    images = {
        "left_out": sum(map(len, splits)) - len(stream) - len(holdout or ()),
        "repeated": dataset.repeated_images,
        "rejected": rejected["image"],
    }
    others = dataset.label_rows - sent
    labels = {role: others[role] for role in ("replaced", "withdrawals", "repeated", "empty")}
    labels["repeated"] += others["unusable"] - rejected["label"]  # A name is rejected once, however many rows it has.
    labels |= {"rejected": rejected["label"], "holdout": _labeled(holdout)}
    labels["left_out"] = sum(map(_labeled, splits)) - _labeled(stream) - _labeled(holdout)
    return {"labels": sent.total(), "unsent": {"images": images, "labels": labels}}


def _labeled(split: Split | None) -> int:
    return int((split.labels != UNLABELED).sum()) if split else 0
