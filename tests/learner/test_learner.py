"""The learner's rule, tick by tick."""

import math
import sqlite3

import pytest

from lookback.core.events import Image, Labeled, Rejection
from lookback.core.formats.tables import ROW_TYPES, SCHEMAS
from lookback.core.image_bytes import memory_used
from lookback.core.times import Ticks
from lookback.learner.archive.archive import Archive
from lookback.learner.learner import Learner
from lookback.learner.model.model import Model
from lookback.learner.storage.ledger import Ledger
from lookback.learner.storage.packing import pack, unpack
from lookback.learner.storage.waiting import Waiting
from lookback.learner.stream.spill import Spill
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.pool import unpack_examples
from tests.support import picture, settings_of

TICK = 100_000


def saved(state):
    return unpack((packed := pack(state)).text, packed.archive())


class Bench:
    def __init__(self, database=None, **values):
        self.values, self.settings, self.index = values, settings_of(**values), 0
        self.database = database = database or sqlite3.connect(":memory:")
        self.ledger, self.archive = Ledger(database), Archive(database)
        self.learner = Learner(
            self.settings,
            Ticks(0, TICK),
            self.ledger,
            self.archive,
            Waiting(database),
            Model(self.settings),
            lambda image, _: image.time,
        )

    def tick(self, images=(), labeled=(), rejections=(), learn=True):
        tick = Tick(self.index, self.index * TICK, list(images), list(labeled), list(rejections), learn)
        made = self.learner.predict(tick).predictions
        self.learner.learn(tick)
        self.ledger.write()  # So that each tick reads its entries back from the database.
        self.archive.write()
        self.index += 1
        return list(made.events()) if made else []

    def restarted(self, **changes):
        self.learner.waiting.hand_over().write(self.database)
        self.database.commit()
        self.database.backup(copy := sqlite3.connect(":memory:"))
        other = Bench(copy, **self.values | changes)
        other.learner.load_state_dict(saved(self.learner.state_dict()), self.index * TICK)
        other.index = self.index
        return other

    def rest(self):
        for _ in range(10_000):
            if self.learner.wake_tick() is None:
                return
            self.tick()
        raise AssertionError("The learner never comes to rest.")

    def table(self, name, *columns):
        places = [SCHEMAS[name].names.index(column) for column in columns]
        return [tuple(row[place] for place in places) for row in self.learner.rows.of(ROW_TYPES[name])]

    def count(self, name):
        return (self.learner.metrics.totals + self.learner.metrics.counts)[name]

    def held(self, where):
        examples = unpack_examples(self.learner.state_dict()["trainer"][where])
        return {example.id: self.learner.model.classes.names[example.class_index] for example in examples}


def image(n):
    return Image(str(n), 0, picture(n))


def pair(n, label, time=1, first=True):
    return Labeled(str(n), 0, time, label, picture(n) if first else b"")


def test_predictions_are_null_until_a_label_has_come():
    bench = Bench()
    (first,) = bench.tick([image(0)], [pair(0, "cat")])
    (second,) = bench.tick([image(1)])
    assert (first.top, first.model_version, second.top[0][0], second.model_version) == ([], 0, "cat", 1)
    assert bench.table("predictions", "predicted", "blind") == [(None, None), ("cat", "cat")]


def test_the_loss_is_that_of_the_prediction_made_on_arrival():
    bench = Bench(model__learning_rate=0.1)
    bench.tick([image(0), image(1), image(2)], [pair(0, "cat"), pair(1, "dog")])
    (prediction,) = bench.tick([image(3)])
    bench.tick(labeled=[pair(2, "cat")])
    bench.tick(labeled=[pair(3, "dog", time=3 * TICK)])
    loss = -math.log(dict(prediction.top)["dog"])
    assert bench.table("labels", "id", "delay_s", "loss")[-1] == ("3", 0.3, pytest.approx(loss, abs=1e-5))


def test_a_repeated_image_is_counted_and_other_bytes_are_a_conflict():
    bench = Bench()
    assert len(bench.tick([image(0), image(0)])) == 1
    assert bench.tick([image(0), image(0)._replace(data=picture(9))]) == []
    assert (bench.count("repeated"), bench.table("rejected", "id", "reason")) == (2, [("0", "conflict")])


def test_a_bad_image_and_its_label_are_rejected_and_the_rest_goes_on():
    bench = Bench()
    predictions = bench.tick(
        [image(0)._replace(data=b"junk"), image(1)], [pair(0, "cat"), pair(1, "dog"), pair(2, "eel")]
    )
    bench.tick(labeled=[pair(0, "cat")])
    assert ([p.id for p in predictions], bench.learner.model.classes.names) == (["1"], ["dog"])
    assert bench.table("rejected", "id", "reason") == [
        ("0", "undecodable"),
        ("0", "image_rejected"),
        ("2", "unknown_image"),
    ]


def test_a_correction_and_a_withdrawal_reach_the_pool_and_the_reservoir():
    bench = Bench(budget=0, archive__size=0)
    bench.tick([image(0), image(1)], [pair(0, "cat"), pair(1, "cat")])
    bench.tick(labeled=[pair(0, "dog", 2, first=False), pair(1, None, 2, first=False)])
    assert bench.held("pool") == bench.held("reservoir") == {"0": "dog"}
    assert bench.table("labels", "id", "label", "revision") == [
        ("0", "cat", 0),
        ("1", "cat", 0),
        ("0", "dog", 1),
        ("1", None, 1),
    ]


def test_a_correction_in_the_same_tick_is_the_one_learned():
    bench = Bench(budget=0, archive__size=0)
    bench.tick([image(0)], [pair(0, "dog", 2, first=False), pair(0, "cat", 1)])
    assert bench.held("pool") == bench.held("reservoir") == {"0": "dog"}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("labels", "stands"), [((("cat", 1), ("dog", 2)), "dog"), ((("cat", 1), ("dog", 1)), "cat")])
def test_the_latest_label_stands_and_of_a_tie_the_smaller(labels, stands, order):
    bench = Bench(budget=0)
    bench.tick([image(0)])
    for n, (label, time) in enumerate(labels[::order] * 2):  # The second time round, each is a redelivery.
        bench.tick(labeled=[pair(0, label, time, first=n % 2 == 0)])
    assert bench.held("pool") == {"0": stands}
    assert bench.table("labels", "label")[-1] == (stands,)
    assert len(bench.table("labels")) + len(bench.table("rejected")) == 2


def test_the_same_class_at_a_later_time_is_a_repeat():
    bench = Bench()
    bench.tick([image(0)], [pair(0, "cat")])
    bench.tick(labeled=[pair(0, "cat", 2, first=False)])
    assert (len(bench.table("labels")), bench.count("repeated")) == (1, 1)


def test_labels_after_the_last_image_are_recorded_not_learned():
    bench = Bench()
    bench.tick([image(0)])
    bench.tick(labeled=[pair(0, "cat")], learn=False)
    assert (len(bench.table("labels")), bench.learner.model.version) == (1, 0)


def test_a_full_pool_counts_what_it_evicts():
    bench = Bench(batch=2, pool__size=3, strategy="er")
    bench.tick(map(image, range(9)), [pair(n, "cat") for n in range(9)])
    assert (list(bench.held("pool")), bench.count("evicted")) == (["6", "7", "8"], 4)


def test_a_rejection_counts_once_however_often_it_comes():
    bench = Bench()
    rejections = [
        Rejection("0", "image", "join", "expired", "", 0),
        Rejection("x", "label", "join", "malformed", "", None, "t:0:1"),
    ]
    bench.tick([image(0)], rejections=rejections)
    bench.tick(rejections=rejections)
    assert (bench.table("expired", "id"), bench.table("rejected", "origin")) == ([("0",)], [("t:0:1",)])


def test_classes_beyond_the_first_outputs_survive_a_restart_up_to_the_limit():
    bench = Bench(model__max_classes=30)
    for n in range(31):
        bench.tick([image(n)], [pair(n, f"class {n}")])
    assert bench.table("rejected", "id", "reason") == [("30", "too_many_classes")]
    restored = bench.restarted()
    for n in (40, 41):
        assert bench.tick([image(n)], [pair(n, "class 29")]) == restored.tick([image(n)], [pair(n, "class 29")])
    assert len(restored.learner.model.classes.names) == 30


def test_a_class_that_is_sent_only_during_a_pause_is_scored_and_takes_no_output():
    bench = Bench(model__max_classes=2)
    bench.tick(map(image, range(3)), [pair(0, "cat")])
    bench.learner.paused = True
    bench.tick(labeled=[pair(1, "junk")])
    bench.learner.paused = False
    bench.tick(labeled=[pair(1, None, time=2, first=False), pair(2, "bird")])
    assert bench.learner.model.classes.names == ["cat", "bird"]
    assert bench.table("labels", "label") == [("cat",), ("junk",), (None,), ("bird",)]


def test_a_thousand_classes_come_at_any_time_and_survive_a_restart():
    bench = Bench()
    for start in range(0, 1001, 143):
        numbers = range(start, start + 143)
        bench.tick(map(image, numbers), [pair(n, f"class {n}") for n in numbers])
    assert bench.table("rejected", "reason") == [("too_many_classes",)]
    assert all(math.isfinite(loss) for (loss,) in bench.table("labels", "loss"))
    restored = bench.restarted()
    assert len(set(restored.learner.model.classes.names)) == 1000
    for n in (2000, 2001):
        assert bench.tick([image(n)], [pair(n, "class 7")]) == restored.tick([image(n)], [pair(n, "class 7")])


def test_a_burst_two_days_late_is_all_scored_and_the_pool_keeps_the_most_useful(monkeypatch):
    monkeypatch.setattr("lookback.learner.model.encoders.encoder._MOST_AT_ONCE", 100)
    bench, late = Bench(budget=0, pool__size=50), 2 * 86_400 * 10
    bench.tick(map(image, range(1000)))
    bench.index = late
    bench.tick(labeled=[pair(n, str(n % 10), late * TICK) for n in range(1000)])
    by_loss = sorted(bench.table("labels", "loss", "id"))
    assert (len(by_loss), bench.count("evicted")) == (1000, 950)
    assert set(bench.held("pool")) == {id_ for _, id_ in by_loss[-50:]}


@pytest.mark.parametrize(
    ("values", "at_once", "late"),
    [
        ({}, 6.93147, 86_400),
        ({"edr__half_life": "1h"}, 3600, 3600),
        ({"preset": "paper"}, 6.93147, 6.93147),
        ({"preset": "table1"}, 6.93147, 6.93147),
    ],
)
def test_the_half_life_follows_the_delays_unless_it_is_set(values, at_once, late):
    bench = Bench(**values)
    bench.tick(map(image, range(3)), [pair(0, "cat")])
    restored = bench.restarted()
    restored.index = 2 * 86_400 * 10
    restored.tick(labeled=[pair(1, "dog", restored.index * TICK)])
    assert bench.table("updates", "half_life_s") == [(pytest.approx(at_once),)]
    assert restored.table("updates", "half_life_s") == [(pytest.approx(late, rel=1e-3),)]


def test_an_update_that_is_not_finite_is_refused_and_the_last_good_model_stays():
    bench = Bench(model__learning_rate=1e30)
    bench.tick([image(0), image(1)])
    before = saved(bench.learner.model.classifier.state_dict())
    bench.tick(labeled=[pair(0, "cat"), pair(1, "dog")])
    after = saved(bench.learner.model.classifier.state_dict())
    assert repr(after) == repr(before)
    assert (bench.count("refused_updates"), bench.table("updates")) == (1, [])
    assert math.isfinite(bench.tick([image(2)])[0].top[0][1])


def test_pruning_forgets_settled_images_and_keeps_those_that_wait():
    bench = Bench(archive__size=0)
    bench.tick([image(0), image(1), image(2)], [pair(0, "cat")])
    bench.tick(labeled=[pair(1, "cat")])
    bench.ledger.prune_before = TICK
    bench.ledger.write()
    assert bench.ledger.find("012").keys() == {"1", "2"}


def test_a_file_that_waited_on_disk_is_learned_from():
    bench = Bench(budget=0)
    bench.tick([image(0)])
    bench.tick(labeled=[pair(0, "cat")._replace(data=Spill(0).hold(image(0).data))])
    assert bench.held("pool") == {"0": "cat"}


@pytest.mark.parametrize("room", [1 << 20, 100])
def test_each_prediction_carries_its_features_however_crowded_its_tick(monkeypatch, room):
    monkeypatch.setattr("lookback.learner.prediction.predictor.MOST_BYTES_AT_ONCE", room)
    learner = Bench(preset="pixels").learner
    made = learner.predict(Tick(0, 0, [image(n) for n in range(3)])).predictions
    assert list(map(bytes, made.features)) == [learner.model.encoder.encode_file(picture(n), n) for n in range(3)]
    assert sum(map(memory_used, made.features)) <= room


def test_an_image_whose_label_was_rejected_is_pruned_too():
    bench = Bench(model__max_classes=1, archive__size=0)
    bench.tick([image(0), image(1)], [pair(0, "cat"), pair(1, "dog")])
    bench.ledger.prune_before = TICK
    bench.ledger.write()
    assert not bench.ledger.find("01")


def test_a_pruned_id_that_comes_again_replaces_its_example_in_the_pool():
    bench = Bench(budget=0, archive__size=0)
    bench.tick([image(0)], [pair(0, "cat")])
    bench.ledger.prune_before = TICK
    bench.ledger.write()
    bench.tick([image(0)], [pair(0, "dog")])
    assert (bench.held("pool"), bench.count("evicted")) == ({"0": "dog"}, 1)


def test_a_copy_of_a_joined_label_does_not_count_as_expired():
    bench = Bench()
    bench.tick([image(0)], [pair(0, "cat", 1), pair(0, "dog", 2, first=False)])
    bench.tick(rejections=[Rejection("0", "label", "join", "expired", "", time) for time in (1, 2, 3)])
    assert bench.table("expired", "time") == [(3,)]


def test_the_first_rejection_of_each_reason_is_logged_and_all_are_counted(caplog):
    bench = Bench()
    bench.tick([image(n)._replace(data=b"junk") for n in range(3)], [pair(7, "cat")])
    assert [record.args[2] for record in caplog.records] == ["undecodable", "unknown_image"]
    assert bench.count("rejected") == 4
