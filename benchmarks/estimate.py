"""Score the estimate of current accuracy, beside repeating the last measured accuracy. Exits 1 if a target is missed.

Every label is 100 ticks late. Each window of `metrics` is one comparison with the true accuracy of its images,
from the first window that has both an estimate and a measured accuracy.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

import lookback

STREAMS = [("mnist", "recurring"), ("fashion-mnist", "recurring"), ("fashion-mnist", "tasks")]
FIRST_SEED = 10
LEAST_GAIN = 0.3


def errors(run: lookback.Run) -> list[float]:
    """In points: the mean errors of the estimate, of the last measured accuracy, and of plain confidence."""
    images = run.table("predictions").select(["id", "tick", "predicted", "confidence"])
    images = images.join(run.table("truth").select(["id", "label"]), "id")
    right = pc.equal(images["predicted"], images["label"]).fill_null(False).to_numpy()
    confidence, ticks = images["confidence"].to_numpy(), images["tick"].to_numpy()
    misses, measured = [], None
    for window in run.table("metrics").to_pylist():
        measured = measured if window["observed_accuracy"] is None else window["observed_accuracy"]
        if measured is not None and window["estimated_accuracy"] is not None:
            inside = (ticks >= window["tick"]) & (ticks < window["tick"] + 10)
            guesses = np.array([window["estimated_accuracy"], measured, np.nanmean(confidence[inside])])
            misses.append(abs(guesses - right[inside].mean()))
    return (100 * np.mean(misses, axis=0)).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/estimate"), help="running again resumes it")
    parser.add_argument("--data", action="append", default=[], metavar="NAME=DIR", help="read a data set from a folder")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    folders, missed = dict(pair.split("=", 1) for pair in options.data), False
    print(
        "| Data and order | The estimate | The last measured | Error saved | Plain confidence |\n" + "| --- " * 5 + "|"
    )
    for data, order in STREAMS:
        settings = {"data": folders.get(data, data), "order": order, "delay": "fixed:100", "tasks": {"evaluations": 1}}
        settings |= {"model": {"classifier": "mlp"}, "archive": {"size": 0}}
        runs = [
            lookback.run(**settings, alerts={"kinds": []}, seed=seed, out=options.out / f"{data}-{order}-{seed}")
            for seed in range(FIRST_SEED, FIRST_SEED + options.seeds)
        ]
        ours, repeated, plain = np.mean([errors(run) for run in runs], axis=0)
        print(
            f"| {data}, `{order}` | {ours:.1f} | {repeated:.1f} | {1 - ours / repeated:.0%} | {plain:.1f} |", flush=True
        )
        missed |= order == "recurring" and 1 - ours / repeated < LEAST_GAIN
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
