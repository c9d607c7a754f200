"""Time `lookback report` on a made-up run of ten million predictions, beside a plain DuckDB scan of the same files.

The run is a hard one: ids are 32 random hex digits, and it has 1,000 classes, 5,000 sources and corrected labels.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks import measure
from lookback.core.formats.parts import part_name
from lookback.core.formats.run_file import write_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.core.settings.schema import Settings
from lookback.learner.storage import parts

BATCH, CLASSES, SOURCES, TASKS = 32, 1000, 5000, 10
PART = 64_000
"""Images per part: about what a fast learner writes between two checkpoints."""

_IMAGES = f"""
CREATE OR REPLACE TABLE images AS
SELECT i, md5(i::TEXT) AS id, i // {BATCH} AS tick, to_timestamp(tick / 10) AS time, i * {TASKS} // $total AS task,
    'class-' || task * {CLASSES // TASKS} + hash(i, 1) % {CLASSES // TASKS} AS label,
    'class-' || hash(i, 2) % {CLASSES} AS wrong, hash(i, 3) % 1000 / 1000 AS luck,
    exp(hash(i, 4) % 1000 / 200 + hash(i, 5) % 1000 / 200) AS delay_s, i * {TASKS} % $total / $total AS progress,
    if(luck < 0.3 + 0.6 * progress ** 0.3, label, wrong) AS predicted
FROM range($start, $stop) AS numbers(i)
"""
_TABLES = {
    "predictions": f"""
        SELECT id, tick, time, 'camera-' || hash(i, 6) % {SOURCES},
            predicted, luck, tick, wrong, luck, luck, false FROM images""",
    "truth": "SELECT id, label, task, time, predicted = label FROM images",
    "labels": """
        SELECT id, tick, time, if(i % 100 = 1, wrong, label), delay_s, luck, 0, NULL, time, predicted
        FROM images WHERE i % 50 > 0
        UNION ALL SELECT id, tick, time, label, delay_s, luck, 1, wrong, time, predicted
        FROM images WHERE i % 100 = 1""",
    "expired": "SELECT id, 'image', time, 'no_label' FROM images WHERE i % 100 = 0",
    "updates": f"SELECT tick, tick + 1, luck, 4096, delay_s, {BATCH}, {BATCH}, 7, 0 FROM images WHERE i % {BATCH} = 0",
    "metrics": f"""
        SELECT tick, time, 320, 314, luck, delay_s, 10, 1.0, 4064, delay_s, 0, 0, 0, luck, 0.02, 0, i, 0, luck < 0.9, 0
        FROM images WHERE i % {BATCH * 10} = 0""",
}
_HOLDOUT = f"""
SELECT (ended + 1) * $total // {TASKS * BATCH} - 1, label // {CLASSES // TASKS} AS task, 'class-' || label,
    if(task > ended, 0, 45 - 3 * (ended - task)), 50, 47, ended, true
FROM range({TASKS}) AS ends(ended), range({CLASSES}) AS labels(label)
"""
_SCAN = """
import duckdb, sys
duckdb.sql("SET enable_progress_bar = false")
for table in ("predictions", "truth", "labels"):
    duckdb.read_parquet(f"{sys.argv[1]}/{table}/*.parquet").aggregate("max(hash(COLUMNS(*)))").fetchall()
"""


def synthesize(folder: Path, predictions: int) -> None:
    def write(table: str, number: int, rows: pa.Table) -> None:
        (folder / table).mkdir(parents=True, exist_ok=True)
        rows = rows.rename_columns(SCHEMAS[table].names).cast(SCHEMAS[table])
        parts.write(folder / part_name(table, number), rows)

    for table, schema in SCHEMAS.items():
        write(table, 0, schema.empty_table())
    with duckdb.connect() as database:
        for number, start in enumerate(range(0, predictions, PART), 1):
            database.execute(_IMAGES, {"start": start, "stop": min(start + PART, predictions), "total": predictions})
            for table, query in _TABLES.items():
                write(table, number, pa.table(database.sql(query)))
        write("holdout", 1, pa.table(database.sql(_HOLDOUT, params={"total": predictions})))
    write_run_file(folder, {"finished": True, "settings": Settings(data="made up", order="tasks").without_secrets()})


def timed(name: str, *command: str | Path) -> float:
    used = measure.run(*command)
    print(f"{name:<18}{used.seconds:6.1f} s {used.cpu_s:6.1f} s of CPU {used.mb:7,.0f} MB at most")
    return used.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--predictions", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the run and its report here, and reuse the run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        run, page = folder / f"run-{options.predictions}", folder / "report.html"
        if not (run / "run.json").exists():
            measure.apart(synthesize, run, options.predictions)
        parquet_mb = sum(part.stat().st_size for part in run.glob("*/*.parquet")) / 1e6
        print(f"{options.predictions:,} predictions, {parquet_mb:,.0f} MB of Parquet, {os.cpu_count()} cores")
        scan_s = timed("DuckDB scan", sys.executable, "-c", _SCAN, run)
        timed("lookback summary", *measure.LOOKBACK, "summary", run)
        report_s = timed("lookback report", *measure.LOOKBACK, "report", run, "--out", page)
        print(f"The report took {report_s / scan_s:.1f} times the scan, and is {page.stat().st_size / 1e6:.2f} MB.")


if __name__ == "__main__":
    main()
