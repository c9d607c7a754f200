"""The sentences that rank the values of a sweep's compared axis, for one combination of its other axes."""

from collections.abc import Iterator, Mapping
from math import isclose
from statistics import fmean
from typing import Any

from lookback.analysis.sweeps.sweep import mean_with_interval
from lookback.analysis.text import counted, listed, percent

BySeed = Mapping[int, Mapping[str, Any]]
"""The summaries of one value's finished runs."""


def verdict(axis: str | None, results: Mapping[str, BySeed]) -> str:
    """Values are ranked on the seeds that all of them have, since one seed's stream may be easier than another's."""
    named = {v if axis == "strategy" else f"{axis} = {v}" if axis else "the model": runs for v, runs in results.items()}
    done = {name: runs for name, runs in named.items() if runs}
    seeds = sorted(set.intersection(*map(set, done.values())))
    if not seeds:
        sentences = [f"No seed has finished for all of {listed(done)}, so they are not ranked."]
    else:
        shared = {name: {seed: runs[seed] for seed in seeds} for name, runs in done.items()}
        is_partial = any(len(runs) > len(seeds) for runs in done.values())
        scope = f"On the {counted(len(seeds), 'seed')} that they share, " * is_partial
        sentences = [scope + " ".join(_ranking(axis, shared)), *_against_blind(shared)]
    if absent := [name for name in named if name not in done]:
        sentences.append(f"No run of {listed(absent)} has finished.")
    return " ".join(sentences)


def _mean(runs: BySeed, measure: str = "online_accuracy") -> float:
    return fmean(summary[measure] for summary in runs.values())


def _ranking(axis: str | None, results: Mapping[str, BySeed]) -> Iterator[str]:
    means = {name: _mean(runs) for name, runs in results.items()}
    ranked = sorted(means, key=lambda name: -means[name])
    first, best = ranked[0], percent(means[ranked[0]])
    tied = [name for name in ranked if isclose(means[name], means[first])]
    if len(ranked) == 1:
        whose = f" of {first}" if axis else ""
        yield f"Mean online accuracy{whose} is {best}, over {counted(len(results[first]), 'run')}."
    elif len(tied) > 1:
        yield f"{listed(tied)} tie at {best} online accuracy."
    else:
        yield f"{first} leads with {best} online accuracy, {_lead(results[first], results[ranked[1]], ranked[1])}."
    if len(ranked) > max(2, len(tied)):
        last = [name for name in ranked if isclose(means[name], means[ranked[-1]])]
        yield f"{listed(last)} {'is' if len(last) == 1 else 'are'} last, at {percent(means[ranked[-1]])}."


def _lead(first: BySeed, second: BySeed, name: str) -> str:
    pair = mean_with_interval([first[seed]["online_accuracy"] - second[seed]["online_accuracy"] for seed in first])
    if pair["low"] is None:
        return f"ahead of {name} at {percent(_mean(second))}, on too few seeds for an interval"
    doubt = "" if pair["low"] > 0 else ", which may be chance"
    interval = f"95% interval {pair['low'] * 100:.1f} to {pair['high'] * 100:.1f}"
    return f"{pair['mean'] * 100:.1f} points above {name} ({interval}){doubt}"


def _against_blind(results: Mapping[str, BySeed]) -> list[str]:
    """Name the values that do not beat the blind baseline. Each has its own baseline, which depends on the delay."""
    means = {name: (_mean(runs), _mean(runs, "blind_accuracy")) for name, runs in results.items()}
    beaten = {name: (percent(own), percent(blind)) for name, (own, blind) in means.items() if blind >= own}
    if not beaten:
        return []
    if len(beaten) == len(means) and len(blinds := {blind for _, blind in beaten.values()}) == 1:
        return [f"Nothing here beats the blind baseline's {blinds.pop()}."]
    named = (f"{name} ({own} against {blind})" for name, (own, blind) in beaten.items())
    return [f"The blind baseline does at least as well as {listed(named)}."]
