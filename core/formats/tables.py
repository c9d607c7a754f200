"""The run folder's tables, each defined by the type of its rows. A column's meaning is stored in the Parquet files.

A new column goes at the end of its row. No column is ever removed, renamed or given another type.
"""

from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_type_hints

import pyarrow as pa

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_TIME = pa.timestamp("us", tz="UTC")
"""Marks a column of times. A row holds them as microseconds."""

_Id: TypeAlias = Annotated[str, "The image's id"]


class PredictionRow(NamedTuple):
    """One row per image."""

    id: _Id
    tick: Annotated[int, "The tick in which it was predicted"]
    time: Annotated[int, _TIME, "The image's event time"]
    source: Annotated[str | None, "Which camera, if given"]
    predicted: Annotated[
        str | None,
        "The answer: the likeliest class, unless one has a threshold or cost; null if `unknown` or no class is known",
    ]
    confidence: Annotated[float | None, "That class's probability"]
    model_version: Annotated[int, "Updates made before the prediction. A rollback counts as one"]
    blind: Annotated[str | None, "The blind baseline's answer: the label of the newest image labeled so far"]
    estimate: Annotated[
        float | None, "The chance that the answer is right, from its confidence and novelty and from earlier labels"
    ]
    novelty: Annotated[
        float | None,
        "The share of familiar images that are nearer than this one to what is labeled; null while too little is",
    ] = None
    unknown: Annotated[bool | None, "Whether it got no class because its novelty is above `decision.unknown_above`"] = (
        False
    )


class LabelRow(NamedTuple):
    """One row per label accepted."""

    id: _Id
    tick: Annotated[int, "The tick in which it took effect"]
    time: Annotated[int, _TIME, "The label's event time"]
    label: Annotated[str | None, "The class; null for a withdrawal"]
    delay_s: Annotated[float, "Seconds from the image to the label; 0 if the label came first"]
    loss: Annotated[float | None, "Cross-entropy, in nats, of the prediction made when the image arrived"]
    revision: Annotated[int, "0 for an id's first row, then 1, 2 and so on; the highest stands"]
    replaces: Annotated[str | None, "The class that stood until this row, if any"]
    image_time: Annotated[int, _TIME, "The image's event time"]
    predicted: Annotated[str | None, "As in `predictions`"]


class UpdateRow(NamedTuple):
    """One row per update."""

    tick: Annotated[int, "The tick in which it was made"]
    model_version: Annotated[int, "The version that it produced"]
    loss: Annotated[float | None, "Mean cross-entropy of the chosen and replayed examples, before the step"]
    pool_size: Annotated[int, "Examples in the pool before choosing"]
    mean_age_s: Annotated[float | None, "Mean age of the chosen examples' images, in seconds; null if there are none"]
    chosen: Annotated[int, "Examples taken from the pool, or unlearned ones from the archive; 0 in a rehearsal"]
    replayed: Annotated[int, "Learned examples drawn again, from the archive or the reservoir"]
    half_life_s: Annotated[
        float | None, "The half-life with which they were chosen, in seconds; null if the strategy has none"
    ]
    retracted: Annotated[int, "Examples that had been learned under a label that no longer stands"]


class MetricsRow(NamedTuple):
    """One row per window of ticks in which anything happened. Stopping a live run cuts its window in two."""

    tick: Annotated[int, "The window's first tick"]
    time: Annotated[int, _TIME, "That tick's start; in a live run, by the host's clock"]
    images: Annotated[int, "Images predicted"]
    labels: Annotated[int, "Images that got their first label"]
    observed_accuracy: Annotated[float | None, "The share of those labels that their predictions matched"]
    mean_delay_s: Annotated[float | None, "Their mean delay, in seconds"]
    updates: Annotated[int, "Updates made"]
    budget_used: Annotated[float | None, "Updates over the window's budget; a carried update can lift it above 1"]
    pool_size: Annotated[int, "Examples in the pool after the window's last busy tick"]
    pool_age_s: Annotated[float | None, "Their mean age, in seconds"]
    evicted: Annotated[int, "Examples that a full pool or a pause left unused. With an archive, they are learned later"]
    repeated: Annotated[int, "Images and labels that had been seen before"]
    refused_updates: Annotated[int, "Updates undone because the loss or weights were not finite"]
    estimated_accuracy: Annotated[float | None, "The mean `estimate` of the images predicted"]
    estimate_error: Annotated[
        float | None, "How far such estimates had been off lately, on average; null before 128 labels"
    ]
    unlearned: Annotated[int | None, "Standing labels that no update had used at the window's end"]
    archived: Annotated[int, "Images in the archive then"]
    let_go: Annotated[int, "Images that the archive dropped to stay within `archive.size`"]
    estimate_trusted: Annotated[
        bool | None, "False if novelty or an alert gave reason to distrust an estimate, or its error is over 0.1"
    ] = None
    skipped: Annotated[int, "Images passed over under `overload.skip_after`"] = 0


class TruthRow(NamedTuple):
    """One row per replayed image."""

    id: _Id
    label: Annotated[str | None, "The true class, whether or not its label came"]
    task: Annotated[int | None, "Its task, from 0; always 0 unless the order is `tasks`"]
    time: Annotated[int, _TIME, "The image's event time"]
    correct: Annotated[bool | None, "Whether it was predicted as this class; null if it was rejected"]


class HoldoutRow(NamedTuple):
    """One row per evaluation and class."""

    tick: Annotated[int, "The tick after whose updates the model was scored"]
    task: Annotated[int, "The task that this class belongs to"]
    label: Annotated[str, "The class"]
    correct: Annotated[int, "Its holdout images predicted correctly, among all classes labeled so far"]
    total: Annotated[int, "Its holdout images"]
    task_aware_correct: Annotated[int, "Those correct when the choice is limited to its task's classes"]
    current_task: Annotated[int, "The task being streamed"]
    task_end: Annotated[bool, "Whether this is the evaluation at the end of that task"]


class RejectedRow(NamedTuple):
    """One row per rejected input."""

    id: Annotated[str | None, "The image's id, if the record had one"]
    stage: Annotated[str, "The stage that rejected it"]
    reason: Annotated[str, "A fixed word for the cause"]
    kind: Annotated[str, "`image` or `label`"]
    detail: Annotated[str, "The cause in a sentence"]
    origin: Annotated[str | None, "Where the record lies, as `topic:partition:offset`, if known"]


class ExpiredRow(NamedTuple):
    """One row per image or label that waited in vain."""

    id: Annotated[str | None, "The image's id"]
    kind: Annotated[str, "`image` or `label`"]
    time: Annotated[int | None, _TIME, "Its event time"]
    reason: Annotated[str, "`no_label` for an image; `no_image` or `too_late` for a label"]


class ActionRow(NamedTuple):
    """One row per snapshot, and per command that changed the run."""

    tick: Annotated[int, "The tick in which it was done"]
    time: Annotated[int, _TIME, "When"]
    action: Annotated[str, "`snapshot`, `rollback`, `pause`, `resume`, `confirm`, `rename`, `forget` or `promote`"]
    model_version: Annotated[int, "The version that predicted next"]
    snapshot: Annotated[int | None, "The version that was saved or brought back"]
    subject: Annotated[str | None, "The class that was renamed, the id that was forgotten, or the promoted model"] = (
        None
    )
    new_name: Annotated[str | None, "The class's new name. In rows of earlier ticks it has the old one"] = None


class SelectionRow(NamedTuple):
    """One row per example chosen for an update, if `output.selections` is set."""

    tick: Annotated[int, "The update's tick"]
    model_version: Annotated[int, "The version that the update produced"]
    id: _Id
    age_s: Annotated[float, "The image's age, in seconds"]
    loss: Annotated[float, "As in `labels`"]


_AlertSource: TypeAlias = Annotated[str | None, "The source; null for the whole run, or for images with no source"]
_AlertKind: TypeAlias = Annotated[str, "`unfamiliar`, `dark`, `blurred`, `frozen`, `blank` or `silent`"]


class AlertRow(NamedTuple):
    """One row per alert, when it begins."""

    time: Annotated[int, _TIME, "When it began: in a replay the event time, and in a live run the host's"]
    source: _AlertSource
    kind: _AlertKind
    detail: Annotated[str, "What was seen"]
    number: Annotated[int, "The alert's number in this run, from 1"]
    tick: Annotated[int, "The tick in which it began"]
    id: Annotated[str | None, "The image that raised it; null for `silent`"]


class AlertEndRow(NamedTuple):
    """One row per alert that has ended."""

    time: Annotated[int, _TIME, "When it ended, on the clock of `alerts`"]
    source: _AlertSource
    kind: _AlertKind
    detail: Annotated[str, "Why it ended"]
    number: Annotated[int, "As in `alerts`"]
    tick: Annotated[int, "The tick in which it ended"]


class AskRow(NamedTuple):
    """One row per image that the queue handed out, or drew as an audit."""

    id: _Id
    tick: Annotated[int, "The tick in which the learner noted it"]
    time: Annotated[int, _TIME, "When it was handed out"]
    reason: Annotated[str, "`unsure`, `unfamiliar`, `suspect` or `audit`"]
    person: Annotated[str | None, "Who got it, if they gave a name"]
    predicted: Annotated[str | None, "What the model would have answered then, if that was worked out"]
    labels: Annotated[int, "How many labels stood then"]
    chance: Annotated[float | None, "For an audit's draw, the share of its stretch that had then been drawn; else null"]
    stretch: Annotated[int | None, "For a draw, how many images came before the stretch from which it was made"]
    stretch_images: Annotated[int | None, "How many images that stretch has"]


ROW_TYPES: dict[str, type[tuple[Any, ...]]] = {
    "predictions": PredictionRow,
    "labels": LabelRow,
    "updates": UpdateRow,
    "metrics": MetricsRow,
    "truth": TruthRow,
    "holdout": HoldoutRow,
    "rejected": RejectedRow,
    "expired": ExpiredRow,
    "actions": ActionRow,
    "selections": SelectionRow,
    "alerts": AlertRow,
    "alert_ends": AlertEndRow,
    "asks": AskRow,
}


def _schema(row: type[tuple[Any, ...]]) -> pa.Schema:
    fields = []
    for name, annotated in get_type_hints(row, include_extras=True).items():
        kind, *marks, meaning = get_args(annotated)
        plain = (get_args(kind) or [kind])[0]  # Every column may hold null.
        fields.append(pa.field(name, marks[0] if marks else _ARROW_TYPES[plain], metadata={"meaning": meaning}))
    subject = (row.__doc__ or "").removeprefix("One row per ").removesuffix(".")
    return pa.schema(fields, metadata={"row": subject, "columns": str(len(fields))})


SCHEMAS: dict[str, pa.Schema] = {table: _schema(row) for table, row in ROW_TYPES.items()}

FORMAT_1_COLUMNS = {
    "predictions": 9, "labels": 10, "updates": 8, "metrics": 15, "truth": 5,
    "holdout": 8, "rejected": 6, "expired": 3, "actions": 5, "selections": 5,
}  # fmt: skip
"""The tables that every run has, and how many columns each had in format 1. This never changes."""


def columns_written(table: str, found: pa.Schema) -> int:
    """How many columns the table had when a part was written. Since format 2, each part states that itself."""
    return int((found.metadata or {}).get(b"columns", FORMAT_1_COLUMNS.get(table, 1)))
