"""A run's counts and measures, as plain values that JSON can hold."""

from typing import Any

from lookback.analysis.runs import measures
from lookback.analysis.runs.database import Database
from lookback.analysis.runs.holdout import holdout_measures, read_evaluations

_SUMS = """
SELECT coalesce(sum(repeated), 0) AS repeated, coalesce(sum(evicted), 0) AS evicted,
    coalesce(sum(refused_updates), 0) AS refused_updates
FROM metrics
"""
_REASONS = "SELECT reason, count(*) AS inputs FROM rejected GROUP BY ALL ORDER BY inputs DESC, reason"
_EXPIRIES = """
SELECT coalesce(reason, CASE
    WHEN kind = 'image' THEN 'no_label' WHEN id IN (SELECT id FROM predictions) THEN 'too_late' ELSE 'no_image'
END) AS cause, count(*) AS inputs
FROM expired GROUP BY cause ORDER BY inputs DESC, cause
"""
"""Expired inputs by cause. Rows of format 1 store no reason, so the query infers it."""


def summarize(database: Database, finished: bool) -> dict[str, Any]:
    totals = database.row(measures.totals())
    return {
        "finished": finished,
        **{name: totals.pop(name) for name in ("images", "labeled", "waiting")},
        **{table: database.counts[table] for table in ("updates", "expired", "rejected")},
        **database.row(_SUMS),
        **totals,
        **database.row(measures.balanced_accuracy()),
        **holdout_measures(read_evaluations(database), finished),
        "rejected_by_reason": {row["reason"]: row["inputs"] for row in database.rows(_REASONS)},
        "expired_by_reason": _expiries(database),
        "per_class": {row.pop("label"): row for row in database.rows(measures.per_class())},
        "by_source": _by_source(database),
    }


def _expiries(database: Database) -> dict[str, int]:
    return {row["cause"]: row["inputs"] for row in database.rows(_EXPIRIES)} if database.counts["expired"] else {}


def _by_source(database: Database) -> dict[str, dict[str, Any]]:
    if not database.rows("SELECT 1 FROM scored WHERE source <> '' LIMIT 1"):
        return {}
    balanced = {row["source"]: row["balanced_accuracy"] for row in database.rows(measures.balanced_accuracy(True))}
    sources = {row.pop("source"): row for row in database.rows(measures.totals(True))}
    return {source: row | {"balanced_accuracy": balanced.get(source)} for source, row in sources.items()}
