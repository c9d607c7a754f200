"""From what Label Studio really sent to the labels that stand."""

import json
import random
import sqlite3

import pytest

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.events import Prediction
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import TopicInfo
from lookback.core.labels import standing_label
from lookback.core.settings.files import ColumnSettings
from lookback.producers.http import image_index, studio_store
from lookback.producers.http.studio_webhooks import read_export, read_webhook
from tests.producers.http.studio import FIXTURES
from tests.producers.http.support import IDS, STANDING, WEBHOOKS

BODIES = [json.loads(body) for body in WEBHOOKS]
EXPORT = json.loads((FIXTURES / "export.json").read_bytes())
NOW = times.parse_time(BODIES[-1]["project"]["created_at"]) + 3600 * times.SECOND


class Intake:
    def __init__(self, ids=IDS, time=0):
        database = sqlite3.connect(":memory:")
        database.executescript(f"{image_index.SCHEMA}; {studio_store.SCHEMA}")
        self.index = image_index.ImageIndex(database, times.FOREVER, Clock())
        self.store = studio_store.StudioStore(database, self.index)
        self.sent = []
        for id_ in ids:
            self.index.add(id_, 0, time)

    def take(self, body):
        changes, problems = (read_export if isinstance(body, list) else read_webhook)(body, ColumnSettings(), NOW)
        assert not problems
        applied = self.store.apply(changes, NOW)
        self.flush()
        return applied

    def flush(self):
        self.ambiguous = self.store.rematch(NOW)
        self.sent += (labels := self.store.outbox(100))
        self.store.mark_sent(labels)

    def standing(self):
        """Each image's class, by the learner's own rule."""
        assert len({(one.id, one.time) for one in self.sent}) == len(self.sent)
        latest = {
            id_: standing_label((one.time, one.label) for one in self.sent if one.id == id_)[1]
            for id_ in {one.id for one in self.sent}
        }
        return {id_: label for id_, label in latest.items() if label}


@pytest.mark.parametrize("seed", range(20))
def test_webhooks_may_repeat_and_overtake_each_other(seed):
    intake = Intake()
    for body in random.Random(seed).sample(BODIES * 2, len(BODIES) * 2) if seed else BODIES:
        intake.take(body)
    assert intake.standing() == STANDING


@pytest.mark.parametrize("heard", range(len(BODIES) + 1))
def test_an_export_makes_up_for_missed_webhooks_and_changes_nothing_twice(heard):
    intake = Intake()
    for body in [*BODIES[:heard], EXPORT]:
        intake.take(body)
    assert intake.standing() == STANDING
    count = len(intake.sent)
    intake.take(EXPORT)
    assert len(intake.sent) == count


def test_deleting_one_of_two_annotations_brings_the_other_back():
    intake = Intake()
    intake.take(EXPORT)
    intake.take({"action": "ANNOTATIONS_DELETED", "annotations": [{"id": 4}]})
    assert intake.standing() == STANDING | {"two labels.png": "cat"}
    intake.take(EXPORT)  # It is now out of date.
    assert intake.standing() == STANDING | {"two labels.png": "cat"}


def test_a_name_that_fits_two_images_labels_neither():
    intake = Intake(["a/plain.png", "b/plain.png"])
    (message,) = intake.take(BODIES[1]).ambiguous
    assert "a/plain.png, b/plain.png" in message
    assert not intake.sent


def test_a_label_waits_for_its_image():
    intake = Intake([])
    assert intake.take(BODIES[2]).unmatched == ["café_2.png"]
    intake.index.add("cam/café (2).png", 0, 0)
    intake.flush()
    assert intake.standing() == {"cam/café (2).png": "cat"}


def test_a_new_annotation_corrects_an_image_that_the_index_has_forgotten():
    intake = Intake(["cam/café (2).png"])
    intake.take(first := BODIES[2])
    intake.index.remove("cam/café (2).png")
    intake.index.add("other/café (2).png", 0, 0)
    intake.take({"action": "ANNOTATIONS_DELETED", "annotations": [{"id": first["annotation"]["id"]}]})
    second = json.loads(json.dumps(first["annotation"]).replace('"cat"', '"dog"')) | {"id": 99}
    assert not intake.take(first | {"annotation": second}).unmatched
    assert [(one.id, one.label) for one in intake.sent] == [("cam/café (2).png", text) for text in ("cat", None, "dog")]


def test_an_id_in_the_task_outranks_the_file_name():
    intake = Intake(["plain.png", "42"])
    intake.take(BODIES[1] | {"task": {"id": 1, "data": {"image": "/data/upload/1/1bc1029d-plain.png", "image_id": 42}}})
    assert intake.standing() == {"42": "cat"}


def test_a_label_moves_when_its_task_names_another_image():
    intake = Intake(["plain.png", "42"])
    intake.take(BODIES[1])
    intake.take(BODIES[1] | {"task": {"id": 1, "data": BODIES[1]["task"]["data"] | {"image_id": 42}}})
    assert intake.standing() == {"42": "cat"}


def test_an_annotation_with_work_but_no_class_is_named():
    (problem,) = read_webhook(BODIES[1], ColumnSettings(label="species"), NOW)[1]
    assert "task 1, annotation 1" in problem
    assert "control named 'species'" in problem


def task(number, image, choice=None, time="2020-01-01T00:00:00Z", **data):
    result = [{"from_name": "choice", "value": {"choices": [choice]}}]
    annotations = [{"id": number, "updated_at": time, "result": result}] if choice else []
    return {"id": number, "data": {"image": image, **data}, "updated_at": time, "annotations": annotations}


def created(task):
    return {"action": "ANNOTATION_CREATED", "task": task, "annotation": task["annotations"][0]}


UPLOADS = "/data/upload/1/0a1b2c3d-1.jpg", "/data/upload/1/ffffffff-1.jpg"
RIVALS = pytest.mark.parametrize(
    ("id_", "first", "second"),
    [("north/1.jpg", *UPLOADS), ("1.jpg", *UPLOADS), ("1.jpg", "s3://b/north/1.jpg", "s3://b/south/1.jpg")],
)


@RIVALS
def test_different_files_that_fit_one_image_do_not_label_it_until_one_gives_its_id(id_, first, second):
    intake = Intake([id_])
    intake.take(created(task(1, first, "cat")))
    (message,) = intake.take(created(task(2, second, "dog"))).ambiguous
    assert all(words in message for words in ("task 1", "task 2", "image_id"))
    assert [one.label for one in intake.sent] == ["cat", None]
    assert not intake.take([task(1, first, "cat", image_id=id_), task(2, second, "dog", image_id="other")]).ambiguous
    assert intake.standing() == {id_: "cat", "other": "dog"}


@RIVALS
@pytest.mark.parametrize("exported", [True, False])
def test_a_task_with_no_annotation_is_a_rival_until_it_is_deleted(id_, first, second, exported):
    intake = Intake([id_])
    intake.take([task(1, first)] if exported else {"action": "TASKS_CREATED", "tasks": [task(1, first)]})
    assert intake.take(created(task(2, second, "dog"))).ambiguous
    assert not intake.sent
    assert not any(intake.take({"action": "TASKS_DELETED", "tasks": [{"id": 1}, {"id": 9}]}))
    assert intake.standing() == {id_: "dog"}


def test_rivals_are_reported_when_their_image_comes():
    intake = Intake([])
    intake.take([task(1, "s3://b/north/1.jpg", "cat"), task(2, "s3://b/south/1.jpg", "dog")])
    intake.index.add("1.jpg", 0, 0)
    intake.flush()
    assert intake.ambiguous
    assert not intake.standing()


@pytest.mark.parametrize("image", [UPLOADS[0], "s3://b/north/1.jpg"])
def test_two_tasks_may_show_the_same_file(image):
    intake = Intake(["1.jpg"])
    assert not intake.take([task(1, image, "cat"), task(2, image, "dog")]).ambiguous
    assert intake.standing() == {"1.jpg": "dog"}


@pytest.mark.parametrize("order", [(9, 10), (10, 9)])
@pytest.mark.parametrize("classes", [{9: "cat", 10: "dog"}, {9: "dog", 10: "cat"}])
def test_of_two_annotations_at_one_time_the_higher_number_stands_whatever_its_text(order, classes):
    intake = Intake(["1.jpg"])
    for number in order:
        intake.take(created(task(number, "1.jpg", classes[number])))
    assert intake.standing() == {"1.jpg": classes[10]}


@pytest.mark.parametrize("image_first", [True, False])
def test_old_work_is_dated_no_earlier_than_its_image_and_keeps_its_order(image_first):
    intake, export = Intake([]), [task(1, "1.jpg", "dog")]
    if not image_first:
        intake.take(export)
    prediction = wire.write_prediction(Prediction("1.jpg", NOW, [], 0))
    intake.index.resume([TopicInfo("predictions", "one", 1)], {})
    intake.index.take([wire.Incoming("predictions", 0, 0, prediction.key, prediction.value, {}, 0)], "predictions")
    newer = [task(1, "1.jpg", "cat", "2020-01-02T00:00:00Z")]
    for body in (export, export, newer, export, newer):
        intake.take(body)
    assert [(one.label, one.time) for one in intake.sent if one.time >= NOW] == [("dog", NOW), ("cat", NOW + 1)]


def test_labels_are_sent_again_to_another_topic_only():
    intake = Intake()
    for topic_id, standing in [("one", STANDING), ("one", {}), ("another", STANDING), ("another", {})]:
        intake.sent.clear()
        intake.store.resume(topic_id)
        intake.take(EXPORT)
        assert intake.standing() == standing


@pytest.mark.parametrize("image_first", [True, False])
@pytest.mark.parametrize("name", ["007", "v1.2"])
def test_an_id_may_lack_the_extension(image_first, name):
    intake = Intake([f"cam/{name}.jpg"] * image_first)
    intake.take(created(task(1, UPLOADS[0], "cat", image_id=name)))
    if not image_first:
        intake.index.add(f"cam/{name}.jpg", 0, 0)
        intake.flush()
    assert intake.standing() == {f"cam/{name}.jpg": "cat"}
