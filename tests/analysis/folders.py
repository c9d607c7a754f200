"""Run folders and sweep folders written row by row, so that their measures can be worked out by hand."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.analysis.runs.run import Run
from lookback.analysis.sweeps.sweep import FORMAT, SWEEP_FILE, result_file, run_folder
from lookback.core.formats.run_file import write_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.core.settings.schema import Settings

Rows = list[dict[str, Any]]


def rows(columns: str, *values: tuple[Any, ...]) -> Rows:
    return [dict(zip(columns.split(), row, strict=True)) for row in values]


def add_part(folder: Path, table: str, content: Rows) -> Path:
    (folder / table).mkdir(parents=True, exist_ok=True)
    path = folder / table / f"part-{len(list((folder / table).iterdir())):08d}.parquet"
    with path.open("wb") as file:
        pq.write_table(pa.Table.from_pylist(content, SCHEMAS[table]), file, compression="zstd")
    return path


def make_run(
    folder: Path,
    finished: bool = True,
    settings: dict[str, Any] | None = None,
    assessment: dict[str, Any] | None = None,
    **tables: Rows,
) -> Run:
    for table in SCHEMAS:
        add_part(folder, table, [])
        if tables.get(table):
            add_part(folder, table, tables[table])
    about = {"finished": finished, "settings": Settings(**settings or {}).without_secrets()}
    write_run_file(folder, about | ({"assessment": assessment} if assessment else {}))
    return Run(folder)


def stream(classes: list[str], answers: list[str | None], sources: list[str] | None = None) -> dict[str, Rows]:
    """One image a tick, each labeled a second later."""
    images = [{"id": str(tick), "tick": tick, "model_version": tick} for tick in range(len(classes))]
    return {
        "predictions": [
            image | {"predicted": answer, "source": source}
            for image, answer, source in zip(images, answers, sources or [None] * len(images), strict=True)
        ],
        "truth": [image | {"label": name, "task": 0} for image, name in zip(images, classes, strict=True)],
        "labels": [
            image | {"label": name, "delay_s": 1.0, "revision": 0} for image, name in zip(images, classes, strict=True)
        ],
    }


def worked() -> dict[str, Rows]:
    """Eight images in three tasks.

    id  source  truth  predicted  blind  its labels
    a   north   cat    -          -      cat
    b   north   cat    cat        cat    dog, corrected to cat
    c   north   dog    cat        cat    dog
    d   north   dog    dog        cat    dog, withdrawn
    e   south   cat    cat        dog    none, expired
    f   south   cat    fox        dog    fox (a wrong label)
    g   south   owl    owl        owl    owl
    h   -       dog    dog        dog    none yet
    """
    return {
        "predictions": rows(
            "id tick source predicted blind model_version",
            ("a", 0, "north", None, None, 0),
            ("b", 0, "north", "cat", "cat", 0),
            ("c", 1, "north", "cat", "cat", 1),
            ("d", 1, "north", "dog", "cat", 1),
            ("e", 2, "south", "cat", "dog", 1),
            ("f", 2, "south", "fox", "dog", 1),
            ("g", 3, "south", "owl", "owl", 2),
            ("h", 3, None, "dog", "dog", 2),
        ),
        "truth": rows(
            "id label task",
            *zip(
                "abcdefgh",
                ["cat", "cat", "dog", "dog", "cat", "cat", "owl", "dog"],
                [0, 0, 0, 0, 1, 1, 2, 2],
                strict=True,
            ),
        ),
        "labels": rows(
            "id label delay_s revision",
            ("a", "cat", 0, 0),
            ("b", "cat", 4, 1),
            ("b", "dog", 1, 0),
            ("c", "dog", 2, 0),
            ("d", "dog", 1, 0),
            ("d", None, 9, 1),
            ("f", "fox", 6, 0),
            ("g", "owl", 8, 0),
        ),
        "expired": rows("id kind", ("e", "image"), ("z", "label")),
        "rejected": rows(
            "id stage reason kind detail",
            ("x", "learner", "undecodable", "image", "Not an image."),
            ("y", "learner", "undecodable", "image", "Not an image."),
            (None, "join", "bad_json", "label", "Not JSON."),
        ),
        "updates": rows("tick pool_size mean_age_s chosen", (0, 2, 0, 1), (2, 3, 0.1, 2)),
        "actions": rows("tick action", (1, "pause")),
        "selections": rows("tick id", (0, "a"), (2, "c"), (2, "f")),
        "metrics": rows(
            "tick pool_size pool_age_s repeated evicted refused_updates", (0, 2, 0.1, 1, 0, 1), (2, 1, None, 3, 1, 0)
        ),
        "holdout": [
            *_evaluation(0, 0, False, (3, 0, 0)),
            *_evaluation(1, 0, True, (8, 1, 0)),
            *_evaluation(2, 1, True, (9, 7, 2)),
            *_evaluation(3, 2, True, (4, 5, 9)),
        ],
    }


def _evaluation(tick: int, current_task: int, task_end: bool, tenths: tuple[int, int, int]) -> Rows:
    """Tasks 0, 1 and 2 have 10, 20 and 40 holdout images, so a mean over tasks is not a mean over images."""
    shared = {"tick": tick, "current_task": current_task, "task_end": task_end}
    classes = rows(
        "task label correct total task_aware_correct",
        (0, "cat", 1, 1, 1),
        (0, "dog", tenths[0] - 1, 9, 8),
        (1, "fox", 2 * tenths[1], 20, 12),
        (2, "owl", 4 * tenths[2], 40, 36),
    )
    return [shared | row for row in classes]


def make_sweep(folder: Path, cells: list[tuple[dict[str, Any], int, int | str | None]]) -> Path:
    """Each cell has its values, its seed, and how many of ten images it got right, its error, or None if pending."""
    (folder / "results").mkdir(parents=True)
    listed = []
    for number, (values, seed, outcome) in enumerate(cells):
        listed.append({"name": (name := str(number)), "values": values, "seed": seed, "request": {}})
        if isinstance(outcome, int):
            tables = stream(["a"] * 10, ["a"] * outcome + ["b"] * (10 - outcome))
            result = {"summary": make_run(run_folder(folder, name), **tables).summary(), "error": None}
            result_file(folder, name).write_text(json.dumps(result))
        elif outcome:
            result_file(folder, name).write_text(json.dumps({"summary": {}, "error": outcome}))
    (folder / SWEEP_FILE).write_text(json.dumps({"format": FORMAT, "cells": listed}))
    return folder
