"""Alerts for a source that has stopped sending."""

from lookback.core.times import FOREVER, SECOND
from lookback.learner.alerts.sources import MOST_SOURCES
from tests.learner.cameras import Cameras, clothes

HOUR = 3600 * SECOND


def test_one_camera_falls_silent_and_comes_back():
    cameras, items = Cameras(), clothes()
    cameras.show(items, 25)
    cameras.show(items, 29, names=["north", "west"])
    assert cameras.began() == []
    cameras.show(items, 2, names=["north", "west"])
    assert cameras.began() == [("south", "silent")]
    cameras.show(items, 1)
    assert cameras.bench.table("alert_ends", "source", "detail") == [("south", "An image came, after 32 s.")]


def test_a_learner_that_is_behind_still_knows_each_cameras_pace():
    cameras, items = Cameras(), clothes()
    for step in range(16):
        cameras.tick([(name, *next(items)) for name in ["north", "south"][: 1 + (step < 6)] * 4], after=5 * SECOND)
    assert cameras.began() == [("south", "silent")]


def test_a_slow_camera_is_judged_by_its_own_pauses():
    cameras, items = Cameras(), clothes()
    cameras.show(items, 60, names=["meter"], after=HOUR)
    assert cameras.learner.alerts.due() <= cameras.time + 4 * HOUR + 1
    cameras.tick(after=3 * HOUR)
    assert cameras.began() == []
    cameras.tick(after=2 * HOUR)
    assert cameras.began() == [("meter", "silent")]
    cameras.tick(after=200 * HOUR)
    assert cameras.ended() == [("meter", "silent")]
    assert cameras.learner.alerts.due() == FOREVER


def test_a_pause_that_comes_each_night_becomes_usual():
    cameras, items = Cameras(), clothes()
    for _ in range(5):
        cameras.show(items, 48, names=["line"], after=HOUR // 6)
        cameras.tick(after=16 * HOUR)
    assert cameras.began() == [("line", "silent")] * 2


def test_one_batch_of_photos_is_no_camera_unless_a_limit_is_set():
    for values, expected in (({}, []), ({"alerts__silent_after": "10min"}, [("upload", "silent")])):
        cameras = Cameras(**values)
        cameras.show(clothes(), 30, names=["upload"])
        cameras.tick(after=HOUR)
        assert cameras.began() == expected


def test_too_many_sources_are_bounded_and_said_so(caplog):
    cameras, (file, _) = Cameras(), next(clothes())
    cameras.tick([(f"photo {n}", file, None) for n in range(MOST_SOURCES + 200)])
    assert len(cameras.learner.alerts.state_dict()["sources"]["sources"]) <= MOST_SOURCES
    assert caplog.text.count("alerts cannot cover them all") == 1
