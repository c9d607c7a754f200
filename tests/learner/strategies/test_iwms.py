import numpy as np
import torch

from lookback.learner.model.model import Model
from lookback.learner.strategies.base import Candidates
from lookback.learner.strategies.iwms import Iwms
from lookback.learner.training.pool import Example, Pool
from tests.learner.test_learner import Bench, image, pair
from tests.support import settings_of


def test_a_class_is_drawn_from_the_prediction_and_an_example_by_cosine_similarity():
    model = Model(settings_of(model__classifier="linear", model__outputs=2))
    model.encoder.encode_file(b"P5\n2 1\n255\n\0\0", 0)
    model.classifier.network.load_state_dict({"1.weight": torch.zeros(2, 2), "1.bias": torch.tensor([0.8, 0.2]).log()})
    pool, rng = Pool(), np.random.default_rng(0)
    stored = [((50, 0), 0), ((30, 40), 0), ((0, 50), 0), ((40, 30), 1)]  # Cosines with the new image: 1, 0.6, 0, 0.8.
    pool.add([Example(str(n), bytes(pixels), label, 0, 0, 0) for n, (pixels, label) in enumerate(stored)])
    drawn = [Iwms().select(Candidates(pool, model, [bytes((200, 0))], 0, rng), 1)[0] for _ in range(2000)]
    assert np.allclose(np.bincount(drawn) / 2000, [0.8 / 1.6, 0.8 * 0.6 / 1.6, 0, 0.2], atol=0.03)


def test_examples_stay_and_are_trained_on_again_only_when_images_come():
    bench = Bench(strategy="iwms", pool__size=1, carry_over=False)
    bench.tick([image(0)], [pair(0, "cat")])
    bench.tick()
    assert (bench.learner.wake_tick(), bench.count("updates")) == (None, 1)
    bench.tick([image(1)])
    assert (bench.held("pool"), bench.count("updates")) == ({"0": "cat"}, 2)
    bench.tick(labeled=[pair(1, "dog")])
    assert (bench.held("pool"), bench.count("evicted")) == ({"1": "dog"}, 0)  # It did not leave unused.
