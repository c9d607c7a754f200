import numpy as np
import pytest

from lookback.core.errors import LookbackError
from lookback.core.events import MAX_IMAGE_BYTES
from lookback.producers.datasets.dataset import Dataset, Split
from lookback.producers.replay.plan import make_plan
from tests.support import settings_of


def dataset(count=100, test=False):
    split = Split.numbered("train", [b"%d" % row for row in range(count)], np.arange(count) % 10)
    return Dataset(list("0123456789"), split, split if test else None)


def ids(plan):
    return [image.id for batch in plan.batches() for image in batch.images]


def test_tasks_come_in_the_papers_order_and_share_no_tick():
    plan = make_plan(dataset(), settings_of(order="tasks", batch=8))
    batches = list(plan.batches())
    assert [len(batch.images) for batch in batches] == [8, 8, 4] * 5
    by_task = [{truth.label for batch in batches[t : t + 3] for truth in batch.truth} for t in range(0, 15, 3)]
    assert by_task == [set(pair) for pair in ("41", "75", "39", "08", "62")]
    assert [batch.truth[0].task for batch in batches[::3]] == [0, 1, 2, 3, 4]
    assert plan.header.second_task_tick == 3


def test_each_watermark_closes_its_tick_and_the_last_ends_the_replay():
    batches = list(make_plan(dataset(), settings_of()).batches())
    assert [batch.watermark.time - batch.images[-1].time for batch in batches] == [100_000] * 4
    assert [batch.watermark.end for batch in batches] == [False, False, False, True]


def test_the_order_depends_on_the_seed_and_not_on_the_strategy():
    first = ids(make_plan(dataset(), settings_of()))
    assert first == ids(make_plan(dataset(), settings_of(strategy="er", budget=3)))
    assert first != ids(make_plan(dataset(), settings_of(seed=1)))
    assert sorted(first) == ids(make_plan(dataset(), settings_of(order="recorded"))) == dataset().train.ids


def test_holdout_images_are_never_streamed():
    plan = make_plan(dataset(), settings_of(holdout=0.2, limit=50))
    assert (len(plan.holdout), len(plan.stream)) == (20, 50)
    assert not set(plan.holdout.ids) & set(ids(plan))


def test_named_tasks_leave_the_other_classes_out():
    plan = make_plan(dataset(test=True), settings_of(order="tasks", tasks__classes=[[9], [0, 1]]))
    assert [sorted({truth.label for truth in batch.truth}) for batch in plan.batches()] == [["9"], ["0", "1"]]
    assert set(plan.holdout.labels) == {0, 1, 9}


def test_an_image_too_large_for_kafka_is_rejected():
    data = dataset(3)
    data.train.images[1] = bytes(MAX_IMAGE_BYTES + 1)
    (batch,) = make_plan(data, settings_of()).batches()
    assert (len(batch.images), len(batch.truth)) == (2, 2)
    assert [(n.id, n.reason) for n in batch.rejections] == [
        ("train-000001", r) for r in ("too_large", "image_rejected")
    ]


@pytest.mark.parametrize(
    ("values", "words"),
    [({"holdout": 0.1}, "has a test split"), ({"order": "tasks", "tasks__classes": [["cat"]]}, "names 'cat'")],
)
def test_settings_that_do_not_fit_the_data_are_explained(values, words):
    with pytest.raises(LookbackError, match=words):
        make_plan(dataset(test=True), settings_of(**values))


def test_a_recurring_order_starts_with_every_class_and_then_jumps_between_mixes():
    plan = make_plan(dataset(4050), settings_of(order="recurring", batch=10, recurring__every=20))
    assert sorted(ids(plan)) == dataset(4050).train.ids[:]
    shares = np.array([np.bincount(part, minlength=10) / 100 for part in plan.stream.labels[:4000].reshape(-1, 100)])
    assert shares[:2].min() > 0
    assert np.median(shares[2:].max(axis=1)) > 0.4
    moves = np.abs(np.diff(shares, axis=0)).sum(axis=1)
    assert np.median(moves[1::2]) > 3 * np.median(moves[::2])  # Between stretches, and within them.


def test_a_short_stream_still_jumps():
    labels = make_plan(dataset(2000), settings_of(order="recurring", batch=10)).stream.labels
    assert np.bincount(labels[400:800]).max() > 100


def test_wrong_labels_are_sent_while_the_truth_and_the_order_stay():
    clean, plan = (make_plan(dataset(2000), settings_of(order="tasks", wrong_labels=share)) for share in (0, 0.1))
    truth = [label for tick in range(plan.tick_count) for label in plan.truth(tick)]
    assert truth == [label for batch in clean.batches() for label in batch.truth]
    sent = [label for batch in plan.batches() for label in batch.truth]
    assert [(label.id, label.task) for label in sent] == [(label.id, label.task) for label in truth]
    assert np.mean([a.label != b.label for a, b in zip(sent, truth, strict=True)]) == pytest.approx(0.1, abs=0.02)
