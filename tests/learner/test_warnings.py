"""What the learner says when its model does not suit the images, or does not learn."""

import numpy as np
import pytest

from lookback.core.events import Image, Labeled
from tests.learner.test_learner import Bench, image, pair
from tests.support import encoded, picture


def blank(*shape):
    return Image(str(shape), 0, encoded(np.zeros(shape, np.uint8)))


@pytest.mark.parametrize(
    ("shapes", "values", "words"),
    [
        ([(32, 32), (32, 32, 3)], {}, "model.color=true"),
        ([(32, 32), (32, 32, 3)], {"model__color": False}, None),
        ([(1, 1), (60, 40)], {}, "model.side=32"),
        ([(28, 28), (30, 28)], {}, None),
        ([(384, 512, 3)], {}, "--preset photos"),
        ([(44, 24, 3), (50, 30)], {}, None),
    ],
)
def test_images_that_the_model_cannot_do_justice_are_named_once(caplog, shapes, values, words):
    bench = Bench(**values)
    for round_ in "ab":
        for shape in shapes:
            bench.tick([blank(*shape)._replace(id=f"{round_}{shape}")])
    assert [words in record.message for record in caplog.records] == [True] * bool(words)


@pytest.mark.parametrize("is_learnable", [True, False])
def test_a_live_model_that_is_no_better_than_the_commonest_class_says_so(caplog, is_learnable):
    bench, rng = Bench(live=True, model__classifier="lda", batch=100), np.random.default_rng(0)
    for start in range(0, 1200, 100):
        files = {str(n): picture(n, n % 4) for n in range(start, start + 100)}
        names = {id_: str(int(id_) % 4 if is_learnable else rng.choice([0, 0, 1, 2])) for id_ in files}
        pairs = [Labeled(id_, 0, 1, names[id_], file) for id_, file in files.items()]
        bench.tick([Image(id_, 0, file) for id_, file in files.items()], pairs)
    assert ("commonest class" in caplog.text) != is_learnable


@pytest.mark.parametrize(("rate", "diverges"), [(0.001, False), (30, True)])
def test_a_loss_that_diverges_is_logged(caplog, rate, diverges):
    bench = Bench(model__classifier="linear", model__learning_rate=rate, batch=4)
    bench.tick(map(image, range(100)), [pair(n, str(n % 5)) for n in range(100)])
    for _ in range(25):
        bench.tick()
    assert ("The loss diverges" in caplog.text) == diverges
