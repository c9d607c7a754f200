"""`lookback run --preset paper` on MNIST, start-up included, beside three other ways to do that work."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from sys import executable
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq

from benchmarks import measure
from benchmarks.races.environments import PEERS, python_with
from benchmarks.races.race import Finding, Track, against, ratios, require

_PIXELS = 28 * 28
_LEAST_ACCURACY = 0.7
"""Of a peer that learns in its own way. Always answering with the newest label gets 0.5."""


def paper_run(track: Track, out: Path, *flags: str) -> measure.Used:
    quiet = "--set=log_level=warning"
    return measure.run(*measure.LOOKBACK, "run", "--preset=paper", "--data", track.mnist, "--out", out, quiet, *flags)


def bare_loop(track: Track) -> Iterator[Finding]:
    def check(found: Any, work: Any) -> None:
        require(np.array_equal(found["predicted"], work["predicted"]), "the bare loop predicts otherwise")
        require(np.array_equal(found["holdout"], work["holdout"]), "the bare loop has other holdout scores")

    ours, theirs = _race(track, executable, "bare_loop.py", check)
    yield Finding(
        "Embedded run: time over a bare PyTorch loop's", ratios(ours, theirs), against(ours, theirs, "s"), most=1.5
    )


def capymoa(track: Track) -> Iterator[Finding]:
    ours, theirs = _race(track, python_with("capymoa"), "capymoa_replay.py", _check_learning)
    yield Finding("... speed over CapyMOA's", ratios(theirs, ours), against(ours, theirs, "s"), least=3)


def river(track: Track) -> Iterator[Finding]:
    ours, theirs = _race(track, python_with("river"), "river_delayed.py", _check_learning)
    yield Finding("... speed over River's", ratios(theirs, ours), against(ours, theirs, "s"), least=10)


def _check_learning(found: Any, work: Any) -> None:
    require(len(found["holdout"]) == len(work["holdout"]), "the peer made another number of holdout passes")
    require(found["holdout"][-1] > 0.15 * len(work["test_labels"]), "the peer's last holdout pass is at chance")
    require(found["online"] > _LEAST_ACCURACY, f"the peer's online accuracy is {found['online']:.1%}")


def _race(track: Track, python: str | Path, script: str, check: Callable[[Any, Any], None]) -> list[list[float]]:
    reference, work, result = track.folder(), track.scratch / "work.npz", track.scratch / "result.npz"
    measure.apart(_write_work, track.mnist, reference, work)

    def ours() -> float:
        used = paper_run(track, out := track.folder())
        for table in ("predictions", "holdout"):
            require(pq.read_table(out / table) == pq.read_table(reference / table), f"two runs differ in {table}")
        return used.seconds

    def theirs() -> float:
        used = measure.run(python, PEERS / script, work, result)
        check(np.load(result), np.load(work))
        return used.seconds

    return track.in_turns(ours, theirs)


def _write_work(mnist: str, out: Path, path: Path) -> None:
    """Run Lookback once, and save as plain arrays its stream, its updates' batches and its answers."""
    from lookback._pipeline.run_learner import learn
    from lookback.core.settings.loading import load_settings
    from lookback.learner.model.model import Model
    from lookback.producers.datasets.load import load_dataset
    from lookback.producers.replay.plan import make_plan

    settings, stop = load_settings({"preset": "paper", "data": mnist, "out": out}, variables=False), threading.Event()
    plan = make_plan(dataset := load_dataset(settings, stop), settings)
    with patch.object(Model, "update", autospec=True, side_effect=Model.update) as update:
        learn(settings, stop, dataset=dataset)
    output_of = {name: output for output, name in enumerate(update.call_args.args[0].classes.names)}
    outputs = np.array([output_of[name] for name in plan.classes])
    row_of = {file[-_PIXELS:]: row for row, file in enumerate(plan.stream.images)}
    batches = [[row_of[pixels] for pixels in call.args[1]] for call in update.call_args_list]
    predictions, labels, updates, holdout = (
        pq.read_table(out / table) for table in ("predictions", "labels", "updates", "holdout")
    )
    predicted = dict(zip(predictions["id"].to_pylist(), predictions["predicted"].to_pylist(), strict=True))
    label_tick = dict(zip(labels["id"].to_pylist(), labels["tick"].to_pylist(), strict=True))
    passes = holdout.group_by("tick").aggregate([("correct", "sum")]).sort_by("tick")
    assert plan.holdout

    def pixels(files: Any) -> np.ndarray:
        return np.frombuffer(b"".join(file[-_PIXELS:] for file in files), np.uint8).reshape(-1, _PIXELS)

    np.savez(
        path,
        pixels=pixels(plan.stream.images),
        labels=outputs[plan.stream.labels],
        ticks=plan.tick_of_row,
        tasks=np.searchsorted(plan.task_ends, plan.tick_of_row, side="right"),
        label_ticks=[label_tick[id_] for id_ in plan.stream.ids],
        test_pixels=pixels(plan.holdout.images),
        test_labels=outputs[plan.holdout.labels],
        update_ticks=updates["tick"].to_numpy(),
        update_sizes=list(map(len, batches)),
        update_rows=np.concatenate(batches),
        holdout_ticks=passes["tick"].to_numpy(),
        predicted=[output_of.get(predicted[id_], -1) for id_ in plan.stream.ids],
        holdout=passes["correct_sum"].to_numpy(),
    )
