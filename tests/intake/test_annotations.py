"""From what Label Studio really sent to the labels that stand."""

import json
import random
import sqlite3

import pytest

from lookback.core import times
from lookback.core.file_settings import ColumnSettings
from lookback.producers.intake import image_index, studio_store
from lookback.producers.intake.studio_webhooks import read_export, read_webhook
from tests.intake.studio import FIXTURES
from tests.intake.support import IDS, STANDING, WEBHOOKS

BODIES = [json.loads(body) for body in WEBHOOKS]
EXPORT = json.loads((FIXTURES / "export.json").read_bytes())
NOW = times.parse_time(BODIES[-1]["project"]["created_at"]) + 3600 * times.SECOND


class Intake:
    def __init__(self, ids=IDS):
        database = sqlite3.connect(":memory:")
        database.executescript(f"{image_index.SCHEMA}; {studio_store.SCHEMA}")
        self.index = image_index.ImageIndex(database, keep=times.FOREVER)
        self.store = studio_store.StudioStore(database, self.index)
        self.sent = []
        for id_ in ids:
            self.index.add(id_, 0)

    def take(self, body):
        changes, problems = (read_export if isinstance(body, list) else read_webhook)(body, ColumnSettings(), NOW)
        assert not problems
        applied = self.store.apply(changes, NOW)
        self.flush()
        return applied

    def flush(self):
        self.store.rematch(NOW)
        self.sent += (labels := self.store.outbox(100))
        self.store.mark_sent(labels)

    def standing(self):
        """As the learner decides: the latest of an image's labels."""
        assert len({(one.id, one.time) for one in self.sent}) == len(self.sent)
        latest = {one.id: one.label for one in sorted(self.sent, key=lambda one: one.time)}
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
    intake.index.add("cam/café (2).png", 0)
    intake.flush()
    assert intake.standing() == {"cam/café (2).png": "cat"}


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
