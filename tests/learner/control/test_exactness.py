"""Whatever happened to its labels, a model of sums equals one that only ever saw those that stand."""

import threading

import numpy as np
import pytest

from lookback.core.settings.loading import load_settings
from lookback.learner.control.snapshots import list_snapshots
from lookback.producers.datasets.load import load_dataset
from tests.learner.control.live import LiveRun

SMALL = {"model__classifier": "kernel", "model__side": 8, "pool__size": 16, "output__thumbnails": False}
"""The head of `pixels` and `photos`, on few features, so that its many checkpoints are quick."""


@pytest.fixture(scope="module")
def clothes():
    """The bundled images, which at this size are hard enough that a small difference changes answers."""
    return load_dataset(load_settings({}, variables=False), threading.Event()).train


@pytest.mark.parametrize(("seed", "values"), [(0, SMALL), (1, SMALL | {"strategy": "iwms"})])
def test_after_any_mix_of_changes_the_answers_are_those_of_a_clean_run(tmp_path, clothes, seed, values):
    rng, run, held_out = np.random.default_rng(seed), LiveRun(tmp_path / "run", **values), clothes.images[-1000:]
    standing, new_names = {}, {}

    def some(count):
        return rng.choice(sorted(standing), count, replace=False).tolist()

    def label(labels, files=None):
        run.feed(files, labels, rest=rng.random() < 0.5)
        standing.update({id_: new_names.get(name, name) for id_, name in labels.items()})

    def add():
        rows = range(len(run.files), len(run.files) + 120)
        names = {str(row): str(clothes.labels[row] if rng.random() < 0.7 else rng.integers(13)) for row in rows}
        label(names, {str(row): clothes.images[row] for row in rows})

    def correct():
        label({id_: str(clothes.labels[int(id_)]) for id_ in some(60)})

    def withdraw():
        label(dict.fromkeys(some(30)))

    def merge():
        old, new = rng.choice(sorted(set(standing.values()) - {None}), 2, replace=False).tolist()
        run("classes", "--rename", f"{old}={new}")
        new_names.update({name: new for name, now in new_names.items() if now == old} | {old: new})
        standing.update({id_: new for id_, name in standing.items() if name == old})

    def erase():
        run("forget", *(ids := some(10)))
        for id_ in ids:
            del standing[id_]

    def roll_back():
        run("rollback", "--to", rng.choice([snapshot.version for snapshot in list_snapshots(run.folder)]))
        run("confirm")

    add()
    for change in [*rng.permutation([add, correct, withdraw, merge, erase, correct]), roll_back, add]:
        change()
    before = run.answers(held_out)
    label({id_: str(clothes.labels[int(id_)]) for id_ in standing if standing[id_] or rng.random() < 0.5})
    kept = {id_: name for id_, name in standing.items() if name}
    clean = LiveRun(tmp_path / "clean", **values).feed({id_: run.files[id_] for id_ in kept}, kept).answers(held_out)
    assert np.mean(before == clean) < 0.95
    assert np.mean(run.feed().answers(held_out) == clean) >= 0.995
