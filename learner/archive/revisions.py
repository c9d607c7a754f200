"""Changes to the whole archive at once, in SQL. Each needs an archive with no unwritten change."""

import json
import sqlite3
from collections.abc import Iterable

from lookback.learner.archive.archive import Archive
from lookback.learner.archive.records import FAILED, FILES, INPUTS, ROW_BYTES, TABLES, UNDONE, Record

_KEEP_LESSONS = "INSERT OR REPLACE INTO earlier_lessons SELECT slot, version, learned FROM examples WHERE version > :to"
_LEARNED_THEN = """(
    SELECT learned FROM earlier_lessons AS lesson WHERE lesson.slot = examples.slot AND lesson.version <= :to
    ORDER BY lesson.version DESC LIMIT 1)"""


def rename(archive: Archive, renames: list[tuple[str, str]]) -> None:
    for old, new in renames:
        for table, column in (("examples", "label"), ("examples", "learned"), ("earlier_lessons", "learned")):
            archive.database.execute(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", (new, old))
    archive.load()


def roll_back(archive: Archive, to: int, taken: int, version: int) -> None:
    """Say that `version` has learned what the version `to` had, and undo the labels that came after `taken`."""
    values = {"to": to, "taken": taken, "version": version}
    archive.database.execute(_KEEP_LESSONS, values)
    archive.database.execute(
        f"UPDATE examples SET version = :version, learned = {_LEARNED_THEN} WHERE version > :to", values
    )
    archive.database.execute(
        f"UPDATE examples SET hold = iif(learned IS label, 0, {UNDONE}) WHERE hold = {UNDONE} OR changed > :taken",
        values,
    )
    archive.load()


def learned_at(archive: Archive, record: Record, version: int) -> str | None:
    """The class as which an earlier model version had learned the image."""
    if record.version <= version:
        return record.learned
    query = f"SELECT {_LEARNED_THEN} FROM examples WHERE slot = :slot"
    name: str | None = archive.database.execute(query, {"to": version, "slot": record.slot}).fetchone()[0]
    return name


def confirm(archive: Archive, now: int, ids: list[str], classes: list[str]) -> int:
    """Let undone labels be learned: those of these images and classes, or all if none is named. Returns how many."""
    update = "UPDATE examples SET hold = 0, changed = ? WHERE hold"
    count = 0 if ids or classes else archive.database.execute(update, [now]).rowcount
    for column, names in (("id", ids), ("label", classes)):
        if names:
            among = f"{column} IN (SELECT value FROM json_each(?))"
            count += archive.database.execute(f"{update} AND {among}", [now, json.dumps(names)]).rowcount
    archive.load()
    return count


def find(archive: Archive, ids: list[str]) -> list[Record]:
    query = "SELECT * FROM examples WHERE id IN (SELECT value FROM json_each(?))"
    return [Record(*row) for row in archive.database.execute(query, [json.dumps(ids)])]


def empty(archive: Archive) -> None:
    """Drop every image of a finished run, and give the space back."""
    if len(archive):
        with archive.database as database:
            for table in TABLES:
                database.execute(f"DELETE FROM {table}")
        database.execute("VACUUM")
        archive.load()


def adopt_lessons(archive: Archive, theirs: sqlite3.Connection, version: int) -> None:
    """Say that `version` has learned what another archive's model has."""
    database = archive.database
    database.execute(_KEEP_LESSONS, {"to": 0})
    database.execute("UPDATE examples SET learned = NULL, version = ?", [version])
    lessons = theirs.execute("SELECT learned, slot FROM examples WHERE learned IS NOT NULL")
    database.executemany("UPDATE examples SET learned = ? WHERE slot = ?", lessons)
    archive.load()


def change_encoder(archive: Archive, old: str, new: str, inputs: Iterable[tuple[int, bytes]]) -> None:
    """Give the images that the last model failed on to the next. `old` and `new` are the two encoders' recipes.

    If those differ, `inputs` replace the stored ones, and the others are computed when needed. An input that has no
    file is put by, in case its encoder comes back. Follow this with `roll_back` or `adopt_lessons`.
    """
    database = archive.database
    database.execute(f"UPDATE examples SET hold = 0 WHERE hold = {FAILED}")
    if old == new:
        return
    alone = f"SELECT slot, ?, data FROM {INPUTS} WHERE slot NOT IN (SELECT slot FROM {FILES})"
    database.execute(f"INSERT OR IGNORE INTO spare_inputs {alone}", [old])
    database.execute(f"DELETE FROM {INPUTS}")
    database.executemany(f"INSERT INTO {INPUTS} SELECT slot, ?2 FROM examples WHERE slot = ?1", inputs)
    database.execute(f"INSERT OR IGNORE INTO {INPUTS} SELECT slot, data FROM spare_inputs WHERE recipe = ?", [new])
    sizes = [f"coalesce((SELECT length(data) FROM {table} WHERE slot = examples.slot), 0)" for table in (FILES, INPUTS)]
    database.execute(f"UPDATE examples SET size = {ROW_BYTES} + {' + '.join(sizes)}")
