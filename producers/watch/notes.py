"""Single facts that a watcher remembers across restarts."""

import sqlite3


class Notes:
    """A note is committed with the watcher's other state."""

    def __init__(self, database: sqlite3.Connection) -> None:
        database.execute("CREATE TABLE IF NOT EXISTS watched_notes (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
        self._database = database
        self._values: dict[str, str] = dict(database.execute("SELECT name, value FROM watched_notes"))

    def get(self, name: str) -> str | None:
        return self._values.get(name)

    def set(self, name: str, value: str) -> None:
        if self._values.get(name) != value:
            self._values[name] = value
            self._database.execute("REPLACE INTO watched_notes VALUES (?, ?)", [name, value])
