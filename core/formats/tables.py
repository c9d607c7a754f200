"""The run folder's tables. Each column's meaning is stored with it in the Parquet files.

A new column goes at the end of its table. No column is ever removed, renamed or given another type.
"""

import pyarrow as pa

_TEXT, _INT, _REAL, _TIME = pa.string(), pa.int64(), pa.float64(), pa.timestamp("us", tz="UTC")


def _table(row: str, **columns: tuple[pa.DataType, str]) -> pa.Schema:
    fields = [pa.field(name, kind, metadata={"meaning": meaning}) for name, (kind, meaning) in columns.items()]
    return pa.schema(fields, metadata={"row": row, "columns": str(len(fields))})


_ID = (_TEXT, "The image's id")

SCHEMAS: dict[str, pa.Schema] = {
    "predictions": _table(
        "image",
        id=_ID,
        tick=(_INT, "The tick in which it was predicted"),
        time=(_TIME, "The image's event time"),
        source=(_TEXT, "Which camera, if given"),
        predicted=(
            _TEXT,
            "The answer: the likeliest class, unless one has a threshold or cost; null before any class is known",
        ),
        confidence=(_REAL, "That class's probability"),
        model_version=(_INT, "Updates made before the prediction. A rollback counts as one"),
        blind=(_TEXT, "The blind baseline's answer: the label of the newest image labeled so far"),
        estimate=(_REAL, "The chance that the answer is right: its confidence, calibrated on earlier labels"),
    ),
    "labels": _table(
        "label accepted",
        id=_ID,
        tick=(_INT, "The tick in which it took effect"),
        time=(_TIME, "The label's event time"),
        label=(_TEXT, "The class; null for a withdrawal"),
        delay_s=(_REAL, "Seconds from the image to the label; 0 if the label came first"),
        loss=(_REAL, "Cross-entropy, in nats, of the prediction made when the image arrived"),
        revision=(_INT, "0 for an id's first row, then 1, 2 and so on; the highest stands"),
        replaces=(_TEXT, "The class that stood until this row, if any"),
        image_time=(_TIME, "The image's event time"),
        predicted=(_TEXT, "As in `predictions`"),
    ),
    "updates": _table(
        "update",
        tick=(_INT, "The tick in which it was made"),
        model_version=(_INT, "The version that it produced"),
        loss=(_REAL, "Mean cross-entropy of the chosen and replayed examples, before the step"),
        pool_size=(_INT, "Examples in the pool before choosing"),
        mean_age_s=(_REAL, "Mean age of the chosen examples' images, in seconds"),
        chosen=(_INT, "Examples taken from the pool"),
        replayed=(_INT, "Examples drawn from the reservoir"),
        half_life_s=(_REAL, "The half-life with which they were chosen, in seconds; null if the strategy has none"),
    ),
    "metrics": _table(
        "window of ticks in which anything happened. Stopping a live run cuts its window in two",
        tick=(_INT, "The window's first tick"),
        time=(_TIME, "That tick's start; in a live run, by the host's clock"),
        images=(_INT, "Images predicted"),
        labels=(_INT, "Images that got their first label"),
        observed_accuracy=(_REAL, "The share of those labels that their predictions matched"),
        mean_delay_s=(_REAL, "Their mean delay, in seconds"),
        updates=(_INT, "Updates made"),
        budget_used=(_REAL, "Updates over the window's budget; a carried update can lift it above 1"),
        pool_size=(_INT, "Examples in the pool after the window's last busy tick"),
        pool_age_s=(_REAL, "Their mean age, in seconds"),
        evicted=(_INT, "Examples that left the pool unused, or came while learning was paused"),
        repeated=(_INT, "Images and labels that had been seen before"),
        refused_updates=(_INT, "Updates undone because the loss or weights were not finite"),
        estimated_accuracy=(_REAL, "The mean `estimate` of the images predicted"),
        estimate_error=(_REAL, "How far such estimates had been off lately, on average; null before 128 labels"),
    ),
    "truth": _table(
        "replayed image",
        id=_ID,
        label=(_TEXT, "The true class, whether or not its label came"),
        task=(_INT, "Its task, from 0; always 0 unless the order is `tasks`"),
        time=(_TIME, "The image's event time"),
        correct=(pa.bool_(), "Whether it was predicted as this class; null if it was rejected"),
    ),
    "holdout": _table(
        "evaluation and class",
        tick=(_INT, "The tick after whose updates the model was scored"),
        task=(_INT, "The task that this class belongs to"),
        label=(_TEXT, "The class"),
        correct=(_INT, "Its holdout images predicted correctly, among all classes labeled so far"),
        total=(_INT, "Its holdout images"),
        task_aware_correct=(_INT, "Those correct when the choice is limited to its task's classes"),
        current_task=(_INT, "The task being streamed"),
        task_end=(pa.bool_(), "Whether this is the evaluation at the end of that task"),
    ),
    "rejected": _table(
        "input set aside",
        id=(_TEXT, "The image's id, if the record had one"),
        stage=(_TEXT, "The stage that set it aside"),
        reason=(_TEXT, "A fixed word for the cause"),
        kind=(_TEXT, "`image` or `label`"),
        detail=(_TEXT, "The cause in a sentence"),
        origin=(_TEXT, "Where the record lies, as `topic:partition:offset`, if known"),
    ),
    "expired": _table(
        "image or label that waited in vain",
        id=_ID,
        kind=(_TEXT, "`image` or `label`"),
        time=(_TIME, "Its event time"),
        reason=(_TEXT, "`no_label` for an image; `no_image` or `too_late` for a label"),
    ),
    "actions": _table(
        "snapshot, rollback, pause or resumption in a live run",
        tick=(_INT, "The tick in which it was done"),
        time=(_TIME, "When"),
        action=(_TEXT, "`snapshot`, `rollback`, `pause` or `resume`"),
        model_version=(_INT, "The version that predicted next"),
        snapshot=(_INT, "The version that was saved or brought back"),
    ),
    "selections": _table(
        "example chosen for an update, if `output.selections` is set",
        tick=(_INT, "The update's tick"),
        model_version=(_INT, "The version that the update produced"),
        id=_ID,
        age_s=(_REAL, "The image's age, in seconds"),
        loss=(_REAL, "As in `labels`"),
    ),
}

FORMAT_1_COLUMNS = {
    "predictions": 9, "labels": 10, "updates": 8, "metrics": 15, "truth": 5,
    "holdout": 8, "rejected": 6, "expired": 3, "actions": 5, "selections": 5,
}  # fmt: skip
"""The tables that every run has, and how many columns each had in format 1. This never changes."""


def columns_written(table: str, found: pa.Schema) -> int:
    """How many columns the table had when a part was written. Since format 2, each part states that itself."""
    return int((found.metadata or {}).get(b"columns", FORMAT_1_COLUMNS.get(table, 1)))
