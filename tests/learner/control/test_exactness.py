"""Whatever happened to its labels, a model of sums equals one that only ever saw those that stand."""

import threading

import numpy as np
import pytest

from lookback import open_run
from lookback.core.settings.loading import load_settings
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.model.loading import saved_state
from lookback.learner.storage.reading import read_only
from lookback.producers.datasets.load import load_dataset
from tests.learner.control.live import LiveRun
from tests.support import picture

SMALL = {"model__classifier": "kernel", "model__side": 8, "pool__size": 16, "output__thumbnails": False}
"""The head of `pixels` and `photos`, on few features, so that its many checkpoints are quick."""


@pytest.fixture(scope="module")
def clothes():
    """The bundled images, which at this size are hard enough that a small difference changes answers."""
    return load_dataset(load_settings({}, variables=False), threading.Event()).train


def assert_sums_hold_what_the_archive_says(run):
    model = saved_state(run.folder)
    held = zip(model["classes"], model["classifier"]["counts"].tolist(), strict=False)
    with read_only(run.folder) as database:
        noted = dict(database.execute("SELECT learned, count(*) FROM examples WHERE learned NOT NULL GROUP BY 1"))
    assert {name: count for name, count in held if count} == noted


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

    def pause():
        run("pause")
        correct()
        run("resume")

    def promote():
        run("rebuild", "--promote")

    add()
    before = run.answers(held_out)
    for change in [*rng.permutation([add, correct, withdraw, merge, erase, pause, promote]), roll_back, add, correct]:
        change()
        assert_sums_hold_what_the_archive_says(run)
    kept = {id_: name for id_, name in standing.items() if name}
    clean = LiveRun(tmp_path / "clean", **values).feed({id_: run.files[id_] for id_ in kept}, kept).answers(held_out)
    assert np.mean(before == clean) < 0.95
    assert np.mean(run.feed().answers(held_out) == clean) >= 0.995


def test_examples_from_before_the_archive_stay_exact_through_a_rollback_and_another_encoder(tmp_path):
    files, values = {str(n): picture(n, n % 3) for n in range(60)}, {"model__backbone": "random", "model__side": 4}
    names = {id_: str(int(id_) % 3) for id_ in files}
    run = LiveRun(tmp_path, archive__size=0, model__classifier="lda", **values)
    for part in (list(files)[:20], list(files)[20:40]):
        run.feed({id_: files[id_] for id_ in part}, {id_: names[id_] for id_ in part})
    run.values["archive__size"] = 10**7
    run.feed({id_: files[id_] for id_ in list(files)[40:]}, dict(list(names.items())[40:]))
    run("rebuild", "--classifier", "lda", "--promote")
    (replaced,) = (snapshot for snapshot in list_snapshots(tmp_path) if snapshot.was_replaced)
    run.feed()("rollback", "--to", replaced.version, "--keep-labels")
    assert_sums_hold_what_the_archive_says(run.feed(labels=dict.fromkeys(list(files)[:5])))
    assert saved_state(tmp_path)["classifier"]["counts"].sum() == 55


def test_a_strategy_that_reuses_examples_adds_none_twice_when_the_archive_is_full(tmp_path):
    files = {str(n): picture(n, n % 3) for n in range(40)}
    run = LiveRun(tmp_path, model__classifier="lda", strategy="iwms", batch=8, archive__size=4000)
    run.feed(files, {id_: str(int(id_) % 3) for id_ in files})
    for n in range(40, 46):
        run.feed({str(n): picture(n)})
    assert saved_state(tmp_path)["classifier"]["counts"].sum() + open_run(tmp_path).summary()["unlearned"] == 40
