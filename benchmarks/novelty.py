"""Measures novelty, alerts and the estimate on streams from three cameras. Exits 1 if a target is missed.

The streams are made from any labeled data. Labels come five ticks late, and stop when a trouble begins.
"""

import argparse
import io
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from scipy.stats import mannwhitneyu

import lookback
from benchmarks.tables import prepared_options, print_tables, table_parser
from lookback._pipeline.run_learner import learn
from lookback.cli.flags import assignment
from lookback.core.settings.loading import load_settings
from lookback.learner.novelty.novelty import Novelty
from lookback.producers.datasets.load import load_dataset

CAMERAS = ("north", "south", "west")
BATCH, BURST, DAY = 8, 6, 900
"""Images in a tick, shots in a burst, and images in a day and its night."""
LEAST_AUROC, FAULT_WITHIN, CLASS_WITHIN, CLEAR_AUROC, MOST_OFF, MOST_COST = 0.82, 30, 300, 0.9, 10, 0.1
Change = Callable[[Image.Image], Image.Image]


def dirtied(image: Image.Image) -> Image.Image:
    rng, mask = np.random.default_rng(1), Image.new("L", image.size)
    for x, y, size in rng.uniform((0, 0, 0.06), (1, 1, 0.14), (14, 3)) * (*image.size, image.width):
        ImageDraw.Draw(mask).circle((x, y), size, fill=220)
    soft = mask.filter(ImageFilter.GaussianBlur(image.width / 64))
    return Image.composite(Image.new("RGB", image.size, (90, 70, 40)).convert(image.mode), image, soft)


def dimmed(factor: float) -> Change:
    return lambda image: ImageEnhance.Brightness(image).enhance(factor)


def reshot(seed: int) -> Change:
    """The same object, a moment later."""
    turn, *margins = np.random.default_rng(seed).uniform((-3, *[0.03] * 4), (3, *[0.08] * 4))

    def change(image: Image.Image) -> Image.Image:
        left, top, right, bottom = np.array(margins) * (*image.size, *image.size)
        box = left, top, image.width - right, image.height - bottom
        return image.rotate(turn, Image.Resampling.BILINEAR).resize(image.size, box=box)

    return change


FAULTS: dict[str, Change] = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(max(image.width / 128, 1.5))),
    "darkened": dimmed(0.5),
    "dirty": dirtied,
}


@dataclass
class Shot:
    row: int
    camera: str
    is_labeled: bool = True
    change: Change | None = None


@dataclass
class Result:
    """Each array has an item for each shot."""

    novelty: np.ndarray
    estimate: np.ndarray
    is_right: np.ndarray
    is_trusted: np.ndarray
    alerts: list[tuple[int, str | None, str]]
    """The shot at which each alert began, its source and its kind."""
    seconds: float

    def points_off(self) -> int | None:
        """How far the estimate for the last 256 images is above the truth. None if it says that it is not trusted."""
        return round(100 * (self.estimate[-256:] - self.is_right[-256:]).mean()) if self.is_trusted[-1] else None


@dataclass
class Bench:
    options: argparse.Namespace
    files: list[bytes] = field(default_factory=list)
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0))
    missed: bool = False

    def __post_init__(self) -> None:
        data = load_dataset(load_settings({"data": self.options.data}, variables=False), threading.Event())
        rows = [(split, row) for split in (data.train, data.test) if split for row in range(len(split))]
        rows = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))[: self.options.images]]
        self.files, self.classes = [bytes(split.images[row]) for split, row in rows], data.classes
        self.labels = np.array([split.labels[row] for split, row in rows])
        self.seeds = range(self.options.first_seed, self.options.first_seed + self.options.seeds)

    def shuffled(self, seed: int) -> list[Shot]:
        rng = np.random.default_rng(seed)
        return [Shot(row, CAMERAS[rng.integers(3)]) for row in rng.permutation(len(self.files)).tolist()]

    def file(self, shot: Shot) -> bytes:
        if not shot.change:
            return self.files[shot.row]
        shot.change(Image.open(io.BytesIO(self.files[shot.row]))).save(file := io.BytesIO(), "JPEG", quality=92)
        return file.getvalue()

    def replay(self, shots: list[Shot], seed: int, keeps_features: bool = True, **values: Any) -> Result:
        ids, truth = [f"{at:06}" for at in range(len(shots))], [self.classes[self.labels[one.row]] for one in shots]
        given = [label if shot.is_labeled else None for label, shot in zip(truth, shots, strict=True)]
        columns = {"id": ids, "image": list(map(self.file, shots)), "source": [shot.camera for shot in shots]}
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(pa.table(columns | {"label": given}), data := Path(folder, "stream.parquet"))
            values |= {"data": data, "out": Path(folder, "run"), "preset": self.options.preset}
            values |= {"order": "recorded", "delay": "fixed:5", "batch": BATCH, "seed": seed}
            values |= {"output.checkpoint": "1h"} if keeps_features else {}
            settings = load_settings(values | dict(map(assignment, self.options.set)), variables=False)
            started = time.process_time()
            out = learn(settings, threading.Event(), features=self.options.features if keeps_features else None)
            seconds, run = time.process_time() - started, lookback.open_run(out)
            rows, windows = run.table("predictions").sort_by("id"), run.table("metrics")
            alerts = run.table("alerts").to_pylist()
        window_of = windows["tick"].to_numpy().searchsorted(rows["tick"].to_numpy(), "right") - 1
        return Result(
            rows["novelty"].to_numpy(),
            rows["estimate"].to_numpy(),
            np.array(rows["predicted"].to_pylist()) == np.array(truth),
            windows["estimate_trusted"].to_numpy()[window_of],
            [(int(alert["id"] or -1), alert["source"], alert["kind"]) for alert in alerts],
            seconds,
        )

    def check(self, met: bool, text: str) -> str:
        self.missed |= not met
        return text if met else f"{text} (MISSED)"


def area_under_curve(novelty: np.ndarray, is_new: np.ndarray) -> float:
    new, old = (novelty[which & ~np.isnan(novelty)] for which in (is_new, ~is_new))
    return float(mannwhitneyu(new, old).statistic / len(new) / len(old))


def estimates(offs: list[int | None]) -> str:
    return f"the estimate is {', '.join('not trusted' if off is None else f'{off:+} points off' for off in offs)}"


def auroc(bench: Bench) -> Iterator[str]:
    """Each class in turn never gets a label."""
    whole, later = [], []
    for label, name in enumerate(bench.classes):
        for seed in bench.seeds:
            shots = bench.shuffled(seed)
            is_new = bench.labels[[shot.row for shot in shots]] == label
            for shot, flag in zip(shots, is_new, strict=True):
                shot.is_labeled = not flag
            novelty, half = bench.replay(shots, seed, **{"alerts.kinds": []}).novelty, len(shots) // 2
            whole.append(area_under_curve(novelty, is_new))
            later.append(area_under_curve(novelty[half:], is_new[half:]))
        yield f"{name}: {fmean(whole[-len(bench.seeds) :]):.3f}"
    text = f"mean {fmean(whole):.3f} over the whole stream, and {fmean(later):.3f} over its second half"
    yield bench.check(fmean(whole) >= LEAST_AUROC or bench.options.preset != "photos", text)


def faults(bench: Bench) -> Iterator[str]:
    """One camera goes bad for the last 450 images."""
    for name, change in FAULTS.items():
        delays, offs = [], []
        for seed in bench.seeds:
            shots = bench.shuffled(seed)
            start = len(shots) - 450
            for shot in shots[start:]:
                shot.is_labeled, shot.change = False, change if shot.camera == CAMERAS[1] else None
            result = bench.replay(shots, seed)
            first = next((at for at, source, _ in result.alerts if at >= start and source == CAMERAS[1]), None)
            delays.append(first and sum(shot.camera == CAMERAS[1] for shot in shots[start : first + 1]))
            offs.append(result.points_off())
        is_named = name == "dirty" or all(delay and delay <= FAULT_WITHIN for delay in delays)
        text = f"{name}: named after {delays} of its images; {estimates(offs)}"
        yield bench.check(is_named and all(abs(off or 0) <= MOST_OFF for off in offs), text)


def new_class(bench: Bench) -> Iterator[str]:
    """Each class in turn is absent, and then makes a tenth of the last 600 images."""
    for label, name in enumerate(bench.classes):
        delays, areas, offs = [], [], []
        for seed in bench.seeds:
            shots = [shot for shot in bench.shuffled(seed) if bench.labels[shot.row] != label]
            news = (shot for shot in bench.shuffled(seed) if bench.labels[shot.row] == label)
            is_new = np.random.default_rng(seed).permutation(600) < 60
            start, olds = len(shots) - 540, iter(shots[-540:])
            shots[start:] = [next(news if flag else olds) for flag in is_new]
            for shot in shots[start:]:
                shot.is_labeled = False
            result = bench.replay(shots, seed)
            delays.append(next((at - start + 1 for at, _, _ in result.alerts if at >= start), None))
            areas.append(area_under_curve(result.novelty[start:], is_new))
            offs.append(result.points_off())
        is_found = fmean(areas) <= CLEAR_AUROC or median(delay or np.inf for delay in delays) <= CLASS_WITHIN
        text = f"{name}: AUROC {fmean(areas):.2f}; alert after {delays} images; {estimates(offs)}"
        yield bench.check(is_found and all(abs(off or 0) <= MOST_OFF for off in offs), text)


def steady(bench: Bench) -> Iterator[str]:
    """Nothing is wrong, so every alert is false."""

    def bursts(shots: list[Shot]) -> list[Shot]:
        chosen = shots[: len(shots) // BURST]
        return [Shot(one.row, one.camera, change=reshot(at)) for one in chosen for at in range(BURST)]

    def spells(shots: list[Shot]) -> list[Shot]:
        """Each 150 images come class by class."""
        return [shot for _, shot in sorted(enumerate(shots), key=lambda p: (p[0] // 150, bench.labels[p[1].row]))]

    def days(shots: list[Shot]) -> list[Shot]:
        light = np.round(0.6 + 0.4 * np.cos(2 * np.pi * np.arange(len(shots)) / DAY), 1).tolist()
        return [Shot(shot.row, shot.camera, change=dimmed(factor)) for shot, factor in zip(shots, light, strict=True)]

    for name, arrange in {
        "shuffled": list,
        "bursts": bursts,
        "spells of a class": spells,
        "day and night": days,
    }.items():
        results = [bench.replay(arrange(bench.shuffled(seed)), seed) for seed in bench.seeds]
        alerts, images = [alert for one in results for alert in one.alerts], sum(len(one.novelty) for one in results)
        doubted = fmean(np.mean(one.is_trusted == False) for one in results)  # noqa: E712
        text = f"{name}: {len(alerts)} alerts in {images:,} images {alerts or ''}; estimate doubted for {doubted:.0%}"
        yield bench.check(len(alerts) * 10_000 < images, text)


def cost(bench: Bench) -> Iterator[str]:
    """CPU time of the same stream in turns: as it is, and with no alerts and no labeled image to compare with."""
    bench.replay(bench.shuffled(0)[:200], 0, keeps_features=False)  # Warms up.
    shares = []
    for seed in bench.seeds:
        seconds = bench.replay(shots := bench.shuffled(seed), seed, keeps_features=False).seconds
        with mock.patch.object(Novelty, "take"):
            shares.append(1 - bench.replay(shots, seed, keeps_features=False, **{"alerts.kinds": []}).seconds / seconds)
    text = f"{median(shares):.1%} of throughput ({min(shares):.1%} to {max(shares):.1%})"
    yield bench.check(median(shares) < MOST_COST, f"{text}, at {len(shots) / seconds:,.0f} images a second")


TABLES = {table.__name__: table for table in (auroc, faults, new_class, steady, cost)}


def main() -> int:
    parser = table_parser(__doc__, TABLES, seeds=3, features=Path("runs/novelty"))
    parser.add_argument("--images", type=int, default=6000, help="the most to use")
    return print_tables(TABLES, Bench(prepared_options(parser)))


if __name__ == "__main__":
    sys.exit(main())
