"""Measures what choosing buys, whether the audits' interval holds, and how many suspects are wrong labels.

Exits 1 if a target is missed. The streams are made from any labeled data, and labels come 200 images after the asking.
The manual's other figures come from these arguments:

    METERS/images.parquet choosing --set labels=METERS/labels.csv --set order=recorded --random 0.1 --seeds 3
    sample interval --set model.classifier=lda --set model.side=14 --set limit=1500 --set archive.size=0
        --set alerts.kinds=[]
    TRASHNET suspects --preset photos --set model.classifier=lda --seeds 5
    METERS/images.parquet suspects --set labels=METERS/labels.csv --set order=recorded --set delay=recorded --seeds 1
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest import mock

import numpy as np
from torch.nn.functional import normalize

import lookback
from benchmarks.races.environments import PEERS, python_with
from benchmarks.tables import prepared_options, print_tables, table_parser
from lookback._pipeline.listing import current_listing
from lookback._pipeline.run_learner import learn, make_model
from lookback.cli.flags import assignment
from lookback.core.asking.audit_estimate import wilson_interval
from lookback.core.events import digest
from lookback.core.settings.loading import load_settings
from lookback.core.settings.schema import Settings
from lookback.learner.model.loading import open_model
from lookback.learner.model.model import Model
from lookback.producers.datasets.dataset import UNLABELED, Dataset, Split
from lookback.producers.datasets.load import load_dataset

BATCH, LATE_TICKS = 25, 8
MOST_BEHIND, LEAST_GAIN, LEAST_HELD, LEAST_WRONG = 1, 6, 0.92, 0.8


@dataclass
class Bench:
    options: argparse.Namespace
    data: Dataset
    scratch: Path
    missed: bool = False
    runs: int = 0

    @property
    def seeds(self) -> range:
        return range(self.options.first_seed, self.options.first_seed + self.options.seeds)

    def settings(self, values: dict[str, Any]) -> Settings:
        return load_settings(given(self.options) | values, variables=False)

    def replay(self, seed: int, values: dict[str, Any], data: Dataset | None = None, keep: bool = False) -> Path:
        """Only with `keep` does the run keep its checkpoint."""
        self.runs += 1
        usual = {"batch": BATCH, "delay": f"fixed:{LATE_TICKS}", "tasks.evaluations": 1, "output.checkpoint": "1h"}
        usual = {name: value for name, value in usual.items() if name not in given(self.options)}
        settings = self.settings(usual | values | {"seed": seed, "out": self.scratch / str(self.runs)})
        out = learn(settings, threading.Event(), dataset=data or self.data, features=self.options.features)
        if not keep:
            (out / "checkpoint.sqlite").unlink()
        return out

    def check(self, met: bool, text: str) -> str:
        self.missed |= not met
        return text if met else f"{text} (MISSED)"


def given(options: argparse.Namespace) -> dict[str, Any]:
    return {"data": options.data, "preset": options.preset} | dict(map(assignment, options.set))


def thinned(data: Dataset, seed: int) -> Dataset:
    """The classes, in a random order, keep geometrically fewer of their images, down to a twentieth."""
    rng, count = np.random.default_rng(seed), len(data.classes)
    kept = 20.0 ** -(rng.permutation(count) / (count - 1))
    return replace(data, train=data.train.take(np.flatnonzero(rng.random(len(data.train)) < kept[data.train.labels])))


def final(run: lookback.Run) -> list[float]:
    """In percent: the holdout accuracy and its balanced form, or with no holdout set the answered accuracy twice."""
    if not (rows := run.table("holdout").to_pylist()):
        return [100 * run.summary()["answered_accuracy"]] * 2
    right, total = (np.array([row[name] for row in rows]) for name in ("correct", "total"))
    return [100 * right.sum() / total.sum(), 100 * np.mean(right / total)]


def finals(bench: Bench, share: float, choose: str, thin: bool = False) -> np.ndarray:
    values = {"ask.share": share, "ask.choose": choose}
    outs = [bench.replay(seed, values, thinned(bench.data, seed) if thin else None) for seed in bench.seeds]
    return np.array([final(lookback.open_run(out)) for out in outs])


def described(scores: np.ndarray) -> str:
    errors = [stdev(column) / len(column) ** 0.5 if len(column) > 1 else np.nan for column in scores.T]
    return f"{scores[:, 0].mean():.1f} ± {errors[0]:.1f}, balanced {scores[:, 1].mean():.1f} ± {errors[1]:.1f}"


def choosing(bench: Bench) -> Iterator[str]:
    random = {share: finals(bench, share, "random") for share in bench.options.random}
    yield from (f"a random {share:.0%}: {described(scores)}" for share, scores in random.items())
    for choose in bench.options.choose or ["auto"]:
        chosen = finals(bench, 0.1, choose)
        least = random[0.2].mean(axis=0) - MOST_BEHIND if 0.2 in random else random.get(0.1, chosen).mean(axis=0)
        yield bench.check(
            choose != "auto" or all(chosen.mean(axis=0) >= least), f"10% by {choose}: {described(chosen)}"
        )


def rare(bench: Bench) -> Iterator[str]:
    yield f"a random 10%: {described(random := finals(bench, 0.1, 'random', thin=True))}"
    for choose in bench.options.choose or ["auto"]:
        gain = ((chosen := finals(bench, 0.1, choose, thin=True)) - random)[:, 1].mean()
        yield bench.check(choose != "auto" or gain >= LEAST_GAIN, f"10% by {choose}: {described(chosen)}, {gain:+.1f}")


def interval(bench: Bench) -> Iterator[str]:
    """Under `recurring`, the mix of classes jumps five times or more."""
    for order in ("shuffled", "recurring"):
        held, widths, plain, errors = [], [], [], []
        for seed in range(first := bench.options.first_seed, first + bench.options.replays):
            run = lookback.open_run(
                bench.replay(seed, {"ask.share": 0.1, "order": order}, replace(bench.data, test=None))
            )
            summary, correct = run.summary(), {row["id"]: row["correct"] for row in run.table("truth").to_pylist()}
            answered = {row["id"] for row in run.table("predictions").to_pylist() if row["predicted"]}
            audited = [
                correct[row["id"]] for row in run.table("asks").to_pylist() if row["chance"] and row["id"] in answered
            ]
            held.append(summary["audit_low"] <= summary["answered_accuracy"] <= summary["audit_high"])
            errors.append(summary["audit_accuracy"] - summary["answered_accuracy"])
            widths.append(summary["audit_high"] - summary["audit_low"])
            plain.append(np.ptp(wilson_interval(fmean(audited), len(audited))))
        text = (
            f"{order}: holds in {fmean(held):.1%} of {len(held)}; {100 * fmean(widths):.1f} points wide, against "
            f"{100 * fmean(plain):.1f} for Wilson's on the same audits; off by {100 * fmean(errors):+.1f} on average"
        )
        yield bench.check(fmean(held) >= LEAST_HELD and fmean(widths) < fmean(plain), text)


def peers(bench: Bench) -> Iterator[str]:
    """scikit-activeml chooses from the same features in the same order, and Lookback's model learns what it chose."""
    scores, train = defaultdict(list), bench.data.train
    for seed in bench.seeds:
        rows = np.random.default_rng([seed, *b"plan"]).permutation(len(train))
        model = make_model(bench.settings({}), bench.scratch, features=bench.options.features)
        for name, chosen in ask_peer(bench, "choose", model, train.take(rows)).items():
            labels = np.full(len(train), UNLABELED)
            labels[rows[chosen]] = train.labels[rows[chosen]]
            run = lookback.open_run(bench.replay(seed, {}, replace(bench.data, train=replace(train, labels=labels))))
            scores[name].append([*final(run), 100 * len(chosen) / len(train)])
    for name, found in scores.items():
        yield f"{np.mean(found, axis=0)[2]:.1f}% by {name}: {described(np.array(found))}"


def ask_peer(bench: Bench, task: str, model: Model, split: Split) -> Any:
    files = (bytes(split.images[row]) for row in range(len(split)))
    features = model.features([model.encoder.encode_file(file, digest(file)) for file in files])
    np.savez(
        path := bench.scratch / "peer.npz", features=normalize(features - features.mean(dim=0)), labels=split.labels
    )
    return json.loads(subprocess.check_output([python_with("labeling"), PEERS / "labeling.py", task, path]))


def top_suspects(bench: Bench, seed: int, labels: np.ndarray) -> tuple[float, float]:
    """Of as many top suspects as `labels` has wrong ones, the share that is wrong: ours, and cleanlab's."""
    train = replace(bench.data.train, labels=labels, history=None, times=None)
    wrong = {train.ids[row] for row in np.flatnonzero(labels != bench.data.train.labels)}
    with mock.patch("lookback.learner.archive.revisions.empty"):  # Otherwise a run on given data drops its archive.
        out = bench.replay(seed, {"delay": "none", "order": "shuffled"}, replace(bench.data, train=train), keep=True)
    ours, (model, settings) = [offer.id for offer in current_listing(out).suspects], open_model(out, "cpu")
    if settings.model.is_frozen:  # This one finds the features that were kept.
        model = make_model(settings, out, features=bench.options.features)
    theirs = [train.ids[row] for row in ask_peer(bench, "suspect", model, train)]
    return tuple(len(wrong.intersection(ids[: len(wrong)])) / len(wrong) for ids in (ours, theirs))


def suspects(bench: Bench) -> Iterator[str]:
    """With a recorded history, each image has its first label. Otherwise a tenth of the labels are made wrong."""
    shares, train, count = [], bench.data.train, len(bench.data.classes)
    for seed in bench.seeds:
        rng = np.random.default_rng(seed)
        labels = (train.labels + (rng.random(len(train)) < 0.1) * rng.integers(1, count, len(train))) % count
        if train.history:
            labels = np.array([bench.data.classes.index(changes[0].label) for changes in train.history])
        shares.append(top_suspects(bench, seed, labels))
    ours, theirs = np.mean(shares, axis=0)
    wrong = np.sum(labels != train.labels)
    text = f"of the top {wrong} or so, {ours:.1%} are wrong labels, and of cleanlab's {theirs:.1%}"
    yield bench.check(ours >= LEAST_WRONG or bool(train.history), text)


TABLES = {table.__name__: table for table in (choosing, rare, peers, interval, suspects)}


def main() -> int:
    parser = table_parser(__doc__, TABLES, seeds=10, features=Path("runs/asking"))
    parser.add_argument("--choose", action="append", help="as ask.choose; may be repeated; default: auto")
    parser.add_argument("--random", type=float, nargs="*", default=[0.1, 0.2, 0.333], help="the shares to compare with")
    parser.add_argument("--replays", type=int, default=200, help="of each stream, for `interval`")
    options = prepared_options(parser)
    data = load_dataset(load_settings(given(options), variables=False), threading.Event())
    data = replace(data, train=replace(data.train, times=None))  # Each tick then has one batch, in the stored order.
    with tempfile.TemporaryDirectory() as scratch:
        return print_tables(TABLES, Bench(options, data, Path(scratch)))


if __name__ == "__main__":
    sys.exit(main())
