"""Live runs on real Kafka, fed by clients that know nothing of Lookback."""

import itertools
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from harness.audit import Sent, audit, read_topic
from lookback import open_run
from lookback.core import times
from lookback.core.asking.desk import Desk, Given
from lookback.core.asking.listing import Listing
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.reader import Reader
from lookback.producers.injector.stage import run_injector
from lookback.producers.recorder import recording
from tests.support import assert_refused, encoded, pattern, picture, rows, settings_of, wait_for

CLIENT = Path(__file__).parents[2] / "examples/live_client.py"


def test_the_example_client_gets_predictions_and_the_model_learns(stages_with, tmp_path):
    rng = np.random.default_rng(0)
    for n in range(900):
        (folder := tmp_path / f"photos/class {n % 3}").mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.jpg").write_bytes(encoded(pattern(n % 3 * 3, rng), "JPEG", quality=95))
    stages = stages_with(name="lookback", live=True, model__learning_rate=0.01)
    stages.start("run")
    stages.await_(lambda: (stages.out / "run.json").exists(), "the learner")
    line = [sys.executable, CLIENT, stages.address, tmp_path / "photos"]
    answers = [row.split("\t") for row in subprocess.check_output(line, text=True).splitlines()]
    stages.await_rows("labels", 900)
    stages.stop("run")

    assert len(CLIENT.read_text().splitlines()) <= 20
    assert len(answers) == 900
    assert any(truth == predicted for truth, _, predicted in answers)
    truth = {row["id"]: row["label"] for row in rows(stages.out, "labels")}
    predictions = rows(stages.out, "predictions")
    assert predictions[0]["predicted"] is None
    assert np.mean([row["predicted"] == truth[row["id"]] for row in predictions if row["model_version"] >= 20]) > 0.9
    assert "Results" in stages.log("run")


def test_every_odd_input_has_its_outcome_and_the_stream_goes_on(stages_with):
    stages = stages_with(live=True)
    stages.send("labels", [("early", {"label": 3}), (None, {"id": "keyless", "label": "3"})])
    stages.start("join", "learn")
    good = ["early", "keyless", "twice", "corrected", "withdrawn"]
    images = [(id_, picture(n), {"source": "cam"}) for n, id_ in enumerate(good)]
    large = encoded(np.random.default_rng(0).integers(0, 256, (1200, 1200, 3), np.uint8))
    images += [("twice", picture(2)), ("early", picture(99)), ("junk", b"junk"), (None, picture(0)), ("large", large)]
    stages.send("images", images, **{"message.max.bytes": 20 << 20})
    first, later = {"label": "cat", "time": None}, {"label": "dog"}
    stages.send("labels", [("corrected", first), ("withdrawn", first), ("large", first), ("twice", b"{not json")])
    stages.await_rows("labels", 5)
    dated = {"label": "cat", "time": rows(stages.out, "labels")[-1]["time"].isoformat()}
    stages.send("labels", [("twice", dated), ("twice", dated), ("corrected", later), ("withdrawn", {"label": None})])
    stages.await_rows("labels", 8)
    stages.await_(lambda: sum(row["repeated"] for row in rows(stages.out, "metrics")) == 2, "both repeats")
    stages.stop("join", "learn")

    standing = {row["id"]: row["label"] for row in rows(stages.out, "labels")}
    assert standing == {
        "early": "3",
        "keyless": "3",
        "twice": "cat",
        "corrected": "dog",
        "withdrawn": None,
        "large": "cat",
    }
    rejected = {("early", "conflict"), ("junk", "undecodable"), (None, "bad_id"), ("twice", "malformed")}
    assert {(row["id"], row["reason"]) for row in rows(stages.out, "rejected")} == rejected
    announced = [json.loads(record.value()) for record in read_topic(stages.address, stages.topic("rejected"))]
    assert {(rejection["id"], rejection["reason"]) for rejection in announced} == rejected | {("twice", "repeated")}
    summary = open_run(stages.out).summary()
    assert [summary[key] for key in ("images", "labeled", "waiting", "rejected", "repeated")] == [6, 5, 1, 4, 2]
    assert {row["source"] for row in rows(stages.out, "predictions")} == {"cam", None}


def test_two_workers_join_transactions_across_unequal_and_growing_inputs(stages_with):
    stages = stages_with(live=True, partitions=2)
    admin, images, labels = (
        AdminClient({"bootstrap.servers": stages.address}),
        *(f"{stages.name}.{t}" for t in ("images", "labels")),
    )
    for made in admin.create_topics([NewTopic(images, 3), NewTopic(labels, 1)]).values():
        made.result()
    stages.start("join", "join#2", "learn")
    for stage in ("join", "join#2"):
        stages.await_(lambda stage=stage: any(f"partitions {n} of 2" in stages.log(stage) for n in "01"), "a share")
    admin.create_partitions([NewPartitions(images, 5)])[images].result()

    sent = {str(n): Sent(picture(n), str(n % 3)) for n in range(60)}
    producer = Producer({"bootstrap.servers": stages.address, "transactional.id": stages.name})
    producer.init_transactions(60)
    for id_, (data, label) in sent.items():
        if int(id_) % 20 == 0:
            producer.begin_transaction()
            producer.produce(images, data, f"aborted {id_}")
            producer.produce(labels, '{"label": "aborted"}', id_)
            producer.flush()
            producer.abort_transaction()
        producer.begin_transaction()
        producer.produce(images, data, id_)
        producer.produce(labels, json.dumps({"label": label}), id_)
        producer.commit_transaction()
    stages.await_rows("labels", 60)
    stages.stop("join", "join#2", "learn")
    assert not audit(sent, stages.address, stages.name, stages.out)
    assert read_topic(stages.address, stages.topic("rerouted"))
    assert len(read_topic(stages.address, images)) == len(read_topic(stages.address, labels)) == 60


def test_images_and_labels_expire_but_not_for_a_wrong_date_or_a_lagging_topic(stages_with):
    stages = stages_with(live=True, wait="2s")
    old, future = {"time": "2001-01-01T00:00:00Z"}, {"time": "2099-01-01T00:00:00Z"}
    stages.send("images", [("future", picture(0), future), ("old", picture(1), old), ("unlabeled", picture(2))])
    stages.send("labels", [("orphan", {"label": "cat"}), *[("padding", b"")] * 5000, ("old", {"label": "cat"})])
    stages.start("join", "learn")
    expired = stages.await_rows("expired", 3)
    stages.stop("join", "learn")
    assert {(row["id"], row["kind"]) for row in expired} == {
        ("future", "image"),
        ("unlabeled", "image"),
        ("orphan", "label"),
    }
    summary = open_run(stages.out).summary()
    assert [summary[key] for key in ("images", "labeled", "waiting", "expired")] == [3, 1, 0, 3]


def test_a_label_that_came_while_the_join_was_down_still_finds_its_image(stages_with):
    stages, date = stages_with(live=True, wait="5s", partitions=1), {"time": "2001-01-01T00:00:00Z"}
    stages.send("images", [("1", picture(1), date)])
    stages.start("join")
    stages.await_(lambda: read_topic(stages.address, stages.topic("changelog")), "the image to be stored")
    stages.kill("join")
    stages.send("labels", [*[("padding", b"")] * 5000, ("1", {"label": "cat", **date})])
    time.sleep(6)
    stages.start("join")
    stages.await_(lambda: read_topic(stages.address, stages.topic("labeled")), "the pair")


def test_an_injector_that_is_stopped_as_labels_come_loses_none(stages_with, monkeypatch):
    stages, stop, poll = stages_with(), threading.Event(), Reader.poll
    settings = settings_of(broker=stages.address, name=stages.name, live=True, kafka__state=stages.folder)
    polls = itertools.count()

    def stop_at_the_label(reader, *args):
        if next(polls) == 1:  # It has by now released all that is due.
            stages.send("truth", [("1", {"label": "cat", "time": "2001-01-01T00:00:00Z"})])
        if records := poll(reader, *args):
            stop.set()
        return records

    monkeypatch.setattr(Reader, "poll", stop_at_the_label)
    run_injector(settings, stop)
    assert [record.key() for record in read_topic(stages.address, stages.topic("labels"))] == [b"1"]


def test_an_injector_with_no_place_for_its_labels_says_so(stages_with):
    stages = stages_with(live=True)
    stages.disk("inject").write_text("A file, where a folder should be.")
    stages.start("inject")
    assert_refused(stages.refusal("inject"), "cannot keep its waiting labels", "kafka.state")


def test_latest_skips_history_but_nothing_on_a_new_partition_or_after_forgotten_offsets(stages_with):
    stages = stages_with()
    admin, topic = AdminClient({"bootstrap.servers": stages.address}), stages.topic("labels")
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    stages.send("labels", [("history", b"")])
    settings = settings_of(broker=stages.address, name=stages.name, live=True, kafka__start="latest")
    cluster, both = Cluster(settings, threading.Event()), [(topic, 0), (topic, 1)]
    assert cluster.starting_offsets(both[:1], is_new=False) == {both[0]: 0}
    assert cluster.starting_offsets(both[:1]) == {both[0]: 1}
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_for(lambda: cluster.topics([topic])[topic].partition_count == 2, "the partition")
    stages.send("labels", [(str(n), b"") for n in range(20)])
    assert cluster.starting_offsets(both) == {both[0]: 1, both[1]: 0}


def test_the_injectors_waiting_labels_survive_a_kill_and_a_lost_disk(stages_with):
    stages = stages_with(live=True, delay="fixed:1d")
    stages.start("inject")
    stages.await_log("inject", "Delaying")
    stages.send("truth", [("waiting", {"label": "cat"}), ("due", {"label": "dog", "time": "2001-01-01T00:00:00Z"})])
    stages.await_(lambda: read_topic(stages.address, stages.topic("labels")), "the label that is due")
    stages.stop("inject")
    stages.start("inject#2")
    stages.send("truth", [("due too", {"label": "eel", "time": "2001-01-01T00:00:00Z"})])
    stages.await_(lambda: len(read_topic(stages.address, stages.topic("labels"))) > 1, "the next")
    assert sorted(record.key() for record in read_topic(stages.address, stages.topic("labels"))) == [b"due", b"due too"]

    stages.kill("inject#2")
    stages.settings["delay"] = "none"
    stages.start("inject#3")
    stages.await_(
        lambda: b"waiting" in {r.key() for r in read_topic(stages.address, stages.topic("labels"))}, "the rest"
    )


@pytest.mark.slow
def test_a_live_run_starts_at_the_latest_and_takes_a_new_budget_but_no_new_model(stages_with):
    stages = stages_with(live=True, kafka__start="latest")
    stages.send("images", [("history", picture(0))])
    stages.start("learn")
    stages.await_log("learn", "Predicting")
    stages.send("images", [("new", picture(1))])
    stages.send("labels", [("history", {"label": "cat"})])
    stages.await_rows("predictions", 1)
    stages.start("learn#2")
    assert_refused(stages.refusal("learn#2"), "Another Lookback process")
    stages.kill("learn#2")
    stages.stop("learn")

    stages.settings |= {"budget": 2, "strategy": "er", "wait": "20d"}
    stages.send("labels", [("new", {"label": "cat"})])  # Before the join has ever run.
    stages.start("join", "learn")
    stages.await_rows("updates", 1)
    stages.stop("join", "learn")
    assert [row["id"] for row in rows(stages.out, "predictions") + rows(stages.out, "labels")] == ["new", "new"]
    changes = json.loads((stages.out / "run.json").read_text())["changes"]
    assert [(c["setting"], c["from"], c["to"]) for c in changes] == [
        ("budget", "1", "2"),
        ("strategy", "edr", "er"),
        ("wait", "7776000s", "1728000s"),
    ]
    stages.settings["model.hidden"] = 8
    stages.start("learn")
    assert_refused(stages.refusal("learn"), "model.hidden is 64 there and 8 here")


def test_a_recording_leaves_out_the_ambiguous_labels_of_a_reused_id(stages_with, tmp_path):
    stages = stages_with()
    for seed, label in [(0, "first"), (1, "ambiguous"), (0, "corrected")]:
        stages.send("images", [("a", picture(seed))])
        stages.send("labels", [("a", {"label": label})])
    settings = settings_of(broker=stages.address, name=stages.name, live=True)
    with recording(settings, tmp_path / "recording", None, None, threading.Event()) as (folder, _):
        assert pq.read_table(folder / "labels.parquet")["label"].to_pylist() == ["first", "corrected"]


def test_a_recording_notes_a_conflict_that_comes_after_its_last_image(stages_with, tmp_path):
    stages = stages_with()
    stages.send("images", [("a", picture(0))])
    stages.send("labels", [("a", {"label": "first"})])
    until = times.now()
    wait_for(lambda: times.now() > until + 1000, "the next millisecond, by which Kafka dates records")
    stages.send("images", [("a", picture(1)), ("b", picture(2))])
    stages.send("labels", [("a", {"label": "ambiguous"}), ("b", {"label": "later"})])
    settings = settings_of(broker=stages.address, name=stages.name, live=True)
    with recording(settings, tmp_path / "recording", None, until, threading.Event()) as (folder, stretch):
        assert pq.read_table(folder / "labels.parquet")["label"].to_pylist() == ["first"]
        assert (stretch.images, stretch.left_out) == (1, 1)


def test_answers_from_the_desk_go_by_the_topic_and_outlive_a_kill(stages_with):
    stages = stages_with(live=True, model__classifier="lda")
    stages.start("join", "learn")
    stages.await_log("learn", "Predicting")
    stages.send("images", [(f"photo {n}", picture(n, n % 2)) for n in range(40)])
    stages.await_(lambda: (found := Listing.read(stages.out)) and len(found.chosen + found.audits) == 40, "the queue")
    desk = Desk(stages.out)
    given = [
        Given(one.id, one.id, "ab"[int(one.id[6:]) % 2]) for one in desk.hand_out(Listing.read(stages.out), 10, "ann")
    ]
    desk.answer(given[:5], "ann")
    stages.kill("learn")
    desk.answer(given[5:], "ann")
    stages.start("learn")
    stages.await_rows("labels", 10)
    stages.stop("learn", "join")
    assert sorted((row["id"], row["label"]) for row in rows(stages.out, "labels")) == sorted(one[1:3] for one in given)
    assert sorted(row["id"] for row in rows(stages.out, "asks")) == sorted(one.id for one in given)
    assert open_run(stages.out).summary()["audits"] == 2
    listing = Listing.read(stages.out)
    assert sum(offer.is_shown for offer in listing.chosen + listing.audits) == 30
