"""The networks that Adam trains, driven directly: learning, resuming, and changes to their classes."""

import pytest
import torch

from lookback.core.settings.model import ModelSettings
from lookback.learner.model.classifiers.classifier import make_classifier

CPU = torch.device("cpu")
SHAPE = (1, 8, 8)


def make(kind, shape=SHAPE, seed=0, **values):
    return make_classifier(ModelSettings(classifier=kind, **values), shape, None, None, seed, CPU)


def stripes(class_indices, seed=0):
    """Noisy images of stripes that run across, down or slantwise. A shift leaves their class as it is."""
    y, x = torch.meshgrid(torch.arange(8), torch.arange(8), indexing="ij")
    patterns = torch.stack([y % 4 < 2, x % 4 < 2, (x + y) % 4 < 2]).float()
    noise = torch.rand(len(class_indices), *SHAPE, generator=torch.Generator().manual_seed(seed))
    return 0.7 * patterns[class_indices, None] + 0.3 * noise


def teach(classifier, labels=(0, 1, 2), updates=30):
    """`labels` holds the class index that each kind of stripes is given."""
    kinds = torch.arange(12) % 3
    for update in range(updates):
        assert classifier.update(stripes(kinds, update), torch.tensor(labels)[kinds], max(labels) + 1) is not None
    return classifier


def answers(classifier, classes=3):
    return classifier.logits(stripes(torch.arange(3), seed=99), classes).argmax(dim=1).tolist()


@pytest.fixture(params=["mlp"])
def kind(request):
    return request.param


@pytest.mark.parametrize("target", [0, 3, 12])
def test_a_merged_class_is_answered_as_its_target(kind, target):
    classifier = teach(make(kind))
    assert answers(classifier) == [0, 1, 2]
    classifier.merge(2, target)
    assert answers(classifier, max(target + 1, 3))[:2] == [0, 1]
    assert answers(classifier, max(target + 1, 3))[2] != 2
    if target:
        assert answers(classifier, target + 1)[2] == target
    assert answers(teach(classifier, (0, 1, target), updates=10)) == [0, 1, target]


def test_a_cleared_class_is_no_answer_until_it_is_learned_again(kind):
    classifier = teach(make(kind))
    classifier.clear(1)
    assert answers(classifier)[::2] == [0, 2]
    assert answers(classifier)[1] != 1
    assert answers(teach(classifier)) == [0, 1, 2]


def test_a_class_that_was_never_trained_is_merged_or_cleared_without_harm(kind):
    classifier = teach(make(kind), updates=2)
    before = classifier.logits(images := stripes(torch.arange(3)), 3)
    for index in (5, 50):
        classifier.merge(index, 0)
        classifier.clear(index)
    assert torch.equal(classifier.logits(images, 3), before)


def test_the_outputs_grow_beyond_max_classes_when_the_classes_do(kind):
    classifier = teach(make(kind, outputs=2, max_classes=2), updates=1)
    assert classifier.logits(stripes(torch.arange(3)), 3).shape == (3, 3)
