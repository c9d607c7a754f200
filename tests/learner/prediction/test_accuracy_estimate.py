"""The estimate of accuracy, on made-up scores."""

from types import SimpleNamespace

import numpy as np
import pytest

from lookback.core.events import Label
from lookback.learner.prediction.accuracy_estimate import Estimator
from lookback.learner.storage.packing import pack, unpack


def change(guess, answer, label, replaces=None):
    facts = {"class_index": label, "replaces": replaces, "replaced_index": replaces}
    return SimpleNamespace(guess=guess, predicted=answer, pair=Label("", 0, label), **facts)


def tick(estimator, rng, signal, boldness=3, labeled=1.0):
    """A model whose logits are `boldness` times too large. Returns the mean estimate and the accuracy."""
    labels = rng.integers(4, size=256)
    signals = rng.choice(signal, (256, 1))
    logits = boldness * signals * (rng.normal(size=(256, 4)) + signals * np.eye(4)[labels])
    scores = np.float32(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
    guesses = estimator.guess(scores, answers := scores.argmax(axis=1))
    changes = [
        change(guess, answer, label)
        for guess, label, answer in zip(guesses, labels.tolist(), answers.tolist(), strict=True)
    ]
    estimator.observe(changes[: round(256 * labeled)])
    return np.mean([guess.estimate for guess in guesses]), np.mean(answers == labels)


def test_an_overconfident_model_is_calibrated_and_a_change_shows_before_its_labels():
    estimator, rng = Estimator(), np.random.default_rng(0)
    first = tick(estimator, rng, [0.7, 3])
    assert first[0] > first[1] + 0.08
    for _ in range(30):
        tick(estimator, rng, [0.7, 3])
    for signal in ([0.7], [3]):
        estimated, accuracy = np.mean([tick(estimator, rng, signal, labeled=0) for _ in range(8)], axis=0)
        assert estimated == pytest.approx(accuracy, abs=0.04)
        assert abs(estimator.measured() - accuracy) > 0.15
        assert estimator.current() == pytest.approx(estimated, abs=0.04)


@pytest.mark.parametrize(("labeled", "ticks"), [(1, 1), (0.1, 5)])
def test_the_error_is_known_once_there_are_labels_enough(labeled, ticks):
    estimator, rng = Estimator(), np.random.default_rng(0)
    for _ in range(ticks):
        assert estimator.error() is None
        estimated, accuracy = tick(estimator, rng, [1], labeled=labeled)
    assert estimator.error() == pytest.approx(abs(estimated - accuracy), abs=1e-9 if labeled == 1 else 0.15)


def test_it_goes_on_alike_after_a_checkpoint():
    first, second = Estimator(), Estimator()
    tick(first, np.random.default_rng(0), [1], labeled=0.4)
    second.load_state_dict(unpack((packed := pack(first.state_dict())).text, packed.archive()))
    found = [(tick(one, np.random.default_rng(1), [1], labeled=0.4), one.error()) for one in (first, second)]
    assert found[0] == found[1]


@pytest.mark.parametrize("via_withdrawal", [False, True])
def test_corrected_labels_leave_it_as_right_ones_would_have(via_withdrawal):
    clean, mended = Estimator(), Estimator()
    for estimator in (clean, mended):
        rng = np.random.default_rng(0)
        tick(estimator, rng, [2])
        answers = rng.integers(4, size=300).tolist()
        guesses = estimator.guess(np.log(np.float32(0.02 + 0.92 * np.eye(4)[answers])), np.array(answers))
    rows = [
        (guess, answer, answer if at % 4 else (answer + 2) % 4)
        for at, (guess, answer) in enumerate(zip(guesses, answers, strict=True))
    ]
    clean.observe([change(*row) for row in rows])
    mended.observe([change(guess, answer, (answer + 1) % 4) for guess, answer, _ in rows])
    assert mended.measured() == 0
    mended.reconsider()
    assert mended.current() < 0.3
    if via_withdrawal:
        mended.observe([change(guess, answer, None, (answer + 1) % 4) for guess, answer, _ in rows])
    mended.observe([change(*row, None if via_withdrawal else (row[1] + 1) % 4) for row in rows])
    assert mended.measured() == clean.measured() == 0.75
    for estimator in (clean, mended):
        estimator.reconsider()
    assert mended.current() == pytest.approx(clean.current(), abs=0.02)
