"""The sentences that rank the values of a sweep's compared axis, for one combination of its other axes."""

from collections.abc import Callable, Sequence
from math import isclose
from typing import Any

from lookback.analysis.text import counted, listed, percent

Row = dict[str, Any]


def verdict(axis: str | None, means: Sequence[Row], paired: Callable[[Row, Row], Row]) -> str:
    """`means` has a row for each value of `axis`. `paired` returns the paired difference between two such rows."""

    def name(row: Row) -> str:
        return str(row[axis]) if axis == "strategy" else f"{axis} = {row[axis]}" if axis else "the model"

    ranked = sorted(means, key=lambda row: -row["mean"])
    first, best = ranked[0], percent(ranked[0]["mean"])
    tied = [row for row in ranked if isclose(row["mean"], first["mean"])]
    if len(ranked) == 1:
        whose = f" of {name(first)}" if axis else ""
        sentences = [f"Mean online accuracy{whose} is {best}, over {counted(first['runs'], 'run')}."]
    elif len(tied) > 1:
        sentences = [f"{listed(map(name, tied))} tie at {best} online accuracy."]
    else:
        lead = _lead(first, ranked[1], name(ranked[1]), paired(first, ranked[1]))
        sentences = [f"{name(first)} leads with {best} online accuracy, {lead}."]
    if len(ranked) > max(2, len(tied)):
        last = [name(row) for row in ranked if isclose(row["mean"], ranked[-1]["mean"])]
        sentences.append(f"{listed(last)} {'is' if len(last) == 1 else 'are'} last, at {percent(ranked[-1]['mean'])}.")
    return " ".join([*sentences, *_against_blind(ranked, name)])


def _lead(first: Row, second: Row, name: str, pair: Row) -> str:
    if pair["low"] is None:
        return f"ahead of {name} at {percent(second['mean'])}, on too few seeds for an interval"
    doubt = "" if pair["low"] > 0 or pair["high"] < 0 else ", which may be chance"
    interval = f"95% interval {pair['low'] * 100:.1f} to {pair['high'] * 100:.1f}"
    shared = "" if pair["pairs"] == first["runs"] == second["runs"] else " on the seeds they share"
    return f"{pair['difference'] * 100:.1f} points above {name}{shared} ({interval}){doubt}"


def _against_blind(ranked: Sequence[Row], name: Callable[[Row], str]) -> list[str]:
    """Name the values that do not beat the blind baseline. Each has its own baseline, which depends on the delay."""
    beaten = [row for row in ranked if (blind := row.get("blind_accuracy")) is not None and blind >= row["mean"]]
    if not beaten:
        return []
    blinds = list(dict.fromkeys(percent(row["blind_accuracy"]) for row in beaten))
    if len(beaten) == len(ranked) and len(blinds) == 1:
        return [f"Nothing here beats the blind baseline's {blinds[0]}."]
    named = (f"{name(row)} ({percent(row['mean'])} against {percent(row['blind_accuracy'])})" for row in beaten)
    return [f"The blind baseline does at least as well as {listed(named)}."]
