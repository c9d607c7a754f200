"""Gathers from a run's tables what `advice` needs."""

from collections.abc import Iterator, Mapping
from typing import Any

from lookback.analysis.runs import advice
from lookback.analysis.runs.database import Database
from lookback.core.accuracy import correct_sql

_TALLY = f"""
SELECT coalesce(sum(images), 0) AS scored, coalesce(sum(correct), 0) AS "right",
    coalesce(sum(blind_right), 0) AS blind_right, coalesce(max(images), 0) AS commonest
FROM (
    SELECT count(*) AS images, {correct_sql("predicted", "label")} AS correct,
        {correct_sql("blind", "label")} AS blind_right
    FROM scored WHERE predicted IS NOT NULL AND label IS NOT NULL GROUP BY label
)
"""
_AFTER_THE_END = """
SELECT count(*) AS labels FROM labels WHERE label IS NOT NULL AND tick > (SELECT max(tick) FROM predictions)
"""


def findings(database: Database, summary: Mapping[str, Any]) -> Iterator[str]:
    """Labels that went unused, each with its remedy, and then the warning for a weak run."""
    settings = database.run_file.get("settings", {})
    if summary["unlearned"]:
        after_the_end = database.row(_AFTER_THE_END)["labels"] if summary["finished"] else 0
        yield from advice.unlearned_remedy(
            summary, settings, [row["action"] for row in database.actions], after_the_end
        )
    yield from advice.let_go_remedy(summary["let_go"])
    if weak := advice.verdict(advice.Tally(**database.row(_TALLY)), summary, settings, database.assessment):
        yield weak
