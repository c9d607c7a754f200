"""The learner's state in the checkpoint's database.

The table `checkpoint` has the last *whole* state. A live run's later checkpoints are *light*: they leave out the
classifier, the references of novelty and the last images, which are large, and hold only what changed in the rest.
After a crash, the archive teaches the model again what it had learned since the whole state.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lookback.learner.storage import deltas
from lookback.learner.storage.migrations import State, upgrade_checkpoint

if TYPE_CHECKING:  # That module imports torch.
    from lookback.learner.storage.packing import Packed

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS checkpoint (id INTEGER PRIMARY KEY, number INTEGER, state TEXT, arrays BLOB)",
    "CREATE TABLE IF NOT EXISTS light_states (number INTEGER PRIMARY KEY, state BLOB, arrays BLOB)",
)
_LONGEST_SERIES, _MOST_BYTES_A_SERIES = 64, 2 << 20


class StateWriter:
    def __init__(self) -> None:
        self._count = self._bytes = 0
        self._texts, self._arrays = deltas.Encoder(), deltas.Encoder()

    def write(self, database: sqlite3.Connection, number: int, state: "Packed", is_whole: bool) -> None:
        if is_whole or self._count >= _LONGEST_SERIES or self._bytes > _MOST_BYTES_A_SERIES:
            self._count = self._bytes = 0
        if not self._count:
            self._texts, self._arrays = deltas.Encoder(), deltas.Encoder()
            database.execute("DELETE FROM light_states")
        if is_whole:
            row = number, state.text, state.archive()
            database.execute("INSERT OR REPLACE INTO checkpoint VALUES (1, ?, ?, ?)", row)
        else:
            text, arrays = self._texts.encode(state.text.encode()), self._arrays.encode(state.archive())
            database.execute("INSERT INTO light_states VALUES (?, ?, ?)", (number, text, arrays))
            self._count, self._bytes = self._count + 1, self._bytes + len(text) + len(arrays)


def last_number(database: sqlite3.Connection) -> int:
    query = "SELECT max(number) FROM (SELECT number FROM checkpoint UNION ALL SELECT number FROM light_states)"
    return int(database.execute(query).fetchone()[0] or 0)


def without_large_parts(state: State) -> State:
    learner = state["learner"]
    model = learner["model"] and learner["model"] | {"classifier": None}
    trainer = learner["trainer"] | {"unlabeled": []}
    return state | {"learner": learner | {"model": model, "novelty": None, "trainer": trainer}}


def read_state(database: sqlite3.Connection) -> State:
    """The state at the last checkpoint, or nothing if there is none.

    If its model is from an earlier, whole checkpoint, `reached_version` is the version that the learner had reached.
    """
    from lookback.learner.storage.packing import unpack

    return _read(database, "state, arrays", unpack)


def read_outline(database: sqlite3.Connection) -> State:
    """As `read_state`, without the arrays."""
    return _read(database, "state", json.loads)


def _read(database: sqlite3.Connection, columns: str, parse: Callable[..., Any]) -> State:
    database.execute("SAVEPOINT reading")  # Both tables must be read at the same moment.
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_schema")}
    whole, light = (
        database.execute(f"SELECT {columns} FROM {table} ORDER BY rowid").fetchall() if table in tables else []
        for table in ("checkpoint", "light_states")
    )
    database.execute("RELEASE reading")
    if not whole:
        return {}
    state: State = parse(*whole[0])
    if light:
        try:
            later = parse(*map(deltas.decode, zip(*light, strict=True)))
        except zlib.error as error:
            raise _damaged(error) from None
        state = _completed(later, state["learner"])
    return upgrade_checkpoint(state)


def _damaged(cause: Exception) -> sqlite3.DatabaseError:
    error = sqlite3.DatabaseError(cause)
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def _completed(light: State, earlier: State) -> State:
    light["learner"]["novelty"] = earlier["novelty"]
    light["learner"]["trainer"]["unlabeled"] = earlier["trainer"]["unlabeled"]
    if model := light["learner"]["model"]:
        if model["version"] != earlier["model"]["version"]:
            light["reached_version"] = model["version"]
        model |= {name: earlier["model"][name] for name in ("classifier", "version")}
    return light
