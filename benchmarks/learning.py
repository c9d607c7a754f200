"""Measure the models of docs/learning.md, and print its tables. Needs Linux. Exits 1 if a target is missed.

Each result is kept in --out, so running it again resumes it. Delete that file after changing Lookback.
"""

import argparse
import dataclasses
import json
import multiprocessing
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow.compute as pc

import lookback
from benchmarks import measure
from lookback._launch.process_setup import prepare_process
from lookback._pipeline.run_learner import learn
from lookback.core.settings.loading import load_settings
from lookback.learner.model.encoders.pixels import PixelCache
from lookback.producers.datasets.load import DatasetCache

Values = dict[str, Any]

DATA = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
REGIME = {"order": "tasks", "delay": "paper:p=0.4,d=100"}
PAPER, PIXELS, UNTRACKED = {"preset": "paper"}, {"preset": "pixels"}, {"decision.track": False}
MLP, UNIFORM = measure.MLP, {"reservoir.balanced": False}
LDA = PIXELS | {"model.classifier": "lda", "archive.size": 0}
MODELS: dict[str, Values] = {
    "`edr` as published": PAPER,
    "`iwms`, on that model": PAPER | {"strategy": "iwms"},
    "The default": {},
    "`pixels`": PIXELS,
}
PARTS: dict[str, Values] = {
    "`mlp`, with no archive": MLP,
    "... with no balanced training": MLP | {"model.balanced": False},
    "... with no balanced reservoir": MLP | UNIFORM,
    "... with no tracking": MLP | UNTRACKED,
    "`cnn`, with no archive": MLP | {"model.classifier": "cnn"},
    "`lda` on `random`, with no archive": LDA,
    "... without tracking": LDA | UNTRACKED,
}
QUICK = {"threads": 1, "tasks.evaluations": 1, "output.checkpoint": "1h", "output.thumbnails": False}
"""None of these changes an online or a final accuracy."""
LEAST = {"The default": [(95.2, 93), (90.6, 82), (66.6, 45)], "`pixels`": [(96.4, 98), (89.2, 88), (83.3, 65.6)]}
"""The least online and final accuracy on each data set, at a budget of 1."""
RARE, RARE_SHARE, SPELL = 8, 0.03, 300
"""The place of the class that is thinned out, its share of a steady stream, and its images in a single spell."""

_datasets, _cache = DatasetCache(1), PixelCache(2 << 30)


def thinned(labels: np.ndarray, seed: int) -> np.ndarray:
    """The rows of a stream in which one class is rare throughout."""
    others = np.flatnonzero(labels != RARE)
    return np.r_[others, np.flatnonzero(labels == RARE)[: round(len(others) * RARE_SHARE / (1 - RARE_SHARE))]]


def with_spell(labels: np.ndarray, seed: int) -> np.ndarray:
    """Those of one in which it comes only for a spell in the middle, as every fourth image."""
    rng = np.random.default_rng(seed)
    others, own = (rng.permutation(np.flatnonzero(rows)) for rows in (labels != RARE, labels == RARE))
    return np.insert(others, len(others) // 2 + 3 * np.arange(SPELL), own[:SPELL])


def accuracy(values: Values) -> Values:
    """One run, in this process."""
    stop, rows_of = threading.Event(), {"throughout": thinned, "spell": with_spell}.get(values.pop("rare", ""))
    with tempfile.TemporaryDirectory() as out:
        settings = load_settings(values | QUICK | {"out": out}, variables=False)
        dataset = _datasets.load(settings, stop)
        if rows_of:
            rows = rows_of(dataset.train.labels, settings.seed)
            dataset = dataclasses.replace(dataset, train=dataset.train.take(rows))
        run = lookback.open_run(learn(settings, stop, dataset=dataset, cache=_cache))
        found = {name: 100 * run.summary()[f"{name}_accuracy"] for name in ("online", "final", "blind")}
        is_rare = pc.field("label") == dataset.classes[RARE]
        predicted = run.table("truth").filter(is_rare).join(run.table("predictions"), "id")["predicted"].to_pylist()
        last = run.table("holdout").filter(is_rare).to_pylist()[-1]
        return found | {
            "recall": 100 * predicted.count(dataset.classes[RARE]) / len(predicted),
            "final_recall": 100 * last["correct"] / last["total"],
        }


def cost(values: Values) -> Values:
    """One `lookback run`, with its start-up and all of its holdout evaluations."""
    with tempfile.TemporaryDirectory() as out:
        flags = [f"--set={key}={json.dumps(value)}" for key, value in (values | {"out": out}).items()]
        used, run = measure.run(*measure.LOOKBACK, "run", *flags), lookback.open_run(out)
        images = run.summary()["images"] + json.loads(Path(out, "run.json").read_text())["data"]["holdout_images"]
        return {"cpu_s": used.cpu_s, "mb": used.mb, "per_s": images / used.seconds}


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.out, self.seeds, self.missed = options.out, options.seeds, False
        self.data = {name: name for name in DATA} | dict(pair.split("=", 1) for pair in options.data)
        self.out.parent.mkdir(parents=True, exist_ok=True)
        self.out.touch()
        self.known = dict(map(json.loads, self.out.read_text().splitlines()))
        # A child's peak memory starts from its parent's, so `cost` has workers that hold no cache.
        self.pools = {
            how: ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"), prepare_process)
            for how in (accuracy, cost)
        }

    def measure(self, how: Any, cells: Iterable[Values]) -> list[Values]:
        keys = [json.dumps([how.__name__, cell], sort_keys=True) for cell in cells]
        new = sorted({key for key in keys if key not in self.known}, key=lambda key: json.loads(key)[1]["data"])
        for key, found in zip(new, self.pools[how].map(how, [json.loads(key)[1] for key in new]), strict=True):
            self.known[key] = found
            with self.out.open("a") as file:
                print(json.dumps([key, found]), file=file)
        return [self.known[key] for key in keys]

    def means(self, cells: Sequence[Values]) -> list[list[Values]]:
        """For each cell, the mean over the seeds on each data set."""
        runs = [c | {"data": self.data[d], "seed": s} for c in cells for d in DATA for s in range(self.seeds)]
        found = iter(self.measure(accuracy, runs))
        return [[mean([next(found) for _ in range(self.seeds)]) for _ in DATA] for _ in cells]

    def check(self, met: bool, text: str) -> None:
        print("met   " if met else "MISSED", text, file=sys.stderr)
        self.missed |= not met


def mean(results: Sequence[Values]) -> Values:
    return {name: fmean(result[name] for result in results) for name in results[0]}


def pair(found: Values, second: str = "final") -> str:
    return f"{found['online']:.1f} / {found[second]:.1f}"


Table = Iterator[Sequence[str]]


def models(bench: Bench) -> Table:
    yield "Model", *DATA.values()
    found = bench.means([REGIME | values | {"budget": 1} for values in MODELS.values()])
    yield "Blind", *(f"{result['blind']:.1f}" for result in found[0])
    for name, results in zip(MODELS, found, strict=True):
        yield name, *map(pair, results)
        for data, ours, least in zip(DATA, results, LEAST.get(name, ()), strict=False):
            is_met = round(ours["online"], 1) >= least[0] and round(ours["final"], 1) >= least[1]
            bench.check(is_met, f"{name}, {data}: {pair(ours)}, of {least}")


def parts(bench: Bench) -> Table:
    yield "Model", "Budget", *DATA.values()
    for budget, rows in ((1, PARTS), (0.25, {name: MODELS[name] for name in list(MODELS)[:2]} | PARTS)):
        found = bench.means([REGIME | values | {"budget": budget} for values in rows.values()])
        for name, results in zip(rows, found, strict=True):
            yield name, str(budget), *map(pair, results)


def steady(bench: Bench) -> Table:
    """Online accuracy, and the recall of a class that makes up 3% of a shuffled stream."""
    yield "Model", *DATA.values()
    for name, values in {"`mlp`, with no archive": MLP, "`lda` on `random`, with no archive": LDA}.items():
        stream = REGIME | values | {"order": "shuffled", "rare": "throughout"}
        tracked, untracked = bench.means([stream, stream | UNTRACKED])
        yield name, *(pair(found, "recall") for found in tracked)
        yield "... with no tracking", *(pair(found, "recall") for found in untracked)
        if values == MLP:
            (uniform,) = bench.means([stream | UNIFORM])
            yield "... with no balanced reservoir", *(pair(found, "recall") for found in uniform)
        for data, ours, plain in zip(DATA, tracked, untracked, strict=True):
            online, recall = (ours[measure] - plain[measure] for measure in ("online", "recall"))
            bench.check(online > -0.5, f"{name}, {data}: tracking changes online accuracy by {online:+.2f}")
            bench.check(recall >= 0, f"{name}, {data}: tracking changes the rare class's recall by {recall:+.2f}")


def spell(bench: Bench) -> Table:
    """Online accuracy, and the recall at the end of a class that came only for a spell."""
    yield "Model", *DATA.values()
    stream = REGIME | {"order": "recorded", "rare": "spell"}
    for name, values in {"`mlp`, with no archive": MLP, "... with no balanced reservoir": MLP | UNIFORM}.items():
        yield name, *(pair(found, "final_recall") for found in bench.means([stream | values])[0])


def noise(bench: Bench) -> Table:
    """The change in points when a tenth of the labels is wrong."""
    yield "Model and budget", *DATA.values()
    for name, values in {
        "`lda` on `random`, with no archive, 1": LDA | {"budget": 1},
        "`edr` as published, 1": PAPER | {"budget": 1},
        "`edr` as published, 0.25": PAPER | {"budget": 0.25},
        "`freshest` on that model, 0.25": PAPER | {"budget": 0.25, "strategy": "freshest"},
        "`edr` as published, 0.25, shuffled": PAPER | {"budget": 0.25, "order": "shuffled"},
        "`freshest`, 0.25, shuffled": PAPER | {"budget": 0.25, "order": "shuffled", "strategy": "freshest"},
    }.items():
        clean, noisy = bench.means([REGIME | values, REGIME | values | {"wrong_labels": 0.1}])
        changes = [[b[m] - a[m] for m in ("online", "final")] for a, b in zip(clean, noisy, strict=True)]
        yield name, *(f"{online:+.1f} / {final:+.1f}" for online, final in changes)
        if values["preset"] == "pixels":
            bench.check(np.min(changes) > -3, f"wrong labels cost `lda` at most {-np.min(changes):.1f}, of 3")


def photos(bench: Bench, name: str, stream: Values, seeds: int, least: tuple[float, float]) -> Table:
    yield "Data", "Seeds", "`photos`"
    settings = stream | {"preset": "photos", "data": bench.data[name]}
    sweep = lookback.sweep({"seeds": seeds, "settings": settings, "grid": {"budget": [1]}}, bench.out.parent / name)
    found = {m: 100 * sweep.means(f"{m}_accuracy")["mean"][0].as_py() for m in ("online", "final")}
    yield name, str(seeds), pair(found)
    bench.check(found["online"] >= least[0] and found["final"] >= least[1], f"{name}: {pair(found)}, of {least}")


def photos_cifar10(bench: Bench) -> Table:
    return photos(bench, "cifar10", REGIME, 1, (92.8, 85.1))


def photos_trashnet(bench: Bench) -> Table:
    if "trashnet" not in bench.data:
        sys.exit("TrashNet is not downloaded by name. Give --data trashnet=DIR, with a train and a test split.")
    stream = {"order": "shuffled", "batch": 8, "delay": "fixed:20"}
    (used,) = bench.measure(cost, [stream | {"preset": "photos", "data": bench.data["trashnet"]}])
    bench.check(used["per_s"] >= 30, f"{used['per_s']:.0f} photos a second, of 30, in {used['mb']:,.0f} MB")
    return photos(bench, "trashnet", stream, bench.seeds, (79.6, 92))


def main() -> None:
    tables = {table.__name__: table for table in (parts, steady, spell, noise, photos_cifar10, photos_trashnet)}
    tables = {"budget-1": models} | tables
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="*", help=f"any of {', '.join(tables)}; default: all")
    parser.add_argument("--out", type=Path, default=Path("runs/learning/results.jsonl"))
    parser.add_argument("--data", action="append", default=[], metavar="NAME=DIR", help="read a data set from a folder")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, help="default: one for each core")
    options = parser.parse_args()
    bench = Bench(options)
    for name in options.table or tables:
        heading, *body = tables[name](bench)
        print(f"\n{name}, {options.seeds} seeds\n")
        print("\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body)), flush=True)
    sys.exit(bench.missed)


if __name__ == "__main__":
    main()
