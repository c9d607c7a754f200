"""The networks that Adam trains, driven directly: learning, resuming, and changes to their classes."""

import pytest
import torch

from lookback.core.settings.model import ModelSettings
from lookback.learner.model.classifiers.classifier import make_classifier
from lookback.learner.model.classifiers.convnet import ConvNet
from lookback.learner.model.classifiers.networks import seeded
from lookback.learner.storage.packing import pack, unpack

CPU = torch.device("cpu")
SHAPE = (1, 8, 8)


def make(kind, shape=SHAPE, seed=0, **values):
    if kind == "convnet":
        with seeded(seed):
            return ConvNet(shape, ModelSettings(**values), seed, CPU)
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


@pytest.fixture(params=["mlp", "convnet"])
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


def noise(count, shape, seed=0):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(seed))


def saved(classifier):
    packed = pack(classifier.state_dict())
    return packed.text, [array.tobytes() for array in packed.arrays]


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 1), (3, 2, 9), (1, 17, 21), (3, 3, 131)])
@pytest.mark.parametrize("batch", [1, 8])
def test_convnet_tells_dark_from_bright_at_any_size_and_batch(shape, batch):
    classifier = make("convnet", shape, learning_rate=0.01)
    for update in range(40 if batch == 1 else 15):
        bright = (torch.arange(batch) + update) % 2
        assert classifier.update(0.2 * noise(batch, shape, update) + 0.7 * bright.view(-1, 1, 1, 1), bright, 2)
    images = 0.2 * noise(2, shape, 99) + torch.tensor([0, 0.7]).view(-1, 1, 1, 1)
    assert classifier.logits(images, 2).argmax(dim=1).tolist() == [0, 1]


def test_convnet_learns_without_balancing_and_then_keeps_its_spare_outputs():
    classifier = teach(make("convnet", balanced=False, outputs=5))
    assert answers(classifier) == [0, 1, 2]
    assert classifier.logits(stripes(torch.arange(3)), 3).shape == (3, 5)


def test_convnet_knows_shapes_in_a_light_that_it_has_not_seen():
    dim = 0.1 + 0.3 * stripes(kinds := torch.arange(30) % 3, seed=99)
    assert torch.equal(teach(make("convnet")).logits(dim, 3).argmax(dim=1), kinds)


def test_convnet_answers_a_late_class_within_a_few_updates():
    classifier, kinds = make("convnet", outputs=2), torch.arange(64) % 2
    for update in range(60):
        classifier.update(stripes(kinds, update), kinds, 2)
    assert answers(teach(classifier, updates=8)) == [0, 1, 2]


def test_convnet_answers_an_image_alike_in_any_batch_and_learns_nothing_from_that():
    classifier, images = teach(make("convnet"), updates=3), stripes(torch.arange(9) % 3)
    before = saved(classifier)
    assert torch.allclose(classifier.logits(images, 3)[:1], classifier.logits(images[:1], 3), atol=1e-5)
    assert saved(classifier) == before


def test_a_resumed_convnet_equals_one_that_never_stopped():
    shape = (3, 16, 16)

    def go_on(classifier, updates):
        for update in updates:
            classes, count = (2 if update < 2 else 4 if update < 16 else 7), (9, 3)[update % 2]
            classifier.update(noise(count, shape, update), torch.arange(count) % classes, classes)
        return classifier

    whole = go_on(make("convnet", shape, outputs=2), range(14))
    resumed = make("convnet", shape, outputs=2)
    packed = pack(whole.state_dict())
    resumed.load_state_dict(unpack(packed.text, packed.archive()))
    for updates in (range(14, 16), range(16, 18)):
        assert saved(go_on(resumed, updates)) == saved(go_on(whole, updates))


def test_convnet_undoes_an_update_that_is_not_finite():
    classifier = teach(make("convnet"), updates=2)
    before = saved(classifier)
    assert classifier.update(torch.full((8, *SHAPE), torch.nan), torch.arange(8) % 4, 4) is None
    assert saved(classifier) == before
