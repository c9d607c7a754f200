"""A format-1 run under a Lookback whose tables, ledger and state have grown."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lookback
from harness.audit import differences
from lookback._pipeline.control import _obey_here
from lookback.core import times
from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.formats.run_file import FORMAT
from lookback.core.formats.tables import FORMAT_1_COLUMNS, SCHEMAS
from lookback.core.settings.resuming import resumed_settings
from lookback.learner.control import mailbox
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.model.loading import saved_state
from lookback.learner.storage import ledger, migrations, parts
from lookback.learner.storage.compaction import compact
from lookback.learner.storage.folder import as_begun, open_store
from tests.learner.storage.test_checkpoint import Crash, fail, on_call
from tests.support import rows, run_embedded
from tests.support.later_version import grow_tables
from tests.support.stored_data import FIXTURES, REPLAYS

OLD = FIXTURES / "format-1"
RUN = Path("mlp")


@pytest.fixture(autouse=True)
def grown(tmp_path, monkeypatch):
    for name in ("data", "mlp", "watched", "sweep"):
        shutil.copytree(OLD / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    grow_tables(monkeypatch)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def plainly(folder, table):
    """The rows as pyarrow gives them with no option, once DuckDB is seen to agree."""
    rows = pq.read_table(folder / table)
    assert pa.table(duckdb.sql(f"FROM '{folder / table}/*.parquet'")).cast(rows.schema) == rows
    return rows


def test_the_columns_of_format_1_lead_each_table():
    stored = {path.parent.name: pq.read_schema(path) for path in (OLD / "mlp").glob("*/part-00000000.parquet")}
    assert {table: len(schema) for table, schema in stored.items()} == FORMAT_1_COLUMNS
    for table, schema in stored.items():
        assert list(SCHEMAS[table])[: len(schema)] == list(schema)


@pytest.mark.parametrize("folder", ["mlp", "sweep/runs/er-seed0-119dd21700e5730e"], ids=["stopped", "finished"])
def test_an_old_run_reads_with_nulls_and_is_not_written_to(folder):
    before, run = contents(folder), lookback.open_run(folder)
    labels = run.table("labels")
    assert labels["later"].null_count == len(labels) > 0
    assert (len(run.table("later")), run.table("later").schema) == (0, SCHEMAS["later"])
    with run._open() as database:
        for view in ("predictions", "numbered", "labels"):
            counts = database.row(f"SELECT count(*) AS rows, count(later) AS filled FROM {view}")
            assert (counts["rows"] > 0, counts["filled"]) == (True, 0)
    assert saved_state(Path(folder))["classes"]
    assert contents(folder) == before


def test_plain_readers_see_the_new_columns_once_the_run_has_gone_on():
    old = len(plainly(RUN, "labels"))
    run_embedded(RUN, **REPLAYS["mlp"])
    later = plainly(RUN, "labels")["later"].to_pylist()
    assert later == [None] * old + ["new"] * (len(later) - old)
    assert later[-1] == "new"
    assert plainly(RUN, "later").column_names == SCHEMAS["later"].names
    with closing(sqlite3.connect(RUN / "checkpoint.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (FORMAT,)
    assert json.loads((RUN / "run.json").read_text())["format"] == FORMAT > 1


def test_readers_meet_the_same_rows_at_every_step_of_a_migration(monkeypatch):
    folder, publish, steps = Path("watched"), parts.publish, []
    before = {table: plainly(folder, table) for table in ("predictions", "labels")}
    summary = lookback.open_run(folder).summary()

    def publish_and_read(*arguments):
        publish(*arguments)
        steps.append(plainly(folder, "labels").column_names[-1])
        assert all(plainly(folder, table).select(old.column_names) == old for table, old in before.items())
        assert lookback.open_run(folder).summary() == summary

    monkeypatch.setattr(parts, "publish", publish_and_read)
    compact(folder)
    assert (steps[0], steps[-1]) == (before["labels"].column_names[-1], "later")


@pytest.mark.parametrize(
    ("owner", "step", "number"),
    [
        (migrations, "write_run_file", 1),
        (migrations, "upgrade_database", 1),
        (ledger.Ledger, "__init__", 2),
        (parts, "create_tables", 1),
        (parts, "stage", 3),
        (parts, "publish", 4),
        (migrations, "_apply", 2),
    ],
    ids=["at first", "after run.json", "in SQLite", "after SQLite", "between parts", "once staged", "in the state"],
)
def test_a_crash_at_any_step_of_a_migration_changes_nothing(monkeypatch, owner, step, number):
    undisturbed = run_embedded(shutil.copytree(RUN, Path("undisturbed")), **REPLAYS["mlp"])
    summary = lookback.open_run(RUN).summary()
    on_call(monkeypatch, owner, step, number, fail(Crash()))
    with pytest.raises(Crash):
        run_embedded(RUN, **REPLAYS["mlp"])
    assert lookback.open_run(RUN).summary() == summary
    assert len(plainly(RUN, "predictions")) == summary["images"]
    assert differences(undisturbed, run_embedded(RUN, **REPLAYS["mlp"])) == []


def test_the_ledger_gains_columns_indexes_and_tables_all_at_once_or_not_at_all(monkeypatch):
    def schema():
        with closing(sqlite3.connect(RUN / "checkpoint.sqlite")) as database:
            return database.execute("SELECT sql FROM sqlite_schema").fetchall()

    images, *others = ledger._SCHEMA
    more = "CREATE INDEX IF NOT EXISTS by_later ON images (later)", "CREATE TABLE IF NOT EXISTS kept (id TEXT)"
    before = schema()
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "_SCHEMA", (f"{images[:-1]}, later BLOB, tries INT NOT NULL DEFAULT 3)", *others, *more))
        on_call(patch, ledger.Ledger, "__init__", 2, fail(Crash()))
        with pytest.raises(Crash):
            compact(RUN)
        assert schema() == before
        with open_store(RUN) as store:
            query = "SELECT DISTINCT later, tries FROM images INDEXED BY by_later WHERE id NOT IN kept"
            assert store.database.execute(query).fetchall() == [(None, 3)]
    with pytest.raises(LookbackError, match=r"has unknown columns in images\. Upgrade"):
        compact(RUN)


def test_steps_reach_the_learner_a_rollback_and_readers_of_the_model(monkeypatch):
    folder, seen = Path("watched"), []
    monkeypatch.setattr(
        migrations,
        "CHECKPOINT_STEPS",
        [*migrations.CHECKPOINT_STEPS, lambda state: state["learner"].update(paused=True)],
    )
    monkeypatch.setattr(
        migrations, "SNAPSHOT_STEPS", [*migrations.SNAPSHOT_STEPS, lambda state: seen.append("held" in state)]
    )
    monkeypatch.setattr(
        migrations, "MODEL_STEPS", [*migrations.MODEL_STEPS, lambda model: seen.append(model.setdefault("later", 7))]
    )
    assert saved_state(folder)["later"] == 7
    seen.clear()
    (folder / mailbox.FOLDER).mkdir(exist_ok=True)
    mailbox.leave(folder, mailbox.Request(snapshot=list_snapshots(folder)[0].version, paused=False))
    _obey_here(folder)
    assert seen[-3:] == [7, True, 7]
    assert lookback.open_run(folder).table("actions")["action"].to_pylist()[-2:] == ["rollback", "resume"]


def test_a_refused_folder_stays_in_its_format():
    max((RUN / "labels").iterdir()).unlink()
    with pytest.raises(DamagedRunError, match="is missing"):
        compact(RUN)
    assert (RUN / "run.json").read_bytes() == (OLD / "mlp/run.json").read_bytes()


@pytest.mark.parametrize(
    ("migrated", "change", "words"),
    [
        (False, lambda rows: rows.drop_columns("predicted"), r"damaged \(it has no column predicted"),
        (True, lambda rows: rows.drop_columns("later"), r"damaged \(it has no column later"),
        (False, lambda rows: rows.set_column(1, "tick", rows["id"]), r"damaged \(its column tick holds string"),
        (True, lambda rows: rows.replace_schema_metadata({"columns": "99"}), "does not know. Upgrade"),
    ],
)
def test_a_part_must_have_the_columns_that_it_was_written_with(migrated, change, words):
    if migrated:
        compact(RUN)
    part = max((RUN / "labels").iterdir())
    pq.write_table(change(pq.read_table(part)), part)
    with pytest.raises(LookbackError, match=words):
        lookback.open_run(RUN).summary()


def test_a_new_table_that_a_finished_run_wrote_must_be_there():
    shutil.rmtree(run_embedded(RUN, **REPLAYS["mlp"]) / "later")
    with pytest.raises(DamagedRunError, match="later is missing"):
        lookback.open_run(RUN).summary()


def test_an_id_that_format_1_saw_reused_stays_ambiguous(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1/live/run", tmp_path / "run")
    reused, other = (row["id"] for row in rows(folder, "predictions")[:2])
    part = max(folder.glob("rejected/*.parquet"))
    listed = pq.read_table(part)
    conflicts = [row | {"id": reused, "stage": "learner", "reason": "conflict"} for row in listed.to_pylist()]
    pq.write_table(pa.Table.from_pylist(conflicts, listed.schema), part)
    with open_store(folder) as store:
        entries = store.ledger.find([reused, other])
    assert [entries[id_].is_ambiguous_at(times.now()) for id_ in (reused, other)] == [True, False]


def test_a_command_may_name_a_promoted_model_that_is_older_than_a_setting(monkeypatch):
    kind = {"classifier": "lda", "backbone": "random"}
    monkeypatch.setattr("lookback.learner.storage.folder.saved_outline", lambda _: {"model": {"kind": kind}})
    settings = resumed_settings({"out": str(RUN)} | {f"model.{name}": value for name, value in kind.items()})
    assert as_begun(settings, RUN).model.classifier == "mlp"
