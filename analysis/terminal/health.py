"""The stages' health as a few lines of plain text."""

from collections.abc import Iterator
from typing import Any

from lookback.analysis.runs.audits import unanswered_audits
from lookback.analysis.text import counted, duration, percent, printable
from lookback.core.asking.audit_estimate import LEAST_AUDITS


def describe(health: dict[str, Any]) -> str:
    is_running = any(row["stage"] == "learner" and row["state"] in ("running", "impaired") for row in health["stages"])
    learning = _learning(health["learner"], printable(health["estimate_doubt"]), is_running)
    blocks = [[*map(printable, health["warnings"])], [*_stages(health)], [*learning]]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _stages(health: dict[str, Any]) -> Iterator[str]:
    form = "{:<10}{:<10}{:>12}{:>12}{:>10}{:>10}{:>11}{:>10}"
    yield form.format("Stage", "State", "Images", "Labels", "Images/s", "Labels/s", "Lag", "Up for")
    for row in health["stages"]:
        figures = (_number(row[name]) for name in ("images", "labels", "images_per_s", "labels_per_s", "lag"))
        up = "" if row["up_s"] is None else duration(round(row["up_s"]))
        yield form.format(row["stage"], row["state"], *figures, up).rstrip()


def _learning(gauges: dict[str, float], doubt: str, is_running: bool) -> Iterator[str]:
    if not gauges:
        return
    lines, is_biased = list(_audits(gauges)), bool(gauges.get("labels_biased"))
    if (error := gauges.get("estimate_error")) is not None:
        off = f"the last 256 images; lately off by {100 * error:.1f} points on average"
        note = f"cannot be trusted. {doubt}" if doubt else off
        lines.append(("Estimated accuracy", percent(gauges["estimated_accuracy"]), note))
        note = (
            "the newest images with an answer and a label"
            + "; biased by the queue, and most likely too low" * is_biased
        )
        lines.append(("Last measured", percent(gauges["measured_accuracy"]), note))
    silence_s = gauges.get("label_silence_seconds")
    last = f"; no label for {duration(round(silence_s))}" if is_running and silence_s and silence_s >= 2 else ""
    lines.append(("Waiting", _number(gauges["waiting_images"]), f"unlabeled images{last}"))
    lines.append(("Pool", _number(gauges["pool_examples"]), "labeled examples that wait for an update"))
    if archived := gauges.get("archived_images"):
        unlearned = _number(gauges.get("unlearned_labels", 0))
        lines.append(
            ("Archive", _number(archived), f"images, of which {unlearned} have a label that is not learned yet")
        )
    lines.append(("Model version", _number(gauges["model_version"]), ""))
    for name, value, note in lines:
        yield f"{name:<20}{value:>12}   {note}".rstrip()
    if gauges.get("audits_unanswered") and "audit_accuracy" in gauges:
        yield f"\n{unanswered_audits(gauges)}"


def _audits(gauges: dict[str, float]) -> Iterator[tuple[str, str, str]]:
    if not (audits := int(gauges.get("audits", 0))):
        return
    labeled = audits - int(gauges["audits_unanswered"])
    note = f"it needs {LEAST_AUDITS} labeled audits that got an answer on arrival"
    if "audit_accuracy" in gauges:
        interval = f"95% interval {percent(gauges['audit_low'])} to {percent(gauges['audit_high'])}"
        note = f"all answers, by {counted(labeled, 'random audit')}; {interval}"
    yield "Audited accuracy", percent(gauges.get("audit_accuracy")), note


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.1f}" if 0 < value < 10 and value % 1 else f"{value:,.0f}"
