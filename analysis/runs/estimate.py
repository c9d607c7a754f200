"""The accuracy that a run estimated without labels, and where that estimate could not be trusted."""

from collections.abc import Iterator

from lookback.analysis.runs.database import Database
from lookback.analysis.text import counted, percent
from lookback.core.asking.bias import BIASED_ESTIMATE

_LAST = """
SELECT sum(images) AS images, sum(images * estimated_accuracy) / sum(images) AS accuracy,
    arg_max(estimate_error, tick) AS error, count(*) FILTER (NOT estimate_trusted) AS doubts
FROM (
    SELECT *, sum(images) OVER (ORDER BY tick DESC) - images AS later FROM metrics WHERE estimated_accuracy IS NOT NULL
) WHERE later < 256 HAVING count(estimate_error) > 0
"""
_UNTRUSTED = """
SELECT min(stop - images) AS start, max(stop) AS stop FROM (
    SELECT images, estimate_trusted, sum(images) OVER earlier AS stop,
        count(*) FILTER (estimate_trusted IS NOT false) OVER earlier AS stretch
    FROM metrics WHERE images > 0 WINDOW earlier AS (ORDER BY tick ROWS UNBOUNDED PRECEDING)
) WHERE NOT estimate_trusted GROUP BY stretch ORDER BY start
"""


def last_estimate(database: Database, labels_biased: bool) -> Iterator[str]:
    for row in database.rows(_LAST):
        lead = f"For {counted(row['images'], 'recent image')}, accuracy is estimated at {percent(row['accuracy'])}"
        if labels_biased:
            yield f"{lead}, but that estimate cannot be trusted. {BIASED_ESTIMATE}"
        elif row["doubts"]:
            yield f"{lead}, but that estimate cannot be trusted. Only labels for those images can tell."
        else:
            yield f"{lead}. Such estimates had lately been off by {100 * row['error']:.1f} points on average."


def untrusted_stretches(database: Database) -> list[tuple[int, int]]:
    """Where each stretch with an untrusted estimate starts and stops, in images seen."""
    return [(row["start"], row["stop"]) for row in database.rows(_UNTRUSTED)]
