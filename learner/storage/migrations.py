"""Brings what an earlier Lookback stored up to date. CONTRIBUTING.md says how to add to it.

Each step looks at what is stored, not at a version number, and does nothing if its work is done.
So after a crash the steps simply run again, and a folder from any commit between two releases opens too.
"""

import contextlib
import logging
import math
import sqlite3
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lookback.core.errors import LookbackError
from lookback.core.formats.parts import dropped_rows, lacks_columns, open_part, part_names, read_part, table_of
from lookback.core.formats.run_file import FORMAT, RUN_FILE, read_run_file, write_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.learner.storage import parts

logger = logging.getLogger(__name__)

State = dict[str, Any]
Step = Callable[[State], object]
"""Changes an unpacked state in place. It must leave a state that is already up to date as it is."""


def _move_label_counts(state: State) -> None:
    """Format 1 counted labels outside the model, and gave each class that came with the model one more."""
    learner = state["learner"]
    if (standing := learner.pop("standing", None)) is not None and (model := learner["model"]):
        counts = dict(standing)
        extra = sum(counts.values()) - learner["metrics"]["totals"].get("labeled", 0)
        # A replay did not count its last labels, so a class that is missing from the counts stays active too.
        inherited = {name for at, name in enumerate(model["classes"]) if at < extra or name not in counts}
        labels = [(name, count - (name in inherited)) for name, count in counts.items()]
        model |= {"inherited": sorted(inherited), "labels": labels}


def _widen_estimator(state: State) -> None:
    """Format 1 kept the latest estimates themselves, and not when each block's labels came."""
    estimator = state["learner"]["estimator"]
    if "labels" not in estimator:
        estimator |= {"labels": 0, "stretches": [(block, [*sums, 0]) for block, sums in estimator["stretches"]]}
        if isinstance(estimates := estimator["recent"], np.ndarray):  # An outline has no arrays.
            sureness = np.arcsinh(np.log((estimates + 1e-9) / (1 - estimates + 1e-9)))
            estimator["recent"] = np.array([sureness, np.ones_like(sureness), estimates])


def _add_answers(state: State) -> None:
    """Format 1 did not count the plain answers apart from the posteriors, which are the nearest that it has."""
    if tracker := state.get("tracker"):  # A rebuilt model that waits for its promotion has none.
        tracker.setdefault("answers", tracker["sums"])


def _add_class_history(model: State) -> None:
    if model:
        model |= {"kind": None, "inherited": None, "labels": [], "renames": []} | model


def _add_ranges(model: State) -> None:
    if model:
        model.setdefault("ranges", {"setting": "full", "found": {}})


CHECKPOINT_STEPS: list[Step] = [
    lambda state: state["learner"]["metrics"].setdefault("skew", 0),
    _move_label_counts,
    lambda state: state["learner"]["metrics"].setdefault("archive", (None, 0)),
    lambda state: state["learner"].setdefault("keeper", None),
    lambda state: state["learner"]["trainer"].setdefault("curriculum", None),
    _widen_estimator,
    lambda state: state["learner"].setdefault("novelty", None),
    lambda state: state["learner"].setdefault("alerts", None),
    lambda state: state["learner"].setdefault("asking", dict.fromkeys(["queue", "scores", "asker"])),
    lambda state: state.setdefault("clerk", None),
    lambda state: _add_answers(state["learner"]),
]
"""Each gets the whole state of a checkpoint."""
SNAPSHOT_STEPS: list[Step] = [
    lambda state: state.setdefault("erased", []),
    _add_answers,
]
"""Each gets the whole state of a snapshot."""
MODEL_STEPS: list[Step] = [_add_class_history, _add_ranges]
"""Each gets the model's state, from a checkpoint or a snapshot, after the steps above."""


def upgrade_checkpoint(state: State) -> State:
    """Change only the copy in memory, so that readers need not write. The learner's next checkpoint saves it."""
    _apply(CHECKPOINT_STEPS, state)
    _apply(MODEL_STEPS, state["learner"]["model"])
    return state


def upgrade_snapshot(state: State) -> State:
    """Change only the copy in memory."""
    _apply(SNAPSHOT_STEPS, state)
    _apply(MODEL_STEPS, state["model"])
    return state


def _apply(steps: list[Step], state: State) -> None:
    for step in steps:
        step(state)


def upgrade_run_file(folder: Path) -> None:
    """Raise the format before anything else changes, so that an earlier Lookback asks to be upgraded."""
    if (folder / RUN_FILE).exists() and (run := read_run_file(folder))["format"] != FORMAT:
        logger.info("Bringing %s from format %s to format %d", folder, run["format"], FORMAT)
        write_run_file(folder, run)


def upgrade_database(database: sqlite3.Connection, create: Callable[[sqlite3.Connection], object], path: Path) -> None:
    """Give the database the tables, columns and indexes that `create` gives an empty one, in one transaction."""
    with contextlib.closing(sqlite3.connect(":memory:")) as new, database:
        create(new)
        database.execute("BEGIN IMMEDIATE")
        for (table,) in new.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
            wanted, found = _columns(new, table), _columns(database, table)
            if list(found) != list(wanted)[: len(found)]:
                raise LookbackError(f"{path} has unknown columns in {table}. Upgrade Lookback.")
            for name in list(wanted)[len(found) :] if found else ():
                database.execute(f'ALTER TABLE {table} ADD COLUMN "{name}" {wanted[name]}')
                if fill := _FILL_NEW_COLUMN.get((table, name)):
                    fill(database, path.parent)
        create(database)
        if database.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
            database.execute(f"PRAGMA user_version = {FORMAT}")


def _note_earlier_conflicts(database: sqlite3.Connection, folder: Path) -> None:
    """Format 1 listed a reused id only in the table `rejected`, with no date. Any later label for it is ambiguous."""
    for name in part_names(folder):
        if table_of(name) == "rejected":
            rows = read_part(folder / name, "rejected").to_pylist()
            ids = [row["id"] for row in rows if (row["stage"], row["reason"]) == ("learner", "conflict")]
            database.executemany("UPDATE images SET reused = 0 WHERE id = ?", zip(ids))


def _name_earlier_answers(database: sqlite3.Connection, folder: Path) -> None:
    """Format 1 kept an answer as its index, which may now pass to another class."""
    classes = "SELECT json_extract(state, '$.learner.model.classes') FROM checkpoint"
    if (row := database.execute(classes).fetchone()) and row[0]:
        database.execute(
            "UPDATE images SET answer = json_extract(?, '$[' || predicted || ']') WHERE predicted IS NOT NULL", row
        )


def _recall_watched_photos(database: sqlite3.Connection, folder: Path) -> None:
    """Format 1 pruned old ids, but a watched photo may now come again with its label, and must not count twice.

    What was pruned is made again from the tables. They hold neither the digest nor the scores.
    """
    if not (folder / RUN_FILE).exists() or not read_run_file(folder)["settings"]["watch"]:
        return
    recall = "INSERT OR IGNORE INTO images (id, answer, source, scores, revisions) VALUES (?, ?, ?, ?, 0)"
    relabel = "UPDATE images SET label = ?, label_time = ?, revisions = ? + 1 WHERE id = ? AND digest IS NULL"
    even_odds = array("f", [math.log(0.5)] * 2).tobytes()
    for name in sorted(part_names(folder), key=lambda name: (table_of(name) == "labels", name)):
        if table_of(name) == "predictions":
            rows = read_part(folder / name, "predictions").to_pylist()
            database.executemany(recall, [(row["id"], row["predicted"], row["source"], even_odds) for row in rows])
        elif table_of(name) == "labels":
            part = read_part(folder / name, "labels")
            columns = part["label"], part["time"].cast("int64"), part["revision"], part["id"]
            database.executemany(relabel, zip(*(column.to_pylist() for column in columns), strict=True))


_FILL_NEW_COLUMN = {
    ("images", "reused"): _note_earlier_conflicts,
    ("images", "answer"): _name_earlier_answers,
    ("images", "slot"): _recall_watched_photos,
}
"""For a table and a column, what gives old rows their values, in the transaction that adds the column."""


def _columns(database: sqlite3.Connection, table: str) -> dict[str, str]:
    """Each column's definition by its name, in order. Empty if there is no such table."""
    return {
        name: kind + " NOT NULL" * required + ("" if default is None else f" DEFAULT {default}")
        for _, name, kind, required, default, _ in database.execute(f"PRAGMA table_info({table})")
    }


def upgrade_tables(folder: Path) -> None:
    """Rewrite old parts with nulls in the new columns. Each is replaced in one step, under its own name.

    DuckDB and pyarrow take a table's columns from its first part, and DuckDB refuses a later part that lacks one.
    So the first part is rewritten last. Once it has every column, all parts do.
    """
    names = sorted(part_names(folder))
    for table in SCHEMAS:
        own = [name for name in names if table_of(name) == table]
        if own and _is_old(folder, own[0]):
            logger.info("Adding columns to the %s parts of %s", f"{len(own):,}", folder / table)
            for name in reversed(own):
                if _is_old(folder, name):
                    with open_part(folder / name, table) as file:
                        dropped = dropped_rows(file)
                    parts.write(parts.staged_path(folder, name), read_part(folder / name, table), dropped)
                    parts.publish(folder, [name])


def _is_old(folder: Path, name: str) -> bool:
    with open_part(folder / name, table_of(name)) as file:
        return lacks_columns(file, table_of(name))
