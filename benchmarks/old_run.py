"""Makes up the folder of a live run that has taken one photo a second for many days.

A real run of two minutes gives the model and the settings. Its tables are then replaced by the parts that the learner's
own merging rule leaves, and its ledger and archive are filled. One photo in ten has a label, and the others expire.
"""

import contextlib
import json
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from harness import camera
from lookback.analysis.dashboard.overview import Overview
from lookback.core.formats.parts import part_name, part_numbers, part_paths, table_of
from lookback.core.formats.tables import SCHEMAS
from lookback.core.times import SECOND, now
from lookback.learner.storage import merging, parts
from lookback.learner.storage.checkpoint import CHECKPOINT
from lookback.learner.storage.merging import Listed

DAY, LABEL_EVERY = 86_400, 10
_A_CHECKPOINT, _TICKS, _WAIT, _DELAY = 5, 10, 90 * DAY, 60
_LEDGER, _ARCHIVED = 3 * _WAIT, 100_000
"""An image that gets no label stays in the ledger for its wait, and then for twice as long."""
_TABLES = ("expired", "labels", "metrics", "predictions", "updates")
_HEX = np.frombuffer("".join(f"{byte:02x}" for byte in range(256)).encode(), np.uint16)
_Numbers = NDArray[np.int64]


def merged_parts(seconds: int) -> list[Listed]:
    """Old checkpoints enter as blocks that are already merged, which saves time and ends in the same parts."""
    last, step, listed = seconds // _A_CHECKPOINT, merging.BLOCKS[1], list[Listed]()
    old = max(last // step - 1, 0) * step
    spans = [(end - step + 1, end) for end in range(step, old + 1, step)] + [(n, n) for n in range(old + 1, last + 1)]
    for first, end in spans:
        for table in _TABLES:
            if rows := _count(table, first, end):
                listed.append(Listed(part_name(table, first, end if end > first else None), rows, None))
        if end % merging.BLOCKS[2] == 0 or (end > old and end % merging.BLOCKS[0] == merging.LAG):
            for merge in merging.due_merges(sorted(listed), end, None):
                listed = [*{*listed} - {*merge.old}, merge.new]
    return sorted(listed)


def _count(table: str, first: int, last: int) -> int:
    return len(_images(table, first, last))


def _images(table: str, first: int, last: int) -> _Numbers:
    """The numbers of the images that have a row in these checkpoints' part."""
    late = {"expired": _WAIT, "labels": _DELAY, "updates": _DELAY}.get(table, 0)
    numbers = np.arange(max((first - 1) * _A_CHECKPOINT - late, 0), max(last * _A_CHECKPOINT - late, 0))
    return numbers[(numbers % LABEL_EVERY == 0) != (table == "expired")] if late else numbers


def _mixed(numbers: _Numbers, seed: int) -> NDArray[np.uint64]:
    mixed = numbers.astype(np.uint64) + np.uint64(seed << 40)
    for _ in range(2):
        mixed *= np.uint64(0xBF58476D1CE4E5B9)
        mixed ^= mixed >> np.uint64(29)
    return mixed


def _rows(table: str, numbers: _Numbers, began: int) -> pa.Table:
    def names(prefix: str, count: int, indices: _Numbers) -> pa.Array:
        return pa.array([f"{prefix}-{index}" for index in range(count)]).take(indices % count)

    def share(seed: int) -> NDArray[np.float64]:
        return (_mixed(numbers, seed) / 2.0**64).astype(np.float32).astype(np.float64)

    def columns() -> Iterator[dict[str, object]]:
        ticks, times = numbers * _TICKS, began + numbers * SECOND
        if table in ("metrics", "updates"):
            labels, versions = (numbers % LABEL_EVERY == 0) * (numbers >= 2 * _DELAY), numbers // LABEL_EVERY
            yield {"tick": ticks, "time": times, "images": np.ones_like(numbers), "labels": labels * 1}
            yield {"updates": labels * 1, "model_version": versions, "estimated_accuracy": share(3), "loss": share(4)}
            return
        random = np.stack([_mixed(numbers, 1), _mixed(numbers, 2)], axis=1).view(np.uint8)
        yield {"id": pa.array(_HEX[random].view("S32").ravel()), "tick": ticks, "time": times}
        kinds = (share(5) * camera.CLASSES).astype(np.int64)
        yield {"predicted": names("class", camera.CLASSES, kinds + (share(6) > 0.8))}
        if table == "predictions":
            yield {"source": names("camera", camera.SOURCES, numbers), "model_version": numbers // LABEL_EVERY}
            yield {"blind": names("class", camera.CLASSES, numbers // LABEL_EVERY), "unknown": numbers < 0}
            yield {"confidence": share(7), "estimate": share(8), "novelty": share(9)}
        elif table == "labels":
            yield {"label": names("class", camera.CLASSES, kinds), "image_time": times, "loss": share(7)}
            yield {"delay_s": share(8) + _DELAY, "revision": numbers * 0, "tick": ticks + _DELAY * _TICKS}
        else:
            yield {"kind": pa.repeat("image", len(numbers)), "reason": pa.repeat("no_label", len(numbers))}

    given = {name: column for some in columns() for name, column in some.items()}
    filled = {
        field.name: given.get(field.name, numbers * 0 if field.type == pa.int64() else pa.nulls(len(numbers)))
        for field in SCHEMAS[table]
    }
    return pa.table(filled).cast(SCHEMAS[table])


def make_tables(folder: Path, seconds: int) -> None:
    shutil.rmtree(run := folder / "run", ignore_errors=True)
    camera.run(folder, camera.Camera(1, lambda link: link.images >= 120))
    began, listed = now() - seconds * SECOND, merged_parts(seconds)
    for table in SCHEMAS:
        shutil.rmtree(run / table)
    parts.create_tables(run)
    for name, _, _ in listed:
        parts.write(run / name, _rows(table_of(name), _images(table_of(name), *part_numbers(name)), began))
    with contextlib.closing(sqlite3.connect(run / CHECKPOINT)) as database, database:
        database.execute("DELETE FROM parts")
        database.executemany("INSERT INTO parts VALUES (?, ?, ?)", listed)
        state = json.loads(database.execute("SELECT state FROM checkpoint").fetchone()[0])
        state |= {"origin": state["origin"] - seconds * SECOND, "next_tick": state["next_tick"] + seconds * _TICKS}
        database.execute("UPDATE checkpoint SET number = ?, state = ?", (seconds // _A_CHECKPOINT, json.dumps(state)))


def fill_checkpoint(folder: Path, seconds: int) -> None:
    """The made-up entries are copies of a real one. Their ids are spread evenly, and in order to save time."""
    counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1)"
    with contextlib.closing(sqlite3.connect(folder / "run" / CHECKPOINT)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        kept = "digest, scores, revisions, sureness, estimate, stretch, time, answer, source"
        database.execute(
            f"{counting} INSERT INTO images (id, settled, {kept}) SELECT printf('%08x%024x', i * ?2, i), "
            f"{now()} + i, {kept} "
            "FROM (SELECT * FROM images ORDER BY time DESC LIMIT 1) CROSS JOIN n",
            [entries := min(seconds, _LEDGER), 2**32 // (entries + 1)],
        )
        (real,) = database.execute("SELECT max(slot) FROM examples").fetchone()
        copies = {
            "examples": "printf('%032x', i), time, source, digest, size, age_from, loss, label, changed, 0, label, 1",
            "example_files": "data",
        }
        archived = min(seconds // LABEL_EVERY, _ARCHIVED)
        for table, columns in copies.items():
            database.execute(
                f"{counting} INSERT INTO {table} SELECT {real} + i, {columns} FROM n "
                f"JOIN {table} ON slot = i % {real} + 1",
                [archived],
            )
        next_slot = "json_set(state, '$.learner.keeper.next_slot', ?)"
        database.execute(f"UPDATE checkpoint SET state = {next_slot}", [real + archived])
        database.commit()


def make_overview(folder: Path, seconds: int) -> None:
    """A learner keeps this file up to date as it goes. Its size is fixed, so a sample of the rows fills it too."""
    run, began = folder / "run", now() - seconds * SECOND
    overview = Overview(run, lambda ids: dict.fromkeys(ids, "camera-0"))
    for table in ("predictions", "labels", "metrics", "updates", "expired"):
        for path in part_paths(run, table)[1:]:
            numbers = _images(table, *part_numbers(path))
            overview.add(part_numbers(path)[1], {table: _rows(table, numbers[:: len(numbers) // 2000 | 1], began)})
    overview.write(run)


STEPS = (make_tables, fill_checkpoint, make_overview)
