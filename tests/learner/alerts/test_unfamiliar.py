"""The alert for images that are unlike all that has been labeled, and what it does to the accuracy estimate."""

import itertools

import numpy as np
import pytest

from tests.learner.cameras import Cameras, clothes

NEW = "Bag"


@pytest.fixture(scope="module")
def taught():
    cameras = Cameras()
    cameras.show(items := clothes(without=[NEW]), 400, labeled=True)
    cameras.items = list(items)
    return cameras


@pytest.fixture
def cameras(taught):
    assert taught.began() == []
    copy = Cameras()
    copy.bench, copy.time, copy._ids = taught.bench.restarted(), taught.time, map(str, itertools.count(10_000))
    return copy


def test_a_steady_stream_raises_nothing(cameras, taught):
    cameras.show(iter(taught.items), 600)
    assert cameras.began() == []
    assert not cameras.learner.alerts.doubt()


def test_a_new_class_in_a_fifth_of_the_stream_raises_one_alert_which_ends(cameras, taught):
    old, new, rng = iter(taught.items), clothes(only=[NEW]), np.random.default_rng(0)
    before = cameras.learner.estimator.current()
    cameras.show((next(new if rng.random() < 0.2 else old) for _ in itertools.count()), 100)
    assert cameras.began() == [(None, "unfamiliar")]
    assert cameras.learner.alerts.doubt()
    assert cameras.learner.estimator.current() < before - 0.03
    cameras.show(old, 150)
    assert cameras.ended() == [(None, "unfamiliar")]
    assert not cameras.learner.alerts.doubt()


def test_the_one_camera_that_sees_it_is_named(cameras, taught):
    old, new = iter(taught.items), clothes(only=[NEW])
    cameras.show((next(new if n % 6 == 1 else old) for n in itertools.count()), 100)
    assert cameras.began() == [("south", "unfamiliar")]


def test_a_burst_of_one_odd_object_is_no_new_class(cameras, taught):
    old = iter(taught.items)
    cameras.show(itertools.repeat(next(clothes(only=[NEW]))), 15, names=["north"])
    cameras.show(old, 50)
    assert cameras.began() == []
