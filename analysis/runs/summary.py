"""A run's counts and measures, as plain values that JSON can hold."""

from collections import Counter
from typing import Any

from lookback.analysis.runs import measures
from lookback.analysis.runs.alerts import read_alerts
from lookback.analysis.runs.assessment import model_measures
from lookback.analysis.runs.audits import audit_measures
from lookback.analysis.runs.database import Database
from lookback.analysis.runs.holdout import holdout_measures, read_evaluations
from lookback.core.events import NO_LABEL

_SUMS = """
SELECT coalesce(sum(repeated), 0) AS repeated, coalesce(sum(evicted), 0) AS evicted,
    coalesce(sum(refused_updates), 0) AS refused_updates, coalesce(sum(let_go), 0) AS let_go,
    coalesce(sum(skipped), 0) AS skipped,
    coalesce(sum(images) FILTER (NOT estimate_trusted), 0) AS untrusted_estimates
FROM metrics
"""
_REASONS = "SELECT reason, count(*) AS inputs FROM rejected GROUP BY ALL ORDER BY inputs DESC, reason"
_EXPIRIES = "SELECT reason, count(*) AS inputs FROM expired GROUP BY reason ORDER BY reason"
_INFERRED_EXPIRIES = """
SELECT coalesce(reason, CASE
    WHEN kind = 'image' THEN 'no_label' WHEN id IN (SELECT id FROM predictions) THEN 'too_late' ELSE 'no_image'
END) AS reason, count(*) AS inputs
FROM expired GROUP BY 1 ORDER BY 1
"""
"""Rows of format 1 store no reason. Inferring it takes a table of all ids, so it is done only for them."""
_LABELED_SINCE = "SELECT coalesce(sum(expiries), 0) AS inputs FROM scored WHERE label IS NOT NULL"


def summarize(database: Database, finished: bool) -> dict[str, Any]:
    totals, expiries = database.row(measures.totals()), _expiries(database)
    audited = audit_measures(database, totals["images"], totals["labeled"])
    return {
        "finished": finished,
        **{name: totals.pop(name) for name in ("images", "labeled", "waiting")},
        "dropped_images": database.dropped_images,
        "updates": database.counts["updates"],
        "expired": sum(expiries.values()),
        "rejected": database.counts["rejected"],
        **database.row(_SUMS),
        **database.last_values("metrics", "unlearned", "archived"),
        **totals,
        **database.row(measures.ANSWERS),
        **audited,
        **database.row(measures.balanced_accuracy()),
        **holdout_measures(read_evaluations(database), finished),
        **model_measures(database.assessment),
        "rejected_by_reason": {row["reason"]: row["inputs"] for row in database.rows(_REASONS)},
        "expired_by_reason": expiries,
        "per_class": {row.pop("label"): row for row in database.rows(measures.per_class())},
        "by_source": _by_source(database),
        "alerts": read_alerts(database),
    }


def _expiries(database: Database) -> dict[str, int]:
    """An image that got its label after it had expired no longer counts."""
    if not database.counts["expired"]:
        return {}
    if (rows := database.rows(_EXPIRIES))[-1]["reason"] is None:
        rows = database.rows(_INFERRED_EXPIRIES)
    found = Counter({row["reason"]: row["inputs"] for row in rows})
    return dict((found - Counter({NO_LABEL: database.row(_LABELED_SINCE)["inputs"]})).most_common())


def _by_source(database: Database) -> dict[str, dict[str, Any]]:
    if not database.rows("SELECT 1 FROM lumps WHERE source <> '' LIMIT 1"):
        return {}
    balanced = {row["source"]: row["balanced_accuracy"] for row in database.rows(measures.balanced_accuracy(True))}
    sources = {row.pop("source"): row for row in database.rows(measures.totals(True))}
    return {source: row | {"balanced_accuracy": balanced.get(source)} for source, row in sources.items()}
