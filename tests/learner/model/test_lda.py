"""The streaming LDA against the textbook's, computed from all the examples at once."""

import numpy as np
import pytest
import torch

from lookback.core.errors import LookbackError
from lookback.learner.model.classifiers.lda import Lda


def blobs(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    return rng.normal(size=(count, 3)) @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 2]] + 2 * np.eye(3)[labels] + 10, labels


def feed(lda, points, labels, batch=25):
    for at in range(0, len(points), batch):
        lda.update(torch.tensor(points[at : at + batch]).float(), torch.tensor(labels[at : at + batch]), 3)
    return lda


def probabilities(lda, points):
    return lda.logits(torch.tensor(points).float(), 3).softmax(dim=1).detach().numpy()


@pytest.mark.parametrize("by_class", [False, True])
def test_it_is_batch_lda_with_equal_priors_in_any_order(by_class, monkeypatch):
    monkeypatch.setattr("lookback.learner.model.classifiers.discriminant._GROWTH_TO_INVERT", 0)
    points, labels = blobs(3000)
    kept = np.flatnonzero((labels != 0) | (np.arange(3000) < 1000))
    kept = kept[np.argsort(labels[kept])] if by_class else kept
    points, labels, trial = points[kept], labels[kept], blobs(50, seed=1)[0]

    means = np.array([points[labels == label].mean(axis=0) for label in range(3)])
    covariance = np.cov((points - means[labels]).T, bias=True)
    precision = np.linalg.inv(covariance + 0.01 * covariance.diagonal().mean() * np.eye(3))
    gaps = trial[:, None] - means
    likelihoods = np.exp(-0.5 * np.einsum("nci,ij,ncj->nc", gaps, precision, gaps))
    expected = likelihoods / likelihoods.sum(axis=1, keepdims=True)
    assert probabilities(feed(Lda(3, None), points, labels), trial) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(("half_life", "follows"), [(None, False), (30, True)])
def test_with_a_half_life_it_follows_classes_that_change_places(half_life, follows):
    points, labels = blobs(2000)
    lda = feed(feed(Lda(3, half_life), points, labels), points[:500], (labels[:500] + 1) % 3)
    assert ((probabilities(lda, points).argmax(axis=1) == (labels + 1) % 3).mean() > 0.7) == follows


def test_one_example_of_each_class_is_enough_and_a_class_with_none_is_never_the_answer():
    points = np.array([[0.0, 0, 0], [5, 5, 5]])
    found = probabilities(feed(Lda(3, None), points, np.array([2, 0])), points)
    assert (found.argmax(axis=1).tolist(), found[:, 1].max()) == ([2, 0], 0)


def test_a_batch_that_is_not_finite_changes_nothing():
    points, labels = blobs(100)
    lda = feed(Lda(3, None), points, labels)
    before = probabilities(lda, points)
    assert lda.update(torch.full((1, 3), torch.nan), torch.tensor([0]), 3) is None
    assert (probabilities(lda, points) == before).all()


def test_too_many_features_are_refused():
    with pytest.raises(LookbackError, match="lower model"):
        Lda(5000, None)


def test_a_class_made_of_wrong_labels_is_held_back_until_it_has_real_ones():
    rng = np.random.default_rng(0)
    points, labels = blobs(6000)
    early = np.flatnonzero(labels[:4500] < 2)
    lda = feed(Lda(3, None), points[early], np.where(rng.random(len(early)) < 0.03, 2, labels[early]))
    assert (probabilities(lda, points[early]).argmax(axis=1) == 2).mean() < 0.01
    feed(lda, points[4500:], labels[4500:])
    assert (probabilities(lda, points[labels == 2]).argmax(axis=1) == 2).mean() > 0.5
    feed(lda, points[labels == 0][:300], np.where(np.arange(300) % 2, 2, 0))  # Now only mistakes name it.
    assert (probabilities(lda, points[labels == 2]).argmax(axis=1) == 2).mean() > 0.5


def retract(lda, points, labels):
    lda.retract(torch.tensor(points).float(), torch.tensor(labels))


def settled(lda, points):
    lda.settle()
    return probabilities(lda, points)


def test_corrected_labels_leave_no_trace():
    points, labels = blobs(900)
    wrong = np.where(labels == 2, 0, np.where(np.arange(900) % 9, labels, 2))  # Only mistakes name class 2.
    lda, bad = feed(Lda(3, None), points, wrong), wrong != labels
    retract(lda, points[bad], wrong[bad])
    feed(lda, points[bad], labels[bad], batch=900)
    assert settled(lda, points) == pytest.approx(settled(feed(Lda(3, None), points, labels), points), abs=1e-3)


@pytest.mark.parametrize(("source", "target"), [(2, 0), (1, 4), (7, 1), (1, 1)])
def test_a_merge_is_as_though_the_source_had_been_learned_as_the_target(source, target):
    points, labels = blobs(600)
    merged, clean = feed(Lda(3, None), points, labels), Lda(3, None)
    merged.merge(source, target)
    clean.update(
        torch.tensor(points).float(), torch.tensor(np.where(labels == source, target, labels)), max(target + 1, 3)
    )
    assert settled(merged, points) == pytest.approx(settled(clean, points), abs=1e-3)


def test_it_stays_finite_whatever_is_retracted_and_starts_afresh_once_empty():
    points, labels = blobs(200)
    lda = feed(Lda(3, None), points, labels)
    for strangers, classes in (points[:30] * 50, labels[:30]), (points[:3], [0, 1, 9]), (points, labels):
        retract(lda, strangers, classes)
        assert np.isfinite(settled(lda, points)).all()
    again, clean = (feed(model, points[:20], labels[:20]) for model in (lda, Lda(3, None)))
    assert settled(again, points) == pytest.approx(settled(clean, points), abs=1e-3)


def test_with_a_half_life_nothing_is_retracted():
    points, labels = blobs(200)
    lda = feed(Lda(3, 50), points, labels)
    before = settled(lda, points)
    retract(lda, points[:50], labels[:50])
    assert not lda.is_exact
    assert (settled(lda, points) == before).all()
