"""Where each image and label ended. Each is counted once, so the counts of one kind add up to its inputs."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from lookback.analysis.runs.advice import learns_from_archive
from lookback.analysis.runs.database import Database
from lookback.analysis.runs.replays import replays_history
from lookback.core.events import NO_IMAGE, TOO_LATE

Ends = dict[str, int]

_COUNTS = """
SELECT (SELECT count(*) FROM scored WHERE expired) AS expired_images,
    (SELECT count(*) FROM labels WHERE label IS NULL) AS withdrawals,
    (SELECT coalesce(sum(chosen), 0) FROM updates) AS trained,
    (SELECT coalesce(arg_max(pool_size, tick), 0) FROM metrics) AS pooled
"""
# A producer rejects most inputs as it reads the data, before the stream is planned. Those have no truth.
_REJECTED = """
SELECT kind, CASE
    WHEN stage = 'holdout' THEN 'holdout'
    WHEN stage <> 'producer' OR (reason <> 'conflict' AND id IN (SELECT id FROM truth)) THEN 'stream'
    ELSE 'data'
END AS place, count(*) AS inputs
FROM rejected GROUP BY kind, place
"""
_LABELED_SINCE = """
SELECT count(label) AS labels FROM (
    SELECT arg_max_null(label, revision) AS label FROM labels
    WHERE tick >= (SELECT max(tick) - max(tick) % $1 + $1 FROM metrics) GROUP BY id
)
"""


def counts_every_label(database: Database) -> bool:
    """False for a replay whose `run.json` does not count the inputs that were never sent."""
    return not (data := database.run_file.get("data")) or "unsent" in data


def input_ends(database: Database, summary: Mapping[str, Any], window: int) -> dict[str, Ends]:
    """The ends of each kind of input. `window` is the number of ticks that one row of `metrics` covers."""
    found = database.row(_COUNTS)
    places = database.rows(_REJECTED) if database.counts["rejected"] else []
    rejected = Counter({(row["kind"], row["place"]): row["inputs"] for row in places})
    ends = {
        "Images": _images(database, summary, found, rejected),
        "Labels": _labels(database, summary, found, rejected),
    }
    if summary["repeated"] or not database.run_file.get("data"):  # A replay sends nothing twice.
        ends["Either"] = {"repeated": summary["repeated"]}
    return ends | {"Examples": _examples(database, summary, found, window)}


def _images(
    database: Database, summary: Mapping[str, Any], found: Mapping[str, int], rejected: Counter[tuple[str, str]]
) -> Ends:
    ends = {
        "labeled": summary["labeled"],
        "waiting for a label": summary["waiting"],
        "expired with no label": found["expired_images"],
        "rejected": sum(count for (kind, _), count in rejected.items() if kind == "image"),
    }
    if not (data := database.run_file.get("data")):
        return ends
    ends["in the holdout set"] = data["holdout_images"] - rejected["image", "holdout"]
    if unsent := data.get("unsent", {}).get("images"):
        ends |= {"left out of the replay": unsent["left_out"], "repeated": unsent["repeated"]}
        ends["rejected"] += unsent["rejected"] - rejected["image", "data"]  # The first checkpoint may be yet to come.
    if not summary["finished"]:
        ends["not replayed yet"] = data["images"] - summary["images"] - rejected["image", "stream"]
    return ends


def _labels(
    database: Database, summary: Mapping[str, Any], found: Mapping[str, int], rejected: Counter[tuple[str, str]]
) -> Ends:
    expired = summary["expired_by_reason"]
    changes = {
        "corrected or withdrawn later": database.counts["labels"] - summary["labeled"] - found["withdrawals"],
        "withdrawals": found["withdrawals"],
    }
    data = database.run_file.get("data")
    unsent = (data or {}).get("unsent", {}).get("labels")
    if data and not unsent and not replays_history(database.run_file):
        changes = {}  # None is sent, so a zero would say nothing of the label file.
    ends = {"standing": summary["labeled"]} | changes
    ends |= {"expired with no image": expired.get(NO_IMAGE, 0), "too late for the wait": expired.get(TOO_LATE, 0)}
    ends["rejected"] = rejected["label", "stream"]
    if not (data and unsent):
        ends["rejected"] += rejected["label", "data"]
        return ends | ({"in the holdout set": data["holdout_images"]} if data else {})
    missing = data["labels"] - sum(ends.values())
    ends["corrected or withdrawn later"] += unsent["replaced"]
    ends["withdrawals"] += unsent["withdrawals"]
    ends["rejected"] += unsent["rejected"]
    return ends | {
        "in the holdout set": unsent["holdout"],
        "left out of the replay": unsent["left_out"],
        "repeated": unsent["repeated"],
        "empty, with nothing to withdraw": unsent["empty"],
        "lost by the delay model" if summary["finished"] else "not replayed yet": missing,
    }


def _examples(database: Database, summary: Mapping[str, Any], found: Mapping[str, int], window: int) -> Ends:
    """With an archive, these add up to the labeled images. An evicted one is then learned later, or is unlearned."""
    labeled, unlearned = summary["labeled"], summary["unlearned"]
    if unlearned is None or not learns_from_archive(database.run_file.get("settings", {})):
        ends = {
            "trained on": found["trained"],
            "evicted from the pool": summary["evicted"],
            "still in the pool": found["pooled"],
        }
        return ends | {"labeled too late to learn, or other": max(labeled - sum(ends.values()), 0)}
    recent = 0 if summary["finished"] else min(database.rows(_LABELED_SINCE, window)[0]["labels"], labeled)
    unlearned = min(unlearned, labeled - recent)
    ends = {"trained on": labeled - recent - unlearned, "not learned yet": unlearned}
    return ends | ({"labeled since these were last counted": recent} if recent else {})
