"""The kernel classifier: what it can learn that LDA cannot, and that its history leaves no trace."""

import copy

import numpy as np
import pytest
import torch

from lookback.core.errors import LookbackError
from lookback.learner.model.classifiers.kernel import Kernel
from lookback.learner.model.classifiers.lda import Lda

FEATURES, CLASSES = 24, 5


def blobs(count, seed=0, classes=CLASSES, apart=2.5):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    points = rng.normal(size=(count, FEATURES)) + apart * np.eye(FEATURES)[labels]
    return torch.tensor(points).float(), torch.tensor(labels)


def feed(model, points, labels, batch=32):
    for at in range(0, len(points), batch):
        model.update(points[at : at + batch], labels[at : at + batch], CLASSES)
    return model


def learned(points, labels):
    return feed(Kernel(FEATURES, None), points, labels)


def probabilities(model, points):
    return model.logits(points, CLASSES).softmax(dim=1).detach().numpy()


def settled(model, points):
    model.settle()
    return probabilities(model, points)


def accuracy(model, points, labels):
    return (settled(model, points).argmax(axis=1) == labels.numpy()).mean()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("examples", [8, 60, 600])
def test_any_history_settles_to_a_clean_run_on_the_labels_that_stand(examples, seed):
    rng, (points, truth) = np.random.default_rng(seed), blobs(examples, seed, apart=1.5)
    model, standing = Kernel(FEATURES, None), torch.full((examples,), -1)
    for step in range(60):
        rows = torch.tensor(rng.permutation(examples)[: rng.integers(1, examples // 4)])
        held = rows[standing[rows] >= 0]
        model.retract(points[held], standing[held])
        standing[rows] = -1
        if step % 4 != 1:
            standing[rows] = truth[rows] if rng.random() < 0.7 else int(rng.integers(CLASSES))
            model.update(points[rows], standing[rows], CLASSES)
        if step % 14 == 0:
            source, target = rng.integers(CLASSES, size=2).tolist()
            model.merge(source, target)
            standing[standing == source] = target
    clean, trial = learned(points[standing >= 0], standing[standing >= 0]), blobs(400, seed=9, apart=1.5)[0]
    assert settled(model, trial) == pytest.approx(settled(clean, trial), abs=2e-3)


def test_it_learns_classes_that_no_plane_separates():
    points, labels = blobs(2500, apart=5)
    points[::2] *= -1
    kernel, lda = (feed(kind(FEATURES, None), points[:2000], labels[:2000]) for kind in (Kernel, Lda))
    assert accuracy(kernel, points[2000:], labels[2000:]) > 0.9 > 0.5 > accuracy(lda, points[2000:], labels[2000:])


def test_one_example_makes_a_class_the_answer_at_once_and_a_class_with_none_never_is():
    points, labels = blobs(1000, classes=4, apart=10)
    model = learned(points[labels < 3], labels[labels < 3])
    model.settle()
    model.update(points[labels == 3][:1], torch.tensor([3]), CLASSES)
    found = probabilities(model, points)
    assert (found.argmax(axis=1) == labels.numpy()).mean() > 0.97
    assert found[:, 4].max() == 0


@pytest.mark.parametrize(("examples", "apart"), [(300, 5), (8000, 2)])
def test_a_class_made_of_wrong_labels_is_held_back_until_it_has_real_ones(examples, apart):
    points, labels = blobs(examples, classes=2, apart=apart)
    model = learned(points, torch.where(torch.arange(examples) % 10 == 0, 2, labels))
    trial, truth = blobs(examples, seed=1, classes=3, apart=apart)
    assert (settled(model, trial[truth < 2]).argmax(axis=1) == 2).mean() < 0.02
    feed(model, trial[truth == 2], truth[truth == 2])
    assert accuracy(model, trial[truth == 2], truth[truth == 2]) > 0.6


@pytest.mark.parametrize(("half_life", "follows"), [(None, False), (30, True)])
def test_with_a_half_life_it_follows_classes_that_change_places(half_life, follows):
    points, labels = blobs(2000, apart=5)
    moved = (labels + 1) % CLASSES
    model = feed(feed(Kernel(FEATURES, half_life), points, labels), points[:600], moved[:600])
    assert (accuracy(model, points, moved) > 0.7, model.is_exact) == (follows, not follows)


def test_it_stays_finite_whatever_is_retracted_and_starts_afresh_once_empty():
    points, labels = blobs(200)
    model, (strangers, classes) = learned(points, labels), blobs(150, seed=1)
    assert model.update(torch.full((1, FEATURES), torch.nan), torch.tensor([0]), CLASSES) is None
    for rows, names in (strangers * 50, classes), (points[:3] * 0, torch.tensor([0, 1, 9])), (points, labels):
        model.retract(rows, names)
        assert np.isfinite(settled(model, points)).all()
    feed(model, points[:20], labels[:20])
    assert settled(model, points) == pytest.approx(settled(learned(points[:20], labels[:20]), points), abs=1e-4)


def test_a_restored_model_goes_on_exactly_as_the_original():
    points, labels = blobs(1100)
    original, restored = learned(points[:1000], labels[:1000]), Kernel(FEATURES, None)
    restored.load_state_dict(copy.deepcopy(original.state_dict()))
    for at in range(1000, 1100, 20):
        for model in original, restored:
            feed(model, points[at : at + 20], labels[at : at + 20], batch=7)
        assert (probabilities(original, points) == probabilities(restored, points)).all()


def test_too_many_features_are_refused():
    with pytest.raises(LookbackError, match="lower model"):
        Kernel(5000, None)
