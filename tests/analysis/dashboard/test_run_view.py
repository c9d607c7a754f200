"""The lists and pictures that the page is given, through corrections, renames, erasures and compaction."""

import io
import json
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from lookback.analysis.dashboard import sources
from lookback.analysis.dashboard.run_view import RunView
from lookback.core import events
from lookback.core.formats.view_files import GALLERY_FILE, OVERVIEW_FILE, read_view
from lookback.learner.reporting import gallery
from lookback.learner.storage.compaction import compact
from tests.analysis.folders import add_part, make_run, rows, stream
from tests.learner.control.live import LiveRun
from tests.support import encoded, picture

SMALL = {"model__classifier": "lda", "model__side": 8}


def every_row(read):
    found, end = [], None
    while end is None or end > 0:
        page = read(end)
        found, end = found + page["rows"], page["end"] - page["size"]
    assert len(found) == page["total"]
    return found


def mistakes(view):
    return {row["id"]: row["label"] for row in every_row(lambda end: view.mistakes(None, end)) if row["picture"]}


def test_every_mistake_is_listed_with_its_picture_and_follows_its_label(tmp_path):
    run, view = LiveRun(tmp_path, **SMALL).feed({"first": picture(0)}, {"first": "cat"}), RunView(tmp_path)
    files = {str(n): picture(n) for n in range(1, 40)} | {"0": encoded(Image.new("L", (4000, 3000)), "JPEG")}
    expected = {str(n): "dog" for n in range(15)}
    run.feed(files, dict.fromkeys(files, "cat") | expected)  # The model knows only cats.
    assert mistakes(view) == expected
    assert Image.open(io.BytesIO(view.picture("0", is_large=True))).size == (1024, 768)

    run.feed(labels={"1": "cat", "2": None, "3": "owl", "20": "owl"})
    expected = {id_: "dog" for id_ in expected if id_ not in "12" or id_ == "12"} | {"3": "owl", "20": "owl"}
    assert mistakes(view) == expected
    assert [row["id"] for row in view.mistakes("owl", None)["rows"]] == ["3", "20"]

    run("forget", "0")
    assert view.picture("0", is_large=False) is None and "0" not in mistakes(view)
    run("classes", "--rename", "dog=cat", "--rename", "owl=bird")
    compact(tmp_path)
    assert mistakes(view) == {"3": "bird", "20": "bird"}
    (camera,) = view.sources(None)["rows"]
    assert (camera["labeled"], camera["accuracy"]) == (40, 37 / 40)
    (tmp_path / OVERVIEW_FILE).unlink()
    assert RunView(tmp_path).sources(None)["rows"] == [camera]

    LiveRun(tmp_path, **SMALL, output__thumbnails=False).feed({"new": picture(50)})
    assert view.mistakes(None, None)["total"] == 2 and not mistakes(view) and not view.picture("3", is_large=False)
    cards = read_view(tmp_path / GALLERY_FILE)["images"]
    assert cards[0]["id"] == "new" and not any(card["jpeg"] for card in cards)


def test_without_an_archive_the_last_mistakes_have_pictures(tmp_path):
    run = LiveRun(tmp_path, **SMALL, archive__size=0).feed({"first": picture(0)}, {"first": "cat"})
    run.feed({"wrong": picture(1)}, {"wrong": "dog"}).feed({str(n): picture(n) for n in range(20)})
    assert mistakes(view := RunView(tmp_path)) == {"wrong": "dog"}
    assert Image.open(io.BytesIO(view.picture("wrong", is_large=False))).size == (8, 8)


@pytest.mark.parametrize("mode", ["I;16", "RGBA", "P", "CMYK"])
def test_an_archived_image_of_any_mode_has_a_picture(tmp_path, mode):
    shades = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4
    image = Image.fromarray(shades.astype(np.uint16) * 16) if mode == "I;16" else Image.fromarray(shades).convert(mode)
    LiveRun(tmp_path, **SMALL).feed({"a": encoded(image, "TIFF")}, {"a": "cat"})
    (tmp_path / GALLERY_FILE).unlink()
    shown = Image.open(io.BytesIO(RunView(tmp_path).picture("a", is_large=False))).convert("L")
    assert np.abs(np.asarray(shown, int) - shades).max() < 12


def predict(shelf, names, data):
    images = [events.Image(f"{name}-{n}", n, data, name) for n, name in enumerate(names)]
    made = mock.Mock(images=images, answers=["cat"] * len(images), unknown=[False] * len(images))
    made.confidences = made.novelties = [0.5] * len(images)
    made.similar = lambda at: [events.Similar("x", "cat", 0.9), events.Similar("y", "dog", 0.8)]
    shelf.on_predictions(None, made)


def written(shelf, folder):
    shelf.write(folder)
    return json.loads((folder / GALLERY_FILE).read_text())["images"]


def test_similar_images_are_kept_for_a_mistake_and_follow_a_rename_and_an_erasure(tmp_path):
    predict(shelf := gallery.Gallery(True, True), ["north"] * 900, picture(0))
    predict(shelf, ["south"] * 200, picture(0))
    predict(shelf, ["east"], picture(0))
    shelf.on_labels(None, [mock.Mock(predicted="cat", pair=events.Labeled("north-5", 0, 0, "dog", b""))])
    written(shelf, tmp_path)
    shelf.rename("cat", "lynx")
    shelf.remove("y")
    assert written(shelf, tmp_path)[0]["predicted"] == "lynx"
    view = RunView(make_run(tmp_path).path)
    for id_ in ("east-0", "north-5"):
        assert view.image(id_)["similar"] == [{"id": "x", "label": "lynx", "similarity": 0.9}]
    assert "similar" not in view.image("north-6")


def test_the_gallery_keeps_a_quiet_sources_images_and_does_not_grow_with_the_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_MOST_SAVED_S", 100)
    predict(shelf := gallery.Gallery(True, True), ["quiet"] * 6 + ["busy"] * 50, picture(0))
    assert [card["source"] for card in written(shelf, tmp_path)] == ["busy"] * 12 + ["quiet"] * 4
    predict(shelf, map(str, range(1000)), picture(0))
    assert [card["source"] for card in written(shelf, tmp_path)] == [str(n) for n in range(999, 899, -1)]


def test_sources_take_turns_when_there_is_time_for_one_thumbnail(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_MOST_SAVED_S", -1)
    shelf = gallery.Gallery(True, True)
    for _ in range(3):
        predict(shelf, "abc" * 5, picture(0))
        cards = written(shelf, tmp_path)
    assert sorted(card["source"] for card in cards) == ["a", "b", "c"]


def test_sources_beyond_the_limit_are_counted_and_all_others_can_be_reached(tmp_path):
    names = [f"{n:03d}" for n in range(sources.MOST_SOURCES + 30)]
    view = RunView(make_run(tmp_path, **stream(["a"] * len(names), ["a"] * len(names), names)).path)
    assert [(row["name"], row["labeled"]) for row in every_row(view.sources)] == [(name, 1) for name in names[:-30]]
    assert (view.sources(None)["left_out"], view.sources(None)["nameless"]) == (30, 0)


def test_a_photo_that_was_mended_is_no_longer_listed(tmp_path):
    def rejected(*pairs):
        add_part(tmp_path, "rejected", rows("id reason kind detail", *((*pair, "image", "Why.") for pair in pairs)))

    def listed(reason=None):
        return [(row["id"], row["reason"]) for row in every_row(lambda end: view.rejections(reason, end))]

    view = RunView(make_run(tmp_path, expired=[{"id": "old", "kind": "image", "reason": "no_label"}]).path)
    damaged = [(str(n), "undecodable") for n in range(25)]
    rejected(*damaged, ("3", "unreadable"))
    assert listed() == [("3", "unreadable"), *damaged[::-1], ("old", "expired")]
    add_part(tmp_path, "predictions", [{"id": "3"}, {"id": "4"}])
    assert listed(("image", "undecodable")) == (damaged[:3] + damaged[5:])[::-1]
    rejected(("3", "conflict"), ("4", "unreadable"))  # These came after the predictions.
    assert listed()[:3] == [("4", "unreadable"), ("3", "conflict"), ("24", "undecodable")]
    assert RunView(tmp_path).rejections(None, None) == view.rejections(None, None)
    assert view.rejections(None, None)["mended"] == 3
