"""The SQL that makes the two views that nearly every measure reads.

`scored` has one row per image:

    key         a hash of its id, which is the same in every run
    position    its index in the stream, from 0
    tick, predicted, blind, model_version            as in `predictions`
    estimate, novelty, unknown                       likewise
    unfamiliar  whether its novelty is above `UNFAMILIAR`
    source                                           likewise, but empty if none was given
    truth, task                                      as in `truth`
    label, delay_s                                   from the image's standing label, if it has one
    expiries    its rows in `expired`, as an image
    expired     whether its wait ended with no label, and it still has none
    actual      what it is scored against: the truth in a replay, else the label. Null if there is none

It is built from `predictions`. A label or truth row therefore counts only once its prediction has been written.

`lumps` has the same images, but those with no class may share a row. `images` says how many do. Such a row has the
count and the sum of their novelties and estimates, and `predicted` is only null or not.

Ten million rows fit in memory, and join much faster, with names as enums and ids as 64-bit hashes. Among that many ids,
the chance that any two share a hash is 3 in a million.
"""

from lookback.core.events import UNFAMILIAR

_JUDGEMENTS = f"""
coalesce(unknown, false) AS unknown, novelty > {UNFAMILIAR} AS unfamiliar,
try_cast(estimate AS DECIMAL(9, 8)) AS estimate, try_cast(novelty AS DECIMAL(9, 8)) AS novelty
"""
_STANDING = """
SELECT key, label, delay_s FROM (SELECT hash(id) AS key, label::class_name AS label, delay_s, revision FROM labels)
LEFT JOIN (SELECT hash(id) AS key, max(revision) AS highest FROM labels WHERE revision > 0 GROUP BY key) USING (key)
WHERE revision = coalesce(highest, 0)
"""
_EXPIRED = "SELECT hash(id) AS key FROM expired WHERE kind = 'image'"
# Left to itself, DuckDB may build its hash table from the wide side of a join.
_AS_WRITTEN = "SET disabled_optimizers = 'join_order,build_side_probe_side'; {}; RESET disabled_optimizers;"


def every_image(has_truth: bool) -> str:
    joined = f"""
        CREATE TEMP TABLE joined AS
        SELECT images.*, truth, task, label, delay_s, coalesce(expiries, 0) AS expiries FROM (
            SELECT hash(id) AS key, position, tick, coalesce(source::source_name, ''::source_name) AS source,
                model_version, predicted::class_name AS predicted, blind::class_name AS blind, {_JUDGEMENTS}
            FROM numbered
        ) images
        LEFT JOIN (SELECT hash(id) AS key, label::class_name AS truth, task::INT AS task FROM truth) USING (key)
        LEFT JOIN ({_STANDING}) USING (key)
        LEFT JOIN (SELECT key, count(*)::INT AS expiries FROM ({_EXPIRED}) GROUP BY key) USING (key)
    """
    return f"""
        CREATE TYPE class_name AS ENUM (
            SELECT DISTINCT coalesce(name, '') FROM (
                SELECT DISTINCT predicted FROM predictions UNION ALL SELECT DISTINCT blind FROM predictions
                UNION ALL SELECT DISTINCT label FROM labels UNION ALL SELECT DISTINCT label FROM truth
                UNION ALL SELECT ''
            ) AS names(name) ORDER BY 1
        );
        CREATE TYPE source_name AS ENUM (
            SELECT DISTINCT source FROM predictions WHERE source IS NOT NULL UNION SELECT '' ORDER BY 1
        );
        {_AS_WRITTEN.format(joined)}
        CREATE TEMP VIEW scored AS SELECT *, {"truth" if has_truth else "label"} AS actual,
            expiries > 0 AND label IS NULL AS expired FROM joined;
        CREATE TEMP VIEW lumps AS SELECT *, 1 AS images, (novelty IS NOT NULL)::INT AS novelties,
            novelty AS novelty_sum, (estimate IS NOT NULL)::INT AS estimates, estimate AS estimate_sum FROM scored
    """


def known_images() -> str:
    """For the summary of a run with no truth and few labels: `scored` has only the labeled and the asked-for images."""
    joined = f"""
        CREATE TEMP TABLE standing AS {_STANDING};
        CREATE TEMP TABLE grouped AS
        SELECT if(is_known, key, NULL) AS key, if(is_known, tick, NULL) AS tick, source, unknown, unfamiliar,
            if(is_known OR predicted IS NULL, predicted, '') AS predicted, if(is_known, blind, NULL) AS blind,
            has_expired, count(*) AS images, count(novelty) AS novelties, sum(novelty) AS novelty_sum,
            count(estimate) AS estimates, sum(estimate) AS estimate_sum
        FROM (
            SELECT *, key IN (SELECT key FROM standing UNION ALL SELECT hash(id) FROM asks) AS is_known,
                key IN ({_EXPIRED}) AS has_expired
            FROM (SELECT hash(id) AS key, tick, source, predicted, blind, {_JUDGEMENTS} FROM predictions)
        ) GROUP BY ALL;
        CREATE TEMP TABLE lumps AS
        SELECT grouped.* REPLACE (coalesce(source, '') AS source),
            estimate_sum AS estimate, NULL::TEXT AS truth, label, label AS actual, delay_s,
            coalesce(expiries, 0) AS expiries, has_expired AND label IS NULL AS expired
        FROM grouped LEFT JOIN standing USING (key) LEFT JOIN (
            SELECT key, count(*) AS expiries FROM ({_EXPIRED})
            WHERE key IN (SELECT key FROM grouped WHERE has_expired AND key IS NOT NULL) GROUP BY key
        ) USING (key)
    """
    return f"""
        CREATE TYPE class_name AS VARCHAR;
        {_AS_WRITTEN.format(joined)}
        CREATE TEMP VIEW scored AS FROM lumps WHERE key IS NOT NULL
    """
