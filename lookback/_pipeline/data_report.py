"""The report of `lookback check`. It reads the data as a run does, and starts nothing."""

import threading
from collections.abc import Iterator
from pathlib import Path

from lookback._pipeline.contact_sheet import require_fit_path, write_sheet
from lookback.analysis.text import counted, listed, printable
from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.datasets.load import load_dataset
from lookback.producers.datasets.reading import class_counts, doubts
from lookback.producers.datasets.samples import first_ranges, range_warnings
from lookback.producers.replay.plan import Plan, make_plan

_LONGEST_NAME = 60
_UNUSED_ROWS = {
    "rejected": "that fit no usable image",
    "replaced": "that a later row replaces",
    "withdrawals": "that withdraw a label",
    "repeated": "that repeat another",
    "empty": "with no label",
}


def check_data(settings: Settings, stop: threading.Event, sheet: Path | None) -> str:
    if settings.live and not (settings.watch and settings.labels):
        raise LookbackError(
            "This live run gets its labels as it goes, so there are none to check. "
            "To check the files that are there now, give --data and --labels, or drop --live and --watch."
        )
    if sheet:
        require_fit_path(sheet, settings.data)
    dataset = load_dataset(settings, stop)
    plan = make_plan(dataset, settings)
    warnings = [*plan.warnings, *doubts(dataset, plan.stream, settings), *range_warnings(plan.stream, settings.model)]
    ranges = first_ranges(plan.stream, settings.model).found
    notes = [*dataset.notes, *(f"Images with {kind} pixels get model.range={ranges[kind]}" for kind in ranges)]
    sections = [
        [_headline(dataset, plan, settings), *(f"{printable(note)}." for note in notes)],
        list(_class_table(dataset, plan)),
        list(_left_out(dataset, plan, settings)),
        [f"Warning: {warning}" for warning in warnings] or ["No warnings."],
        [write_sheet(sheet, plan, settings.model)] if sheet else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _headline(dataset: Dataset, plan: Plan, settings: Settings) -> str:
    held = f" and {len(plan.holdout):,} in the holdout set" if plan.holdout else ""
    sources = {source for source in plan.stream.sources or () if source}
    cameras = f", from {counted(len(sources), 'source')}" if sources else ""
    classes = f"{len(dataset.classes):,} class{'' if len(dataset.classes) == 1 else 'es'}"
    return (
        f"{printable(settings.data)}: {counted(len(plan.stream), 'image')} in the stream{held}, of {classes}{cameras}."
    )


def _class_table(dataset: Dataset, plan: Plan) -> Iterator[str]:
    splits = {name: split for name, split in (("Stream", plan.stream), ("Holdout", plan.holdout)) if split}
    counts = [class_counts(dataset, split) for split in splits.values()]
    rows = [["Class", *splits]]
    rows += [[printable(name, _LONGEST_NAME), *(f"{count[name]:,}" for count in counts)] for name in dataset.classes]
    if unlabeled := len(plan.stream) - counts[0].total():
        rows.append(["(no label)", f"{unlabeled:,}", *[""] * (len(splits) - 1)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()


def _left_out(dataset: Dataset, plan: Plan, settings: Settings) -> Iterator[str]:
    images, rows = (plan.inputs["unsent"][kind] for kind in ("images", "labels"))
    unlabeled = len(dataset.test or ()) - class_counts(dataset, dataset.test).total()
    counts = {
        "rejected": images["rejected"],
        "listed again": images["repeated"],
        "held out with no label": unlabeled,
        "outside the tasks" if settings.limit is None else "beyond --limit": images["left_out"] - unlabeled,
    }
    if parts := [f"{count:,} {why}" for why, count in counts.items() if count]:
        yield f"Images not used: {listed(parts)}."
    if parts := [f"{rows[role]:,} {why}" for role, why in _UNUSED_ROWS.items() if rows[role]]:
        yield f"Labels not used: {listed(parts)}."
