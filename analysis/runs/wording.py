"""Phrases about a summary's counts, which the terminal and the report share."""

from collections.abc import Mapping
from typing import Any

from lookback.analysis.text import listed
from lookback.core.events import UNFAMILIAR

USUAL_UNFAMILIAR = f"about {1 - UNFAMILIAR:.0%} is usual"


def why_unanswered(summary: Mapping[str, Any]) -> str:
    """
    >>> why_unanswered({"unanswered": 5, "unknown": 2, "scored": 9, "scored_answers": 5})
    '3 came before any class was known and 2 were answered as unknown; 4 of them are scored, and count as wrong'
    """
    counts = summary["unanswered"] - summary["unknown"], summary["unknown"]
    reasons = "came before any class was known", f"{'was' if counts[1] == 1 else 'were'} answered as unknown"
    everyone = "it" if summary["unanswered"] == 1 else "all"
    causes = [
        f"{count:,} {reason}" if all(counts) else f"{everyone} {reason}"
        for count, reason in zip(counts, reasons, strict=True)
        if count
    ]
    if not (wrong := summary["scored"] - summary["scored_answers"]):
        return listed(causes)
    if wrong == summary["unanswered"]:
        return f"{listed(causes)}; {'it counts' if wrong == 1 else 'they count'} as wrong"
    verbs = "is scored, and counts" if wrong == 1 else "are scored, and count"
    return f"{listed(causes)}; {wrong:,} of them {verbs} as wrong"
