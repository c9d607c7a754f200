"""A run's main measures, with DuckDB alone: python examples/analyse_with_duckdb.py RUN

Unlike `lookback summary`, it tests no checksums and notices no lost part.
"""

import glob
import json
import sys

import duckdb

QUERY = """
WITH standing AS (  -- A label can be corrected, or withdrawn with a null. The highest revision stands.
    SELECT id, arg_max_null(label, revision) AS label FROM labels GROUP BY id
), scored AS (
    SELECT predicted, blind, truth.label AS truth, standing.label,
        if(EXISTS (FROM truth), truth.label, standing.label) AS actual  -- A live run has no truth.
    FROM predictions LEFT JOIN truth USING (id) LEFT JOIN standing USING (id)
), recalls AS (
    SELECT hits(predicted, actual) AS recall FROM scored GROUP BY actual
), latest AS (
    SELECT sum(correct) / sum(total) AS accuracy FROM holdout
    WHERE tick = (SELECT max(tick) FROM holdout) GROUP BY task
)
SELECT count(*) AS images, count(label) AS labeled, (SELECT count(*) FROM updates) AS updates,
    hits(predicted, truth) AS online_accuracy,
    hits(predicted, label) AS observed_accuracy,
    hits(blind, actual) AS blind_accuracy,
    (SELECT avg(recall) FROM recalls) AS balanced_accuracy,
    (SELECT avg(accuracy) FROM latest) AS latest_holdout_accuracy
FROM scored
"""

if len(sys.argv) != 2:
    sys.exit(__doc__)
for table in ("predictions", "labels", "truth", "updates", "holdout"):
    duckdb.read_parquet(f"{glob.escape(sys.argv[1])}/{table}/*.parquet", hive_partitioning=False).create_view(table)

# A missing answer is wrong. An image whose class is unknown is left out.
duckdb.sql("CREATE MACRO hits(answer, class) AS count(*) FILTER (answer = class) / nullif(count(class), 0)")

result = duckdb.sql(QUERY)
print(json.dumps(dict(zip(result.columns, result.fetchall()[0], strict=True)), indent=2))
