"""Compares a run whose labels were wrong and then put right with a clean one. Exits 1 if a target is missed.

In the first, two classes are swapped for a while, a fifth of the other labels is wrong, and some have a misspelt
name. Later the wrong ones are corrected or withdrawn, the misspelt class is merged, and some images are forgotten.
The clean run only ever sees the labels that then stand. Both answer the data's test split.
"""

import argparse
import csv
import sys
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import measure
from lookback.core.events import digest
from lookback.core.settings.loading import load_settings
from lookback.learner.model.loading import open_model
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.datasets.load import load_dataset

START, TYPO = datetime(2025, 1, 1, tzinfo=UTC), "misspelt"
LEAST_AGREEMENT, MOST_POINTS_LOST = 99.5, 1

Labels = list[tuple[int, str, timedelta]]
"""Each label's row in the data, its class or "" for a withdrawal, and when it comes."""


def arrival(place: int) -> timedelta:
    return timedelta(seconds=place // 32)


def make_labels(dataset: Dataset, rows: list[int], rng: np.random.Generator) -> tuple[Labels, Labels, list[int]]:
    """The flawed history, the labels that stand in the end, and the rows to forget."""
    flawed: Labels = []
    clean: Labels = []
    erased, names, late = [], dataset.classes, timedelta(seconds=5)
    for place, row in enumerate(rows):
        index, chance, time = int(dataset.train.labels[row]), rng.random(), arrival(place) + late
        mended = arrival(len(rows) + place) + late
        is_swapped = index < 2 and place < len(rows) / 2
        if is_swapped or chance < 0.2:
            wrong = 1 - index if is_swapped else (index + rng.integers(1, len(names))) % len(names)
            stays = rng.random() < 0.8
            flawed += [(row, names[wrong], time), (row, names[index] if stays else "", mended)]
            clean += [(row, names[index], time)] * stays
        elif chance < 0.21:
            flawed.append((row, names[index], time))
            erased.append(row)
        else:
            flawed.append((row, TYPO if index == 2 and chance > 0.9 else names[index], time))
            clean.append((row, names[index], time))
    return flawed, clean, erased


def run(folder: Path, dataset: Dataset, rows: list[int], labels: Labels, flags: list[str]) -> Path:
    """A last, unlabeled image leaves the replay time to come to rest."""
    folder.mkdir()
    images = {"id": [*map(str, rows), "last"], "image": [dataset.train.images[row] for row in (*rows, rows[0])]}
    times = [*(START + arrival(place) for place in range(len(rows))), START + timedelta(days=1)]
    pq.write_table(pa.table(images | {"time": times}), folder / "images.parquet")
    with (folder / "labels.csv").open("w", newline="") as file:
        lines = [(row, name, (START + time).isoformat()) for row, name, time in labels]
        csv.writer(file).writerows([("id", "label", "labeled_at"), *lines])
    data = ["--data", folder / "images.parquet", "--labels", folder / "labels.csv", "--order=recorded"]
    measure.run(*measure.LOOKBACK, "run", *data, "--delay=recorded", *flags, "--out", folder / "run", measure.QUIET)
    return folder / "run"


def answers(folder: Path, files: list[bytes]) -> np.ndarray:
    model, _ = open_model(folder, "cpu")
    inputs = model.encoder.encode([model.encoder.decode(file, digest(file)) for file in files])
    return np.array(model.classes.names)[model.log_probabilities(inputs)[:, : len(model.classes)].argmax(axis=1)]


def compare(dataset: Dataset, count: int, flags: list[str], seed: int) -> tuple[float, float, float]:
    """In percent: the share of answers that agree, and the accuracy of the repaired and of the clean model."""
    assert dataset.test
    rng, flags = np.random.default_rng(seed), [*flags, f"--seed={seed}"]
    rows = rng.permutation(len(dataset.train))[:count].tolist()
    flawed, clean, erased = make_labels(dataset, rows, rng)
    files = [dataset.test.images[row] for row in range(len(dataset.test))]
    with tempfile.TemporaryDirectory() as scratch:
        repaired = run(Path(scratch, "flawed"), dataset, rows, flawed, flags)
        measure.run(*measure.LOOKBACK, "classes", repaired, "--rename", f"{TYPO}={dataset.classes[2]}")
        measure.run(*measure.LOOKBACK, "forget", repaired, *map(str, erased))
        ours, theirs = (
            answers(repaired, files),
            answers(run(Path(scratch, "clean"), dataset, rows, clean, flags), files),
        )
    truth = np.array(dataset.classes)[dataset.test.labels]
    return 100 * np.mean(ours == theirs), 100 * np.mean(ours == truth), 100 * np.mean(theirs == truth)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="fashion-mnist", help="A data set with a test split.")
    parser.add_argument("--preset", help="pixels or photos. Default: the default model.")
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    dataset = load_dataset(load_settings({"data": options.data}, variables=False), threading.Event())
    flags = [f"--preset={options.preset}"] if options.preset else []
    found = [compare(dataset, options.images, flags, seed) for seed in range(options.seeds)]
    for seed, (agreement, repaired, clean) in enumerate(found):
        print(f"Seed {seed}: {agreement:.2f}% of answers agree; repaired {repaired:.1f}% right, clean {clean:.1f}%")
    lost = fmean(clean - repaired for _, repaired, clean in found)
    print(f"The repaired model is {lost:+.2f} points behind on average")
    met = min(agreement for agreement, *_ in found) >= LEAST_AGREEMENT if options.preset else lost <= MOST_POINTS_LOST
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
