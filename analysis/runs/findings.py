"""Gathers from a run's tables what `advice` needs."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookback.analysis.runs import advice
from lookback.analysis.runs.audits import AUDITED, audit_warnings
from lookback.analysis.runs.database import Database
from lookback.core.accuracy import correct_sql
from lookback.core.verdict import LABELED

_AFTER_THE_END = """
SELECT count(*) AS labels FROM labels WHERE label IS NOT NULL AND tick > (SELECT max(tick) FROM predictions)
"""


def findings(database: Database, summary: Mapping[str, Any]) -> Iterator[str]:
    """What the queue did to the figures, the labels that went unused, and then the warning for a weak run."""
    settings = database.run_file.get("settings", {})
    yield from advice.dropped_note(database.dropped_images)
    yield from audit_warnings(summary)
    if summary["unlearned"]:
        after_the_end = database.row(_AFTER_THE_END)["labels"] if summary["finished"] else 0
        yield from advice.unlearned_remedy(
            summary, settings, [row["action"] for row in database.actions], after_the_end
        )
    yield from advice.let_go_remedy(summary["let_go"])
    if not summary["labels_biased"]:
        query, among = _tally("label"), LABELED
    elif database.has_truth:  # A good model, too, does badly on the images that the queue chose.
        query, among = _tally("truth"), "answered images whose truth is known"
    else:
        query, among = _tally("label", AUDITED), "audits that got an answer and a label"
    if weak := advice.verdict(advice.Tally(**database.row(query)), summary, settings, database.assessment, among):
        yield weak


def _tally(against: str, condition: str = "true") -> str:
    return f"""
        SELECT coalesce(sum(images), 0) AS scored, coalesce(sum(correct), 0) AS "right",
            coalesce(sum(blind_right), 0) AS blind_right, coalesce(max(images), 0) AS commonest
        FROM (
            SELECT count(*) AS images, {correct_sql("predicted", against)} AS correct,
                {correct_sql("blind", against)} AS blind_right
            FROM scored WHERE predicted IS NOT NULL AND {against} IS NOT NULL AND {condition} GROUP BY {against}
        )
    """
