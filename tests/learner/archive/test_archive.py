"""No label is thrown away: what the archive holds, and how updates draw on it."""

import logging
from collections import Counter

import pytest

from lookback.core.errors import LookbackError
from lookback.core.events import Label, Rejection
from lookback.learner.archive.records import FILES
from tests.learner.test_learner import TICK, Bench, image, pair
from tests.support import picture

MLP = {"model__classifier": "mlp"}


def labeled(bench, numbers, name=lambda n: f"class {n % 3}"):
    bench.tick(map(image, numbers), [pair(n, name(n)) for n in numbers])


def archived(bench, column="label"):
    return dict(bench.database.execute(f"SELECT id, {column} FROM examples"))


def answers(bench, number):
    return [name for name, _ in bench.tick([image(number)])[0].top]


@pytest.mark.parametrize("values", [{}, {"strategy": "iwms"}, {"pool__keep": False}], ids=str)
def test_a_burst_beyond_the_pool_is_all_learned_once_and_within_the_budget(values):
    bench = Bench(pool__size=20, batch=8, budget=0.5, archive__passes=0, output__selections=True, **MLP, **values)
    labeled(bench, range(200))
    assert (bench.count("evicted") >= 180, bench.learner.unlearned()) == (True, 200)
    bench.rest()
    assert bench.learner.unlearned() == 0
    assert Counter(id_ for (id_,) in bench.table("selections", "id")) == Counter(map(str, range(200)))
    ticks = [tick for (tick,) in bench.table("updates", "tick")]
    assert len(set(ticks)) == len(ticks) <= bench.index / 2


def test_the_strategy_chooses_before_the_archive_does():
    bench = Bench(pool__size=8, batch=4, strategy="er", output__selections=True, **MLP)
    labeled(bench, range(10, 50))
    bench.rest()
    # The first update comes before the full pool evicts, and the eight that it keeps are the last to have come.
    assert [int(id_) for (id_,) in bench.table("selections", "id")][:12] == [*range(10, 14), *range(42, 50)]


@pytest.mark.parametrize("passes", [5, 20])
def test_a_spare_budget_rehearses_for_its_passes_and_then_rests(passes):
    bench = Bench(batch=8, archive__passes=passes, **MLP)
    labeled(bench, range(40))
    bench.rest()
    updates = bench.table("updates", "chosen", "replayed")
    assert 40 * passes - 16 < sum(replayed for _, replayed in updates) <= 40 * passes
    assert updates[-1] == (0, 16)


def test_a_model_of_sums_learns_each_label_once_and_rehearses_nothing():
    bench = Bench(batch=8, model__classifier="lda")
    labeled(bench, range(40))
    bench.rest()
    assert bench.table("updates", "chosen", "replayed") == [(8, 0)] * 5


def test_labels_that_come_in_a_pause_are_learned_after_it_with_their_new_classes():
    bench = Bench(**MLP)
    labeled(bench, range(3))
    bench.learner.paused = True
    labeled(bench, range(3, 9), lambda n: "new")
    assert (bench.learner.wake_tick(), bench.learner.unlearned(), len(bench.learner.model.classes)) == (None, 6, 3)
    bench = bench.restarted()
    bench.learner.paused = False
    bench.rest()
    assert archived(bench, "learned") == archived(bench)
    assert "new" in answers(bench, 99)


def test_a_label_after_a_withdrawal_is_learned_though_it_brings_no_image():
    bench = Bench(**MLP)
    labeled(bench, range(3))
    for time, label, learned in ((2, None, None), (3, "dog", "dog")):
        bench.tick(labeled=[pair(0, label, time, first=False)])
        bench.rest()
        assert archived(bench, "learned")["0"] == learned
    assert sum(count for (count,) in bench.table("updates", "retracted")) == 1


def test_a_correction_that_the_join_let_expire_still_counts_after_the_ledger_was_pruned():
    bench = Bench(**MLP)
    bench.tick([image(0), image(1)], [pair(0, "cat")])
    bench.ledger.prune_before = 1000 * TICK
    late = [Rejection(id_, "label", "join", "expired", "", 9, "", Label(id_, 9, "dog")) for id_ in "01"]
    bench.tick()
    bench.tick(rejections=late)
    assert bench.table("labels", "id", "label", "replaces") == [("0", "cat", None), ("0", "dog", "cat")]
    assert (archived(bench, "learned"), bench.table("expired", "id")) == ({"0": "dog"}, [("1",)])


def test_an_image_whose_label_was_one_class_too_many_is_learned_once_the_limit_is_raised():
    bench = Bench(model__max_classes=1, **MLP)
    bench.tick([image(0), image(1)], [pair(0, "cat"), pair(1, "dog")])
    assert bench.table("rejected", "reason") == [("too_many_classes",)]
    bench = bench.restarted(model__max_classes=2)
    bench.tick(labeled=[pair(1, "dog", 2, first=False)])
    assert archived(bench, "learned") == {"0": "cat", "1": "dog"}


@pytest.mark.parametrize("classifier", ["mlp", "lda"])
def test_withdrawn_typos_are_never_answered_and_free_their_places(classifier, caplog):
    bench = Bench(model__max_classes=6, model__classifier=classifier)
    labeled(bench, range(6), lambda n: f"typo {n}" if n else "cat")
    (waiting,) = bench.tick([image(50)])
    bench.tick(labeled=[pair(n, None, 2, first=False) for n in range(1, 6)])
    assert answers(bench, 51) == ["cat"]
    bench.rest()
    with caplog.at_level(logging.INFO):
        labeled(bench, range(10, 15), lambda n: f"new {n}")
    assert "New classes: 'new 10', 'new 11'" in caplog.text
    assert (len(bench.learner.model.classes), bench.table("rejected")) == (6, [])
    assert not any("typo" in name for name in answers(bench, 52))
    bench.tick(labeled=[pair(50, "cat")])
    assert bench.table("labels", "predicted")[-1] == (waiting.top[0][0],)


def test_a_full_archive_keeps_rare_classes_and_recent_images_and_counts_the_rest(caplog):
    bench = Bench(archive__size=100 * (len(picture(0)) + 200), batch=64, archive__passes=0, **MLP)
    for start in range(0, 1000, 50):
        labeled(bench, range(start, start + 50), lambda n: "rare" if n < 10 else "common")
    kept = archived(bench)
    assert bench.archive.bytes <= bench.settings.archive.size
    assert (Counter(kept.values())["rare"], len(kept) + bench.count("let_go")) == (10, 1000)
    assert {str(n) for n in range(960, 1000)} < kept.keys()
    assert bench.database.execute(f"SELECT count(*) FROM {FILES}").fetchone()[0] == len(kept)
    assert "has reached its limit" in caplog.text

    bench.tick(labeled=[pair(next(n for n in range(1000) if str(n) not in kept), "rare", 2, first=False)])
    assert "is not in the archive" in caplog.text
    with pytest.raises(LookbackError, match=rf"add --set archive\.size={int(bench.settings.archive.size)}"):
        bench.restarted(archive__size=1000)


def test_a_run_that_had_no_archive_starts_one_from_what_it_holds():
    bench = Bench(archive__size=0, batch=4, **MLP)
    labeled(bench, range(10))
    bench = bench.restarted(archive__size=10**6)
    assert (len(bench.archive), bench.learner.unlearned()) == (10, 6)
    bench.tick(labeled=[pair(n, "other", 2, first=False) for n in range(10)])
    bench.rest()
    assert archived(bench, "learned") == {str(n): "other" for n in range(10)}


def test_a_learning_rate_that_breaks_every_update_does_not_keep_the_learner_busy():
    bench = Bench(model__learning_rate=1e30, **MLP)
    labeled(bench, range(3))
    bench.rest()
    assert (bench.count("refused_updates"), bench.learner.unlearned()) == (1, 3)
