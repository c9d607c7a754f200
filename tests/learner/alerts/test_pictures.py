"""Alerts for a picture that has changed."""

import io
import itertools

import pytest
from PIL import Image, ImageFilter

from lookback.core.times import SECOND
from tests.learner.cameras import NAMES, Cameras, clothes
from tests.learner.control.live import LiveRun
from tests.support import rows

HOUR = 3600 * SECOND


def dimmed(share):
    return lambda image: image.point(lambda level: level * share)


FAULTS = {
    "dark": dimmed(0.4),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "blank": lambda image: Image.new("L", image.size, 200),
    "frozen": lambda image: Image.open(io.BytesIO(next(clothes())[0])),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_names_its_camera_within_30_pictures_and_ends_when_mended(kind):
    cameras, items = Cameras(), clothes()
    cameras.show(items, 100)
    cameras.restart()
    cameras.show(items, 30, changes={"south": FAULTS[kind]})
    assert (cameras.began(), cameras.ended()) == ([("south", kind)], [])
    assert cameras.learner.alerts.doubt() == f"The pictures of 'south' are {kind}."
    cameras.restart()
    cameras.show(items, 30, changes={"south": FAULTS[kind]})
    assert (cameras.began(), cameras.ended()) == ([], [])
    cameras.show(items, 30)
    assert (cameras.began(), cameras.ended()) == ([], [("south", kind)])
    assert not cameras.learner.alerts.doubt()


def test_night_on_every_camera_is_no_fault():
    cameras, items = Cameras(), clothes()
    for share in (1, 0.3, 1):
        cameras.show(items, 70, changes=dict.fromkeys(NAMES, dimmed(share)))
    assert cameras.began() == []


def test_a_lone_camera_may_dim_slowly():
    cameras, items = Cameras(), clothes()
    for step in range(30):
        cameras.show(items, 14, changes={"yard": dimmed(0.95**step)}, names=["yard"])
    assert cameras.began() == []


def test_a_lone_camera_whose_light_is_off_each_night_is_reported_once():
    cameras, items = Cameras(), clothes()
    for share in (1, 0.3) * 4:
        cameras.show(items, 72, changes={"hall": dimmed(share)}, names=["hall"], after=HOUR // 6)
    assert cameras.began() == [("hall", "dark")]


def test_a_kind_that_is_switched_off_ends_and_does_not_begin():
    cameras, items = Cameras(), clothes()
    cameras.show(items, 30, changes={"south": FAULTS["blank"]})
    cameras.restart(alerts__kinds=["dark"])
    cameras.show(items, 30, changes=dict.fromkeys(NAMES, FAULTS["blank"]))
    assert (cameras.began(), cameras.ended()) == ([], [("south", "blank")])


def test_a_still_scene_that_is_allowed_can_still_go_blank_and_be_retired():
    cameras, items = Cameras(alerts__kinds=["blank", "silent"]), clothes()
    for kind in ("frozen", "blank"):
        cameras.show(items, 30, changes={"south": FAULTS[kind]})
    assert cameras.began() == [("south", "blank")]
    assert cameras.learner.alerts.doubt() == "The pictures of 'south' are blank."
    cameras.tick(after=200 * HOUR)
    assert cameras.ended() == [("south", "blank")]


def test_a_start_without_the_webhook_keeps_its_messages():
    cameras = Cameras(alerts__webhook="http://127.0.0.1:1/unused")
    cameras.show(clothes(), 30, changes={"south": FAULTS["blank"]})
    cameras.restart(alerts__webhook=None)
    assert [message["kind"] for message in cameras.learner.alerts.board.unsent] == ["blank"]


def test_a_model_that_sees_larger_pictures_does_not_take_them_for_blurred(tmp_path):
    run, items = LiveRun(tmp_path, model__classifier="lda", model__side=14), enumerate(clothes())
    first = {str(number): item for number, item in itertools.islice(items, 140)}
    run.feed({id_: file for id_, (file, _) in first.items()}, {id_: name for id_, (_, name) in first.items()})
    run("rebuild", "--classifier=linear", "--set=model.side=64", "--promote")
    run.feed({str(number): file for number, (file, _) in itertools.islice(items, 70)})
    assert "promote" in [row["action"] for row in rows(tmp_path, "actions")]
    assert "blurred" not in [row["kind"] for row in rows(tmp_path, "alerts")]
