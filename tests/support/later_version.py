"""Makes this process behave as a later Lookback would, whose stored formats have grown."""

import contextlib
import sys

import pyarrow as pa
import pytest
from pydantic.fields import FieldInfo

from lookback.core.formats import tables
from lookback.core.settings import defaults
from lookback.core.settings.defaults import UNSET, Added, Changed
from lookback.core.settings.loading import PRESETS
from lookback.core.settings.schema import Settings
from lookback.learner.storage.rows import Rows

PROGRAM = [sys.executable, "-m", "tests.support.later_version"]
"""The command line of that Lookback."""
_GROWN = ("predictions", "labels")
_DEFAULTS = {"pool.size": 99, "model.classifier": "cnn", "wait": "13w", "files.timezone": "Europe/Paris", "seed": 5}


def grow_tables(monkeypatch):
    """Add a table `later`, and a column `later` to two others. The learner writes "new" in that column."""
    column = pa.field("later", pa.string(), metadata={"meaning": "Added later"})
    for table in (*_GROWN, "later"):
        fields = [*tables.SCHEMAS.get(table, ()), column]
        monkeypatch.setitem(tables.SCHEMAS, table, pa.schema(fields, {"row": "row", "columns": str(len(fields))}))
    drain = Rows.drain

    def drain_with_the_column(rows):
        for table in _GROWN:
            waiting = rows.of(tables.ROW_TYPES[table])
            waiting[:] = [(*row, "new") for row in waiting]
        return drain(rows)

    monkeypatch.setattr(Rows, "drain", drain_with_the_column)


@contextlib.contextmanager
def grown_settings():
    """Add `pool.later` and `decision.later`, change some defaults and a preset, and record all that."""
    try:
        with pytest.MonkeyPatch.context() as patch:
            changes = [Added("pool.later", False, True), Added("decision.later", 0, 1)]
            for name, _, now in changes:
                fields, key = _place(name)
                patch.setitem(fields, key, FieldInfo(annotation=type(now), default=now))
            for name, now in _DEFAULTS.items():
                fields, key = _place(name)
                changes.append(Changed(name, fields[key].default, now))
                patch.setattr(fields[key], "default", now)
            patch.setitem(PRESETS, "pixels", PRESETS["pixels"] | {"tick": "1s"})
            changes.append(Changed("tick", UNSET, "1s", preset="pixels"))
            patch.setattr(defaults, "CHANGES", [*defaults.CHANGES, *changes])
            _rebuild()
            yield
    finally:
        _rebuild()


def _place(name):
    section, _, key = name.rpartition(".")
    return (Settings.model_fields[section].annotation if section else Settings).model_fields, key


def _rebuild():
    for name in ("pool", "decision", "model", "files"):
        field = Settings.model_fields[name]
        field.annotation.model_rebuild(force=True)
        field.default = field.annotation()
    Settings.model_rebuild(force=True)


@contextlib.contextmanager
def later_version():
    with pytest.MonkeyPatch.context() as patch, grown_settings():
        grow_tables(patch)
        yield


if __name__ == "__main__":
    from lookback.cli.app import main

    with later_version():
        main()
