"""Labels that could go astray: those of a reused id, of a wrongly dated image, and those that come too late."""

import sqlite3
from types import SimpleNamespace

import pytest

from lookback import open_run
from lookback.analysis.dashboard.overview import Overview
from lookback.analysis.dashboard.series import figures
from lookback.analysis.report.report import write_report
from lookback.analysis.terminal.run import describe
from lookback.core.events import EXPIRED, TOO_LATE, Image, Labeled, Rejection
from lookback.core.formats.tables import ROW_TYPES, SCHEMAS
from lookback.core.times import SECOND
from lookback.learner.archive.archive import Archive
from lookback.learner.loop import Loop
from lookback.learner.model.model import Model
from lookback.learner.storage.ledger import Ledger
from lookback.learner.storage.waiting import Waiting
from lookback.learner.stream.ticks import Tick
from tests.support import picture, run_embedded, settings_of, write_idx
from tests.support.clocks import DAY, FakeClock

NOW = 20_000 * DAY


class Live:
    """A live learner that is handed one tick each second."""

    def __init__(self, folder, **values):
        settings = settings_of(live=True, broker="local", **values)
        database = sqlite3.connect(":memory:")
        parts = {"ledger": Ledger(database), "archive": Archive(database), "waiting": Waiting(database)}
        store = SimpleNamespace(folder=folder, load=dict, **parts)
        self.learner = Loop(settings, store, Model(settings), FakeClock(NOW)).learner
        self.index, self.labeled = 0, set()

    @property
    def now(self):
        return NOW + self.index * SECOND

    def step(self, images=(), labeled=(), rejections=()):
        tick = Tick(self.index, self.now, list(images), list(labeled), list(rejections))
        self.index += 1
        return self.learner.predict(tick).rejections + self.learner.learn(tick).rejections

    def image(self, id_, seed=0, time=None):
        return self.step([Image(id_, self.now if time is None else time, picture(seed), "gate")])

    def label(self, id_, label, time=None):
        """As from the join, only an id's first label brings the image."""
        data, self.labeled = b"" if id_ in self.labeled else picture(0), self.labeled | {id_}
        return self.step(labeled=[Labeled(id_, NOW, self.now if time is None else time, label, data)])

    def rows(self, table, *columns):
        places = [SCHEMAS[table].names.index(column) for column in columns]
        return [tuple(row[place] for place in places) for row in self.learner.rows.of(ROW_TYPES[table])]


@pytest.mark.parametrize("second_time", [None, 0, 2 * NOW], ids=["now", "1970", "future"])
def test_a_label_that_follows_a_reused_id_is_ambiguous(tmp_path, second_time):
    live = Live(tmp_path)
    live.image("a")
    live.label("a", "cat")
    live.image("a", seed=1, time=second_time)
    live.label("a", "dog")
    assert live.rows("labels", "label") == [("cat",)]
    assert live.rows("rejected", "kind", "reason") == [("image", "conflict"), ("label", "ambiguous")]
    assert live.learner.model.classes.names == ["cat"]


def test_a_label_from_before_the_reuse_counts_and_so_does_one_after_the_first_image_returns(tmp_path):
    live = Live(tmp_path)
    live.image("a")
    live.image("a", seed=1)
    live.label("a", "cat", time=NOW)
    assert [rejection.reason for rejection in live.image("a")] == ["repeated"]
    live.label("a", "dog")
    assert live.rows("labels", "label") == [("cat",), ("dog",)]


def test_a_label_from_during_the_reuse_is_ambiguous_though_the_first_image_is_back_and_the_next_is_learned(tmp_path):
    live = Live(tmp_path, output__selections=True)
    live.image("a"), live.image("a", seed=1), live.step(), live.image("a")
    live.label("a", "dog", time=NOW + 2 * SECOND)
    live.label("a", "cat")
    assert (live.rows("labels", "label"), live.rows("selections", "id")) == ([("cat",)], [("a",)])


@pytest.mark.parametrize(("date", "labels"), [(NOW + 2 * SECOND, ["dog"]), (NOW, [])], ids=["when sent", "as before"])
def test_a_late_learner_trusts_a_prompt_label_only_if_the_first_image_came_again_with_a_new_date(
    tmp_path, date, labels
):
    live = Live(tmp_path)
    live.image("a"), live.image("a", seed=1), live.step(), live.step()
    live.image("a", time=date)
    live.label("a", "dog", time=NOW + 3 * SECOND)
    live.label("a", "cat")
    assert [label for (label,) in live.rows("labels", "label")] == [*labels, "cat"]


def test_no_date_lets_a_label_correct_the_first_image_of_a_reused_id(tmp_path):
    live = Live(tmp_path)
    live.image("a"), live.label("a", "cat"), live.step(), live.image("a", seed=1)
    assert [rejection.reason for rejection in live.label("a", "dog", time=NOW + 2 * SECOND)] == ["ambiguous"]


@pytest.mark.parametrize("date", [0, 2 * NOW], ids=["1970", "future"])
def test_a_wrongly_dated_image_ages_from_when_it_came(tmp_path, date, caplog):
    live = Live(tmp_path, output__selections=True)
    live.image("wrong", time=date)
    live.image("right", time=NOW - 60 * SECOND)
    live.step(
        labeled=[Labeled(id_, time, live.now, "cat", picture(0)) for id_, time in [("wrong", date), ("right", 0)]]
    )
    assert dict(live.rows("selections", "id", "age_s")) == {"wrong": 2, "right": 62}
    assert ["'wrong' from 'gate' is dated" in message for message in caplog.messages] == [True]


def test_a_correction_during_a_pause_adds_no_class_and_its_old_label_is_not_learned(tmp_path):
    live = Live(tmp_path, budget=0)
    live.image("a"), live.image("b")
    live.label("a", "cat"), live.label("b", "cat")
    live.learner.paused = True
    live.label("a", "typo")
    assert (live.learner.model.classes.names, live.learner.pool_size) == (["cat"], 1)
    assert live.rows("labels", "label")[-1] == ("typo",)


def test_each_expiry_has_its_reason_in_the_table_and_the_log(tmp_path, caplog):
    live = Live(tmp_path)
    live.image("known")
    ends = [("known", "image", EXPIRED), ("known", "label", EXPIRED), ("forgotten", "label", TOO_LATE)]
    rejections = [Rejection(id_, kind, "join", why, "", NOW) for id_, kind, why in [*ends, ("never", "label", EXPIRED)]]
    live.step(rejections=2 * rejections)
    reasons = [("known", "no_label"), ("known", "too_late"), ("forgotten", "too_late"), ("never", "no_image")]
    assert live.rows("expired", "id", "reason") == reasons
    assert len(caplog.messages) == 3
    assert all(words in caplog.messages[1] for words in ("too_late", "--set wait="))


def test_the_summary_and_the_pages_say_that_labels_came_too_late(tmp_path):
    write_idx(tmp_path / "data", 200)
    run = open_run(run_embedded(tmp_path / "run", data=tmp_path / "data", batch=4, delay="fixed:20", wait="1s"))
    assert run.summary()["expired_by_reason"]["too_late"] == 200
    write_report([run.path], tmp_path / "report.html", None, (), None)
    for text in (describe(run), (tmp_path / "report.html").read_text()):
        assert "200 labels came after the wait was over" in text
    shown = figures(Overview.up_to_date(run.path), 1, None, None)
    assert ("label", "too_late", 200) in shown["reasons"]
    assert "--set wait=" in next(row["detail"] for row in shown["expired"] if row["kind"] == "label")
