"""What a run's random audits say of its accuracy, and whether the queue has biased its other labels."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookback.analysis.runs.database import Database
from lookback.analysis.text import counted, percent
from lookback.core.asking.audit_estimate import LEAST_AUDITS, Audit, estimate_from_audits
from lookback.core.asking.bias import is_biased

AUDITED = "key IN (SELECT hash(id) FROM asks WHERE chance IS NOT NULL)"
"""A condition on `scored`."""

_AUDITS = """
SELECT stretch, stretch_images, label IS NOT NULL AS has_label, predicted = label AS is_right,
    estimate::DOUBLE AS estimate
FROM (SELECT hash(id) AS key, tick AS drawn, stretch, stretch_images FROM asks WHERE chance IS NOT NULL)
LEFT JOIN scored USING (key)
QUALIFY row_number() OVER (PARTITION BY key ORDER BY drawn DESC, tick DESC) = 1 ORDER BY stretch, key
"""
_STREAM = """
SELECT (SELECT sum(estimate_sum) / nullif(sum(estimates), 0) FROM lumps WHERE predicted IS NOT NULL) AS mean_estimate,
    count(label) FILTER (key IN (SELECT hash(id) FROM asks WHERE reason IN ('unsure', 'unfamiliar'))) AS chosen
FROM scored
"""


def audit_measures(database: Database, images: int, labeled: int) -> dict[str, Any]:
    """Only standing labels count, so that a replay shows what a team would know without the truth."""
    audits, mean_estimate, chosen = [], None, 0
    if database.counts["asks"]:
        audits = [Audit(**row) for row in database.rows(_AUDITS)]
        mean_estimate, chosen = database.row(_STREAM).values()
    estimate = estimate_from_audits(audits, images, mean_estimate)
    return {**estimate._asdict(), "chosen_labels": chosen, "labels_biased": is_biased(chosen, labeled, images)}


def scores_are_biased(summary: Mapping[str, Any]) -> bool:
    """Whether every measure of the stream is. With a truth to score against, only observed accuracy can be."""
    return bool(summary["labels_biased"]) and summary["online_accuracy"] is None


def audit_answer(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["audit_accuracy"] is not None:
        share, low, high = (percent(summary[f"audit_{key}"]) for key in ("accuracy", "low", "high"))
        audits = counted(summary["audits"] - summary["audits_unanswered"], "random audit")
        yield f"By {audits}, about {share} of all its answers were right (95% interval: {low} to {high})."


def audit_warnings(summary: Mapping[str, Any]) -> Iterator[str]:
    if summary["labels_biased"]:
        figures = "Every accuracy but the audited one is" if scores_are_biased(summary) else "Observed accuracy is"
        text = (
            f"The queue chose {summary['chosen_labels']:,} of the {counted(summary['labeled'], 'labeled image')}, "
            f"for being hard or unfamiliar. {figures} therefore biased, and most likely too low."
        )
        if summary["audit_accuracy"] is None:
            text += f" An honest estimate needs {LEAST_AUDITS} labeled audits that got an answer on arrival."
        yield text
    if summary["audits_unanswered"] and summary["audit_accuracy"] is not None:
        yield unanswered_audits(summary)


def unanswered_audits(figures: Mapping[str, Any]) -> str:
    """
    >>> unanswered_audits({"audits": 40, "audits_unanswered": 10, "audit_accuracy": 0.8})[-70:]
    'estimate is too high: were they all wrong, accuracy would be near 60%.'
    """
    missing, audits = int(figures["audits_unanswered"]), int(figures["audits"])
    worst = figures["audit_accuracy"] * (1 - missing / audits)
    return (
        f"Audits with no label: {missing:,} of {audits:,}. If hard images go unlabeled more often, the audited "
        f"estimate is too high: were they all wrong, accuracy would be near {worst:.0%}."
    )
