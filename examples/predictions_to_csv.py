"""Each photo's prediction and standing label, for a spreadsheet: python examples/predictions_to_csv.py RUN FILE.csv"""

import csv
import glob
import sys
from pathlib import Path

import duckdb

QUERY = """
WITH standing AS (  -- A label can be corrected, or withdrawn with a null. The highest revision stands.
    SELECT id, arg_max_null(label, revision) AS label FROM labels GROUP BY id
)
SELECT id, predicted, round(confidence::DOUBLE, 3) AS confidence, label
FROM predictions LEFT JOIN standing USING (id) ORDER BY tick, id
"""


def inert(cell: object) -> object:
    """A spreadsheet would run text such as =1+1 as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


if len(sys.argv) != 3:
    sys.exit(__doc__)
run, out = map(Path, sys.argv[1:])
if not (run / "predictions").is_dir():
    sys.exit(f"{run} is not a run folder. Give the folder that holds run.json.")
if out.exists():
    sys.exit(f"{out} exists, and may be your label file. Delete it, or give another name.")
database = duckdb.connect()
for table in ("predictions", "labels"):
    database.read_parquet(f"{glob.escape(str(run))}/{table}/*.parquet", hive_partitioning=False).create_view(table)

result = database.sql(QUERY)
with out.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the byte-order mark to see UTF-8.
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
        map(inert, row) for row in [result.columns, *result.fetchall()]
    )
