"""The holdout scores, against a case worked out by hand."""

import numpy as np
import pytest

from lookback._pipeline.replay_scorer import Scorer
from lookback.core.formats.tables import HoldoutRow
from lookback.learner.model.classes import Classes
from lookback.learner.storage.rows import Rows
from lookback.producers.datasets.dataset import Dataset, Split
from lookback.producers.replay.plan import make_plan
from tests.support import settings_of

CLASSES = "abcd"  # The first task is a and b; the second, c and d.
OUTPUTS = "bacd"
SCORES = {  # Each holdout image starts with its class. It has a score for each output, and for a spare one.
    b"a1": (1, 4, 2, 3, 9),  # Right.
    b"a2": (1, 3, 4, 2, 9),  # Taken for c, but right within its task.
    b"a3": (4, 3, 2, 1, 9),  # Taken for b.
    b"b1": (3, 2, 1, 4, 9),  # Taken for d, but right within its task, or while d is unknown.
    b"c1": (1, 2, 4, 3, 9),  # Right.
    b"c2": (4, 1, 2, 3, 9),  # Taken for b, and within its task for d.
    b"d1": (1, 2, 3, 4, 9),  # Right.
    b"d2": (1, 4, 2, 3, 9),  # Taken for a, but right within its task.
}


class FixedModel:
    is_built, images_at_once = True, 3

    def __init__(self, known):
        self.classes, self.encoder = Classes(OUTPUTS[:known], known), self

    def decode(self, data, digest):
        return data

    def encode(self, images):
        return images

    def log_probabilities(self, inputs):
        return np.array([SCORES[image] for image in inputs], np.float32)


def scored(tick, known):
    """Each task lasts two ticks and is scored twice."""
    train = Split.numbered("train", [b""] * 4, np.arange(4))
    test = Split.numbered("test", list(SCORES), np.array([CLASSES.index(chr(image[0])) for image in SCORES]))
    plan = make_plan(Dataset(list(CLASSES), train, test), settings_of(order="tasks", batch=1))
    Scorer(plan, settings_of(tasks__evaluations=2))(tick, None, FixedModel(known), rows := Rows())
    return [row._asdict() for row in rows.of(HoldoutRow)]


@pytest.mark.parametrize(
    ("known", "correct", "task_aware"),
    [
        (0, [0, 0, 0, 0], [0, 0, 0, 0]),
        (2, [2, 1, 0, 0], [2, 1, 0, 0]),
        (3, [1, 1, 1, 0], [2, 1, 2, 0]),
        (4, [1, 0, 1, 1], [2, 1, 1, 2]),
    ],
)
def test_the_choice_is_among_the_classes_whose_labels_have_come(known, correct, task_aware):
    rows = scored(3, known)
    assert [(row["label"], row["task"], row["total"]) for row in rows] == [
        ("a", 0, 3),
        ("b", 0, 1),
        ("c", 1, 2),
        ("d", 1, 2),
    ]
    assert [row["correct"] for row in rows] == correct
    assert [row["task_aware_correct"] for row in rows] == task_aware


def test_each_evaluation_says_where_in_the_stream_it_was():
    found = {(row["tick"], row["current_task"], row["task_end"]) for tick in range(6) for row in scored(tick, 4)}
    assert found == {(0, 0, False), (1, 0, True), (2, 1, False), (3, 1, True)}
