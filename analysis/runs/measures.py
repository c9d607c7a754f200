"""The measures of the stream, each as a query over `scored`. A missing prediction counts as wrong.

An image whose class is not known is not scored, so every accuracy is a share of `scored` images, not of `images`.

Means are taken over decimals, because their sum is the same in any order. Equal runs therefore get equal summaries.
"""

import math

from lookback.core.accuracy import accuracy_sql, correct_sql

WINDOW = 128
"""Images in a window of accuracy, as in the paper."""

_MOST_WINDOWS = 1000
_ANSWERED_ACCURACY = f"""
{correct_sql("predicted", "actual")} / nullif(count(actual) FILTER (predicted IS NOT NULL), 0) AS answered_accuracy
"""
_UNFAMILIAR_SHARE = "count(*) FILTER (unfamiliar) / nullif(count(novelty), 0) AS unfamiliar_share"


def _images(condition: str = "true") -> str:
    return f"coalesce(sum(if({condition}, lumps.images, 0)), 0)::BIGINT"


def totals(by_source: bool = False) -> str:
    """Counts and accuracies: one row, or one for each source."""
    source = "source," if by_source else ""
    return f"""
        SELECT {source} {_images()} AS images, count(label) AS labeled,
            {_images("label IS NULL AND NOT expired")} AS waiting,
            {accuracy_sql("predicted", "truth")} AS online_accuracy,
            {accuracy_sql("predicted", "label")} AS observed_accuracy,
            {accuracy_sql("blind", "actual")} AS blind_accuracy,
            avg(delay_s::DECIMAL(18, 6)) FILTER (label IS NOT NULL) AS mean_delay_s,
            count(actual) AS scored, {_images("unknown")} AS unknown,
            sum(novelty_sum) / nullif(sum(novelties), 0) AS mean_novelty, {_images("unfamiliar")} AS unfamiliar,
            {_images("unfamiliar")} / nullif(sum(novelties), 0) AS unfamiliar_share
        FROM lumps {"GROUP BY 1 ORDER BY 1" if by_source else ""}
    """


ANSWERS = f"""
SELECT {_images("predicted IS NULL")} AS unanswered,
    count(actual) FILTER (predicted IS NOT NULL) AS scored_answers,
    {_ANSWERED_ACCURACY}
FROM lumps
"""
"""The one measure that leaves missing predictions out, and how many of them there are."""


def balanced_accuracy(by_source: bool = False) -> str:
    """The mean recall of the classes that occur."""
    source = "source," if by_source else ""
    return f"""
        SELECT {source} avg(recall::DECIMAL(18, 17)) AS balanced_accuracy FROM (
            SELECT {source} actual, {accuracy_sql("predicted", "actual")} AS recall
            FROM scored WHERE actual IS NOT NULL GROUP BY ALL
        ) GROUP BY ALL
    """


def per_class(by_source: bool = False) -> str:
    """Precision and recall, among the images whose class is known."""
    source = "source," if by_source else ""
    return f"""
        WITH pairs AS (
            SELECT {source} actual, predicted, count(*) AS n, {correct_sql("predicted", "actual")} AS correct
            FROM scored WHERE actual IS NOT NULL GROUP BY ALL
        ), shown AS (
            SELECT {source} actual AS label, sum(n) AS images, sum(correct) AS correct FROM pairs GROUP BY ALL
        ), answered AS (
            SELECT {source} predicted AS label, sum(n) AS predicted FROM pairs WHERE predicted IS NOT NULL GROUP BY ALL
        )
        SELECT {source} label, coalesce(images, 0)::BIGINT AS images, coalesce(predicted, 0)::BIGINT AS predicted,
            coalesce(correct, 0)::BIGINT AS correct, coalesce(correct, 0) / predicted AS precision,
            coalesce(correct, 0) / images AS recall
        FROM shown FULL JOIN answered USING ({source} label) ORDER BY {source} try_cast(label::TEXT AS BIGINT), label
    """


def window_size(images: int) -> int:
    """The paper's window, or the smallest multiple of it that gives at most `_MOST_WINDOWS` windows.

    >>> window_size(0), window_size(128_000), window_size(128_001)
    (128, 128, 256)
    """
    return WINDOW * max(1, math.ceil(images / WINDOW / _MOST_WINDOWS))


def windows(size: int, by_source: bool = False) -> str:
    """Accuracy in consecutive windows of the stream. Sources share the stream's windows, so their curves line up."""
    source = "source," if by_source else ""
    return f"""
        SELECT {source} position // {size} * {size} AS start, count(*) AS images, count(label) AS labeled,
            max(tick) AS tick, max(model_version) AS updates,
            {accuracy_sql("predicted", "actual")} AS accuracy,
            {accuracy_sql("predicted", "label")} AS observed_accuracy,
            {accuracy_sql("blind", "actual")} AS blind_accuracy,
            count(actual) AS scored, {_ANSWERED_ACCURACY},
            avg(estimate) FILTER (predicted IS NOT NULL) AS estimated_accuracy, {_UNFAMILIAR_SHARE}
        FROM scored GROUP BY ALL ORDER BY {source} start
    """


PAST_TASKS = """
WITH tasks AS (SELECT task, min(tick) AS tick FROM scored WHERE task IS NOT NULL GROUP BY task),
streamed AS (SELECT ticks.tick, task FROM (SELECT DISTINCT tick FROM selections) ticks ASOF JOIN tasks USING (tick))
SELECT streamed.task, count(*) AS chosen, count(*) FILTER (truth.task < streamed.task) AS past, past / chosen AS share
FROM selections JOIN truth USING (id) JOIN streamed USING (tick) GROUP BY 1 ORDER BY 1
"""
"""For each task, how many examples were chosen for updates during it, and how many of them came from earlier tasks."""
