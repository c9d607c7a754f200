"""Changes to a live run on Kafka, while images flow."""

import pytest

from harness.audit import query
from tests import chaos
from tests.support import picture, rows


@pytest.mark.slow
def test_a_run_that_is_killed_while_it_changes_its_model_loses_nothing_and_can_go_back(stages_with):
    values = {"model__classifier": "lda", "delay": "fixed:1s", "partitions": 1, "kafka__session_timeout": "4s"}
    changes = chaos.Changes(stages := stages_with(live=True, **values))
    with chaos.live_stream(stages, 30, changes.learner):
        stages.await_rows("labels", 30)
        changes.make("rebuild", "--classifier=lda", "--backbone=random", "--promote", deaths=["applied"])
        assert changes.model()["backbone"] == "random"
        changes.await_the_waiting("promote")
        changes.go_back()
    assert changes.done("promote")["snapshot"] == changes.done("rollback")["snapshot"]
    changes.check_the_sums()


def test_a_correction_after_the_wait_reaches_the_labels_and_the_archive(stages_with):
    stages = stages_with(live=True, wait="1s", partitions=1, model__classifier="lda")
    stages.start("join", "learn")
    stages.await_log("learn", "Predicting")
    stages.send("labels", [("1", {"label": "cat"})])
    stages.send("images", [("1", picture(1))])
    stages.await_rows("labels", 1)
    stages.send("images", [("never labeled", picture(2))])
    stages.await_rows("expired", 1)  # The earlier image's wait is then over too.
    stages.send("labels", [("1", {"label": "dog"})])
    assert [(row["label"], row["replaces"]) for row in stages.await_rows("labels", 2)] == [
        ("cat", None),
        ("dog", "cat"),
    ]
    archived = "SELECT id, label, learned, data FROM examples JOIN example_files USING (slot)"
    stages.await_(lambda: query(stages.out, archived) == [("1", "dog", "dog", picture(1))], "it to be learned")
    assert [row["id"] for row in rows(stages.out, "expired")] == ["never labeled"]
