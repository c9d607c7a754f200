"""A run's headline counts and measures."""

from pathlib import Path
from typing import Any

import duckdb

from lookback.core.run_file import read_run_file
from lookback.core.tables import SCHEMAS

_QUERY = """
WITH standing AS (SELECT id, arg_max_null(label, revision) AS label FROM labels GROUP BY id),
scored AS (
    SELECT p.predicted, t.label AS truth, s.label, e.id IS NOT NULL AS expired
    FROM predictions p LEFT JOIN truth t USING (id) LEFT JOIN standing s USING (id)
    LEFT JOIN (SELECT DISTINCT id FROM expired WHERE kind = 'image') e USING (id)
)
SELECT count(*) AS images, count(label) AS labeled, (SELECT count(*) FROM updates) AS updates,
    count(*) FILTER (label IS NULL AND NOT expired) AS waiting, (SELECT count(*) FROM expired) AS expired,
    (SELECT coalesce(sum(repeated), 0) FROM metrics) AS repeated,
    (SELECT coalesce(sum(evicted), 0) FROM metrics) AS evicted, (SELECT count(*) FROM rejected) AS rejected,
    avg((predicted IS NOT DISTINCT FROM truth)::INT) FILTER (truth IS NOT NULL) AS online_accuracy,
    avg((predicted IS NOT DISTINCT FROM label)::INT) FILTER (label IS NOT NULL) AS observed_accuracy,
    (SELECT sum(correct) / sum(total) FROM holdout WHERE tick = (SELECT max(tick) FROM holdout)) AS final_accuracy
FROM scored
"""


def summarize(folder: Path) -> dict[str, Any]:
    run = read_run_file(folder)
    with duckdb.connect() as database:
        for table in SCHEMAS:
            database.read_parquet([str(part) for part in (folder / table).glob("*.parquet")]).create_view(table)
        result = database.sql(_QUERY)
        return {"finished": run["finished"], **dict(zip(result.columns, result.fetchall()[0], strict=True))}
