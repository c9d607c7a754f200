"""The learner's loop in a live run."""

import threading
from unittest import mock

from lookback.core.clock import Clock
from lookback.core.events import EXPIRED, Image, Labeled, Rejection
from lookback.core.settings.identity import settings_identity
from lookback.learner.loop import Loop
from lookback.learner.model.model import Model
from lookback.learner.storage import parts
from lookback.learner.storage.folder import claim_run
from lookback.learner.storage.packing import pack
from lookback.learner.stream.ticks import Tick
from tests.support import LiveLink, picture, rows, settings_of

HOUR = 36_000  # In ticks.


class Script(LiveLink):
    """A link that hands over (tick, ids of images, labels as (id, class, tick)), and then stops the run."""

    def __init__(self, steps):
        self.steps, self.stop = list(steps), threading.Event()

    def open(self, ticks, next_tick, position, clock):
        self.at = ticks.start

    def next(self, wake):
        if not self.steps:
            return self.stop.set()
        index, ids, labels = self.steps.pop(0)
        images = [Image(id_, self.at(index), picture(0)) for id_ in ids]
        pairs = [Labeled(id_, self.at(0), self.at(tick), label, picture(0)) for id_, label, tick in labels]
        return Tick(index, self.at(index), images, pairs)


def run(folder, *steps):
    """Returns the ids that the ledger then holds."""
    settings, link = settings_of(out=folder, live=True, broker="local", wait="1h", archive__size=0), Script(steps)
    with claim_run(folder, settings, settings_identity(settings), None) as store:
        Loop(settings, store, Model(settings), Clock()).run(link, link.stop, None)
        return set(store.ledger.find("abc"))


def test_an_image_is_predicted_before_its_label_is_used(tmp_path):
    run(tmp_path, (0, "a", [("a", "cat", 0)]))
    assert [(row["predicted"], row["model_version"]) for row in rows(tmp_path, "predictions")] == [(None, 0)]
    assert len(rows(tmp_path, "updates")) == 1


def test_the_ledger_is_pruned_as_the_join_goes_on_and_not_while_it_is_down(tmp_path):
    assert run(tmp_path, (0, "a", [("a", "cat", 0)]), (3 * HOUR, "b", [])) == {"a", "b"}
    run(tmp_path, (3 * HOUR + 1, "", [("a", "dog", 600)]))
    assert [row["label"] for row in rows(tmp_path, "labels")] == ["cat", "dog"]
    assert run(tmp_path, (6 * HOUR, "c", [("c", "cat", 6 * HOUR)])) == {"b", "c"}


def test_a_restart_within_a_window_doubles_no_row(tmp_path):
    run(tmp_path, (0, "a", []))
    run(tmp_path, (3, "b", []), (10, "c", []))
    assert [(row["tick"], row["images"]) for row in rows(tmp_path, "metrics")] == [(0, 1), (1, 1), (10, 1)]


def test_predictions_go_on_while_a_checkpoint_is_written_and_know_what_it_holds(tmp_path):
    run(tmp_path)
    expired = Rejection("z", "label", "join", EXPIRED, "", 0)
    settings, stage, may_write = settings_of(out=tmp_path, live=True, broker="local"), parts.stage, threading.Event()

    def slow_stage(*arguments):
        assert may_write.wait(30)
        stage(*arguments)

    with claim_run(tmp_path, settings, settings_identity(settings), None) as store:
        learner = Loop(settings, store, Model(settings), Clock()).learner
        with mock.patch.object(parts, "stage", slow_stage):
            for index, labeled in enumerate([[], [Labeled("a", 0, 1, "cat", picture(0))]]):
                tick = Tick(index, index, [Image("a", 0, picture(0))], labeled, [expired])
                learner.predict(tick), learner.learn(tick)
                if not index:
                    store.commit(pack({}), learner.rows.drain(), wait=False)
            assert not rows(tmp_path, "predictions")
            may_write.set()
            store.commit(pack({}), learner.rows.drain())
    assert [len(rows(tmp_path, table)) for table in ("predictions", "labels", "expired", "rejected")] == [1, 1, 1, 0]
