"""Photos that are sent again ahead of a late label, by a watcher that cannot ask the join."""

import os
import unicodedata

import pytest

from lookback.core.events import digest
from lookback.producers.watch.late import LocalRun
from lookback.producers.watch.watcher import Watcher
from tests.producers.watch.test_watcher import NOISE, rig  # noqa: F401
from tests.support import encoded, picture, settings_of
from tests.support.clocks import DAY


@pytest.fixture
def sent(rig):  # noqa: F811
    """A watcher that has sent one photo, shrunk."""
    rig.drop("a.png", encoded(NOISE, "PNG"))
    assert rig.start(files__shrink=16).after() == ["a.png"]
    rig.database.commit()
    rig.first = rig.events[0]
    return rig


def label_after(watcher, days, text="cat", name="a.png"):
    watcher.clock.sleep(days * DAY)
    watcher.save(f"{name},{text}")
    return watcher.after()


def as_format_1(watcher):
    watcher.database.executescript("DROP TABLE watched_copies; DROP TABLE watched_lost")


def test_a_photo_whose_wait_is_clearly_not_over_is_not_sent_again(sent):
    assert label_after(sent, 88) == [("a.png", "cat")]


@pytest.mark.parametrize("days", [89, 900])
def test_a_late_label_follows_the_very_same_image_and_its_correction_goes_alone(sent, days):
    sent.start(files__shrink=32)
    assert label_after(sent, days) == ["a.png", ("a.png", "cat")]
    assert sent.events[0] == sent.first
    assert label_after(sent, 100, "") == [("a.png", None)]
    assert label_after(sent, 100, "dog") == [("a.png", "dog")]


def test_with_no_archive_a_correction_needs_its_photo_too(sent):
    assert label_after(sent.start(archive__size=0), 1) == [("a.png", "cat")]
    assert label_after(sent, 100, "dog") == ["a.png", ("a.png", "dog")]


def test_a_wait_that_was_once_shorter_may_be_over(sent):
    sent.watcher.note_wait(DAY)
    sent.database.commit()
    assert label_after(sent.start(), 2) == ["a.png", ("a.png", "cat")]


def test_a_clock_that_was_set_back_says_nothing_of_the_wait(sent):
    sent.clock.jump(-9 * DAY)
    assert label_after(sent, 1) == ["a.png", ("a.png", "cat")]


def test_the_label_of_a_photo_that_is_gone_goes_alone_and_its_correction_tries_again(sent, caplog):
    (sent.photos / "a.png").rename(sent.photos / "a.away")
    assert label_after(sent, 100) == [("a.png", "cat")]
    assert "cannot be read again" in caplog.text
    (sent.photos / "a.away").rename(sent.photos / "a.png")
    assert label_after(sent, 0, "dog") == ["a.png", ("a.png", "dog")]


def test_other_bytes_are_never_sent_in_a_photos_place(sent):
    sent.drop("a.png", picture(1))
    assert label_after(sent, 100) == [("a.png", "CONFLICT"), ("a.png", "AMBIGUOUS")]


@pytest.mark.parametrize(
    ("path", "id_"),
    [(unicodedata.normalize("NFD", "été.png"), "été.png"), (os.fsdecode(b"caf\xe9.png"), "caf\\udce9.png")],
)
def test_a_file_is_found_again_though_its_id_is_spelled_otherwise(sent, path, id_):
    sent.drop(path)
    assert sent.after() == [id_]
    assert label_after(sent, 100, name=id_) == [id_, (id_, "cat")]


def test_a_photo_from_format_1_may_have_expired_under_any_wait(sent):
    as_format_1(sent)
    assert label_after(sent.start(files__shrink=16), 1) == ["a.png", ("a.png", "cat")]
    assert sent.events[0] == sent.first


def test_in_one_process_a_photo_from_format_1_is_not_sent_with_bytes_that_the_learner_would_refuse(sent):
    as_format_1(sent)
    sent.close()
    settings = settings_of(data=sent.photos, labels=sent.labels, watch=True, files__shrink=32)
    local = LocalRun(lambda _: False, lambda _: digest(sent.first.data))
    sent.watcher = Watcher(settings, sent.database, sent.clock, local=local)
    assert label_after(sent, 1) == [("a.png", "cat")]


@pytest.mark.parametrize("days", [13, 15])
def test_a_label_that_format_1_let_expire_is_sent_once_more(sent, days):
    label_after(sent, days)
    before = sent.events[-1]
    as_format_1(sent)
    sent.start(files__shrink=16).after()  # A crash before the commit loses nothing.
    sent.start(files__shrink=16).after()
    assert sent.events == ([sent.first, before] if days > 14 else [])
    sent.database.commit()
    assert sent.start(files__shrink=16).after() == []
