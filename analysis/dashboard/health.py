"""Turns the stages' heartbeats into a state for each stage, and into warnings in plain words."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from lookback.analysis.text import counted, duration
from lookback.core import times
from lookback.core.formats.run_file import read_run_file
from lookback.core.formats.view_files import STATUS_FILE, read_view
from lookback.core.monitoring.heartbeat import ENDED, SHARED, SILENCE, Heartbeat, Stage

_GRACE = 15 * times.SECOND
"""How long after the learner's start the other stages may take to send their first heartbeat."""
_RETIRED_AFTER = 86_400 * times.SECOND
"""How long a silent stage that the run does not need is still listed."""
_RESTART_SHOWN_FOR = 60 * times.SECOND
_MOST_ALERT_WARNINGS = 5
_AT_WORK = ("running", "impaired", "stalled")
"""`impaired` is a running stage that reports a problem."""
_EFFECTS = {
    "producer": "It sends no images.",
    "server": "Nothing is taken in over HTTP.",
    "injector": "It sends no labels.",
    "join": "Its labels wait in Kafka until it is back.",
    "encoder": "Its images go to another worker, or to the learner.",
    "learner": "Nothing is predicted or learned.",
}

Row = dict[str, Any]


def folder_health(folder: Path) -> dict[str, Any]:
    """The stages' health, from the heartbeats that the learner last saved in the run folder."""
    finished = bool(read_run_file(folder).get("finished"))
    heartbeats = [Heartbeat(**fields) for fields in (read_view(folder / STATUS_FILE) or {"beats": []})["beats"]]
    return health(heartbeats, times.now(), relayed=True, finished=finished)


def labels_biased(folder: Path) -> bool:
    """Whether the queue had chosen enough of the labels to bias accuracy, when the learner last ran."""
    return bool(folder_health(folder)["learner"].get("labels_biased"))


def health(heartbeats: Sequence[Heartbeat], now: int, relayed: bool, finished: bool = False) -> dict[str, Any]:
    """The state of each stage, with warnings and the learner's gauges, open alerts and doubt of its estimate.

    `relayed` says that the learner collected the heartbeats. While it is down, the other stages are then unknown.
    """
    learner = next((heartbeat for heartbeat in heartbeats if heartbeat.stage == "learner"), None)
    finished |= bool(learner and learner.state == "finished")
    others_are_known = not relayed or bool(learner and _state(learner, now) not in (*ENDED, "silent", "cut off"))
    others_now = learner.time if relayed and learner else now
    needed, rows = _required_stages(learner or next(iter(heartbeats), None)), []
    for stage in get_args(Stage):
        is_needed = stage in needed
        found: list[Heartbeat | None] = [
            heartbeat
            for heartbeat in heartbeats
            if heartbeat.stage == stage and (is_needed or now - heartbeat.time < _RETIRED_AFTER)
        ]
        for heartbeat in found or ([None] if is_needed else []):
            if finished:
                state = "finished"
            elif stage != "learner" and not others_are_known and not (heartbeat and heartbeat.state == "finished"):
                state = "unknown"
            elif heartbeat:
                state = _state(heartbeat, now if stage == "learner" else others_now)
            else:
                state = "starting" if learner and now - learner.started < _GRACE else "absent"
            rows.append(_row(stage, heartbeat, state, now))
    gauges = learner.gauges if learner else {}
    several = len(rows) > len({row["stage"] for row in rows})
    warnings = [warning for row in rows for warning in _stage_warnings(row, several)]
    if learner and not finished:
        warnings += _alert_warnings(learner, is_current=_state(learner, now) in _AT_WORK)
        if _state(learner, now) in ("running", "impaired"):
            warnings += _label_warnings(gauges, (now - learner.started) / times.SECOND)
    warnings += [
        f"The {one.stage}'s last heartbeat is dated {duration((one.time - now) // times.SECOND)} ahead of this host's "
        "clock, so it may have stopped though it shows as running. Check both clocks."
        for one in heartbeats
        if one.time - now > SILENCE and one.state not in ENDED and not finished
    ]
    if gauges.get("learning_paused"):
        warnings.append("Learning is paused: labels are scored but not learned, until `lookback resume`.")
    return {
        "finished": finished,
        "warnings": warnings,
        "stages": rows,
        "learner": gauges,
        "alerts": [alert.model_dump() for alert in learner.alerts] if learner else [],
        "estimate_doubt": learner.estimate_doubt if learner else "",
    }


def _required_stages(heartbeat: Heartbeat | None) -> tuple[Stage, ...]:
    if not (heartbeat and heartbeat.on_kafka):
        return ("learner",)
    return ("join", "learner") if heartbeat.live else ("producer", "injector", "join", "learner")


def _state(heartbeat: Heartbeat, now: int) -> str:
    if heartbeat.state not in ENDED and now - heartbeat.time > SILENCE:
        return "silent"
    return "impaired" if heartbeat.state == "running" and heartbeat.problems else heartbeat.state


def _row(stage: Stage, heartbeat: Heartbeat | None, state: str, now: int) -> Row:
    rates = heartbeat.rates if heartbeat and state in _AT_WORK else {}
    return {
        "stage": stage,
        "state": state,
        "process": heartbeat and heartbeat.process,
        "error": heartbeat and heartbeat.error,
        "problems": heartbeat.problems if heartbeat and state in ("starting", "cut off", *_AT_WORK) else [],
        **{name: heartbeat and heartbeat.counts.get(name) for name in ("images", "labels")},
        "images_per_s": rates.get("images"),
        "labels_per_s": rates.get("labels"),
        "lag": heartbeat.lag if heartbeat and state not in ("finished", "unknown") else None,
        "up_s": (now - heartbeat.started) / times.SECOND if heartbeat and state in ("starting", *_AT_WORK) else None,
        "heard_s_ago": heartbeat and max(now - heartbeat.time, 0) / times.SECOND,
        "restarted": bool(heartbeat and heartbeat.is_restart and now - heartbeat.started < _RESTART_SHOWN_FOR),
    }


def _stage_warnings(row: Row, several: bool) -> Iterator[str]:
    name = f"The {row['stage']}" + (f" worker {row['process']}" if several and row["stage"] in SHARED else "")
    ago, effect = duration(round(row["heard_s_ago"] or 0)), _EFFECTS[row["stage"]]
    by_state = {
        "silent": f"{name} has stopped: it was last heard from {ago} ago. {effect}",
        "stopped": f"{name} was stopped {ago} ago. {effect}",
        "failed": f"{name} stopped on an error {ago} ago. {row['error']}",
        "absent": f"{name} is not running. {effect}",
        "stalled": f"{name} is stuck, or busy with one long step.",
        "cut off": f"{name} cannot reach Kafka, and is waiting for it.",
    }
    restart = f"{name} died, and was started again {duration(round(row['up_s'] or 0))} ago."
    if warning := by_state.get(row["state"], restart if row["restarted"] and row["up_s"] is not None else None):
        yield warning
    for problem in row["problems"]:
        yield f"{name} cannot do all of its work. {problem}"


def _alert_warnings(learner: Heartbeat, is_current: bool) -> Iterator[str]:
    when = "" if is_current else ", open when the learner last ran"
    for alert in (listed := learner.alerts[:_MOST_ALERT_WARNINGS]):
        where = "" if alert.source is None else f' for "{alert.source}"'
        ago = f", raised {duration(max(learner.time - alert.time, 0) // times.SECOND)} ago" * (
            is_current and learner.live
        )
        yield f"Alert{where} ({alert.kind}){when}{ago}: {alert.detail}"
    if more := max(int(learner.gauges.get("open_alerts", 0)), len(learner.alerts)) - len(listed):
        yield f"And {counted(more, 'more open alert')}. The dashboard and the table `alerts` list them all."


def _label_warnings(gauges: dict[str, float], up_s: float) -> Iterator[str]:
    silence_s = gauges.get("label_silence_seconds", up_s)
    if not gauges.get("waiting_images") or silence_s <= gauges["label_silence_limit_seconds"]:
        return
    span, remedy = duration(round(silence_s)), "If that is usual, raise monitor.dry_after."
    if "label_silence_seconds" in gauges:
        yield f"Labels have dried up: none has come for {span}, and images are waiting. {remedy}"
    else:
        yield f"No label has come yet, after {span}, and images are waiting. {remedy}"
