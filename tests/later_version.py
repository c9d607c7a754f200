"""Makes this process behave as a later Lookback would, whose stored formats have grown."""

import pyarrow as pa

from lookback.core import tables
from lookback.learner.rows import Rows

_GROWN = ("predictions", "labels")


def grow_tables(monkeypatch):
    """Add a table `later`, and a column `later` to two others. The learner writes "new" in that column."""
    added = {"later": (pa.string(), "Added later")}
    for table in _GROWN:
        columns = {field.name: (field.type, field.metadata[b"meaning"]) for field in tables.SCHEMAS[table]}
        monkeypatch.setitem(tables.SCHEMAS, table, tables._table("row", **columns, **added))
    monkeypatch.setitem(tables.SCHEMAS, "later", tables._table("row", **added))
    drain = Rows.drain

    def drain_with_the_column(rows):
        for table in _GROWN:
            rows[table][:] = [(*row, "new") for row in rows[table]]
        return drain(rows)

    monkeypatch.setattr(Rows, "drain", drain_with_the_column)
