"""Tracking the class mix, and thresholds and costs, on made-up scores."""

import numpy as np
import pytest

from lookback.core.events import Image
from lookback.core.settings.model import DecisionSettings
from lookback.learner.prediction.class_prior import ClassPrior
from lookback.learner.prediction.decision import top_classes

EVEN = [0.25] * 4


class Stream:
    """A calibrated, balanced model that is right about three times in five."""

    def __init__(self):
        self.class_prior, self.rng, self.count = ClassPrior(), np.random.default_rng(0), 0

    def tick(self, mix, source=None):
        labels = self.rng.choice(4, 32, p=mix)
        logits = 1.2 * (self.rng.normal(size=(32, 4)) + 1.2 * np.eye(4)[labels])
        scores = np.float32(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
        self.ids = [str(self.count + row) for row in range(32)]
        self.count += 32
        return labels, scores, self.class_prior.adjust(scores, [Image(id_, 0, b"", source) for id_ in self.ids])

    def ticks(self, count, mix, source=None):
        return [np.concatenate(parts) for parts in zip(*(self.tick(mix, source) for _ in range(count)), strict=True)]


def accuracy(labels, scores):
    return (scores.argmax(axis=1) == labels).mean()


def test_a_jump_in_the_mix_is_followed_with_no_label():
    stream = Stream()
    stream.ticks(400, EVEN)
    labels, plain, leaned = stream.ticks(30, [0.95, 0.05, 0, 0])
    assert accuracy(labels, leaned) > accuracy(labels, plain) + 0.2
    assert np.exp(leaned).sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_a_steady_stream_keeps_the_recall_of_its_rare_class():
    labels, plain, leaned = Stream().ticks(800, [0.03, 0.47, 0.25, 0.25])
    assert (leaned[labels == 0].argmax(axis=1) == 0).sum() >= (plain[labels == 0].argmax(axis=1) == 0).sum() > 100


def test_an_unsure_model_that_is_always_right_stays_right_on_a_steady_stream():
    """It comes to give one class a share of every image, which must not pass for a change in the mix."""
    class_prior, rng = ClassPrior(), np.random.default_rng(0)
    for tick in range(600):
        labels, share = rng.integers(10, size=32), 0.3 * (tick > 400)
        scores = np.float32(np.log((0.9 - share) * np.eye(10)[labels] + share * np.eye(10)[0] + 0.01))
        assert accuracy(labels, class_prior.adjust(scores, [Image("", 0, b"")] * 32)) == 1


@pytest.mark.parametrize("labels_change", [False, True])
def test_a_young_model_is_leaned_only_once_labels_show_a_change(labels_change):
    stream = Stream()
    for tick in range(30):
        mix = EVEN if tick < 20 else [1, 0, 0, 0]
        _, plain, leaned = stream.tick(mix)
        for output in stream.rng.choice(4, 16, p=mix if labels_change else EVEN):
            stream.class_prior.label("an old image", int(output))
    assert (leaned != plain).any() == labels_change


def test_a_tick_is_not_leaned_by_its_own_images():
    found = []
    for mix in (EVEN, [0, 0, 0, 1]):
        stream = Stream()
        stream.ticks(400, EVEN)
        stream.ticks(20, [1, 0, 0, 0])
        _, plain, leaned = stream.tick(mix)
        lean = (leaned - plain)[0]
        found.append(lean - lean[0])
    assert found[0].min() < -1
    assert found[0] == pytest.approx(found[1], abs=1e-5)


def test_each_source_has_its_own_mix():
    stream = Stream()
    for _ in range(100):
        seen = [stream.tick(np.eye(4)[camera], source=str(camera)) for camera in range(4)]
    assert all(accuracy(labels, leaned) > 0.9 > accuracy(labels, plain) for labels, plain, leaned in seen)


@pytest.mark.parametrize(("ticks_late", "pulls"), [(0, True), (20, False)])
def test_only_fresh_labels_pull_the_mix(ticks_late, pulls):
    stream = Stream()
    stream.ticks(400, EVEN)
    ids = stream.ids
    for _ in range(ticks_late):
        stream.tick(EVEN)
    for id_ in ids:
        stream.class_prior.label(id_, 3)
    _, plain, leaned = stream.tick(EVEN)
    assert (leaned[:, 3] > plain[:, 3]).all() == pulls


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        ({}, "abc"),
        ({"cost": {"c": 5}}, "abc"),
        ({"cost": {"c": 7}}, "cab"),
        ({"threshold": {"b": 0.25}}, "bac"),
        ({"threshold": {"b": 0.35}, "cost": {"b": 100}}, "abc"),
        ({"threshold": {"a": 0.9}}, "bac"),
        ({"threshold": {"b": 0.2, "c": 0.05}}, "cab"),
        ({"threshold": {"unknown": 0.1}}, "abc"),
    ],
)
def test_thresholds_and_costs_change_the_answer_but_no_probability(settings, order):
    chances = {"a": 0.6, "b": 0.3, "c": 0.1}
    (top,) = top_classes(np.log(np.float32([list(chances.values())])), list(chances), DecisionSettings(**settings))
    assert top == [(name, pytest.approx(chances[name])) for name in order]
