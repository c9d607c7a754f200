"""An image that the topics have no room for is rejected by name, and every stage goes on."""

import json
import threading

import numpy as np
import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic, ResourceType

from harness.audit import read_topic
from lookback.core.errors import LookbackError
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.wire import Outgoing
from tests.producers.http.support import Served
from tests.support import encoded, picture, rows, settings_of

LIMIT = 100_000


def noise(side, seed=0):
    return encoded(np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8))


def make_topics(stages, *topics):
    """As an administrator does, before Lookback's first start."""
    admin = AdminClient({"bootstrap.servers": stages.address})
    policies = {topic: "compact" if topic == "changelog" else "delete" for topic in topics}
    new = [
        NewTopic(stages.topic(topic), 2, config={"max.message.bytes": str(LIMIT), "cleanup.policy": policy})
        for topic, policy in policies.items()
    ]
    for answer in admin.create_topics(new).values():
        answer.result()


def rejections(stages):
    return sorted((row["id"], row["stage"], row["reason"]) for row in rows(stages.out, "rejected"))


@pytest.mark.slow
def test_a_replay_rejects_the_image_and_its_label_and_keeps_its_batches_within_the_limit(stages_with, tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.png": noise(120, n) for n in range(20)} | {"a/large.png": noise(200)}
    for name, data in files.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).write_bytes(data)
    stages = stages_with(data=tmp_path / "photos", delay="fixed:1", partitions=2)
    make_topics(stages, "images", "labeled", "changelog")
    stages.finish("run")
    assert rejections(stages) == [("a/large.png", "producer", reason) for reason in ("image_rejected", "too_large")]
    assert len(rows(stages.out, "predictions")) == len(rows(stages.out, "labels")) == 20
    assert "--shrink" in stages.log("run") and "max.message.bytes" in stages.log("run")


def test_the_watcher_and_the_server_reject_an_image_that_a_later_topic_has_no_room_for(broker, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (photos / "large.png").write_bytes(noise(200))
    (photos / "small.png").write_bytes(picture(0))
    with Served(broker, tmp_path / "stages", data=photos, partitions=2, files__settle="10ms") as stages:
        make_topics(stages, "changelog")
        stages.start("serve")
        (tmp_path / "labels.csv").write_text("id,label\nlarge.png,cat\n")
        stages.settings |= {"watch": True, "labels": tmp_path / "labels.csv"}
        stages.start("produce")
        stages.await_health()
        status, answer = stages.call("/images?id=posted", noise(200))
        assert status == 413
        assert all(words in json.dumps(answer) for words in ("too_large", "posted", stages.topic("changelog")))
        assert stages.call("/images?id=posted", picture(1))[0] == 202
        stages.await_log("produce", "'large.png' (too_large)")
        stages.await_log("produce", "(image_rejected)")
        stages.await_(lambda: len(read_topic(broker, stages.topic("images"))) >= 2, "the small images")
        stages.stop("serve", "produce")
        assert {record.key() for record in read_topic(broker, stages.topic("images"))} == {b"small.png", b"posted"}
        rejections = [json.loads(record.value()) for record in read_topic(broker, stages.topic("rejected"))]
        assert [(n["id"], n["reason"]) for n in rejections] == [
            ("large.png", r) for r in ("too_large", "image_rejected")
        ]

        stages.settings["files.shrink"] = 64  # The remedy needs no change to the file.
        stages.start("produce")
        stages.await_(lambda: read_topic(broker, stages.topic("labels")), "the label of the shrunk image")
        assert len(read_topic(broker, stages.topic("images"))) == 3


def test_the_join_passes_on_the_label_of_an_image_that_it_cannot_carry(stages_with):
    stages = stages_with(live=True, partitions=2)
    make_topics(stages, "images", "changelog", "rerouted")
    stages.start("join", "learn")
    # These fit `images` only because they are compressed. CRC32 puts some on another worker's partition.
    flat = encoded(np.zeros((400, 400, 3), np.uint8), "BMP")
    large = [f"large-{n}" for n in range(6)]
    stages.send("images", [(id_, flat) for id_ in large], **{"compression.type": "gzip"})
    # The largest image that is let through, with the longest id and source.
    longest, source = "é" * 512, {"source": b"\xff" * 1024}
    stages.send("images", [(longest, picture(1).ljust(LIMIT - 8192, b"x"), source)])
    stages.send("images", [("waits", noise(160))])
    stages.send("labels", [(id_, {"label": "𝄞" * 256}) for id_ in (*large, longest)])
    stages.await_rows("labels", 7)
    changelog = stages.address, stages.topic("changelog")
    stages.await_(lambda: any(b"waits" in record.key() for record in read_topic(*changelog)), "the waiting image")

    stages.stop("join")
    admin = AdminClient({"bootstrap.servers": stages.address})
    lower = ConfigEntry("max.message.bytes", "70000", incremental_operation=AlterConfigOpType.SET)
    labeled = ConfigResource(ResourceType.TOPIC, stages.topic("labeled"), incremental_configs=[lower])
    admin.incremental_alter_configs([labeled])[labeled].result()
    stages.start("join")
    stages.send("labels", [("waits", {"label": "cat"})])
    stages.await_rows("labels", 8)
    stages.await_(lambda: {row[0] for row in rejections(stages)} >= {*large, "waits"}, "the rejections")
    stages.stop("join", "learn")
    assert {row[1:] for row in rejections(stages)} == {("join", "too_large")}
    assert {row["id"] for row in rows(stages.out, "labels")} == {*large, longest, "waits"}
    pairs = read_topic(stages.address, stages.topic("labeled"))
    assert {pair.key().decode() for pair in pairs if pair.value()} == {longest}


def test_a_record_that_the_broker_refuses_among_others_is_explained(stages_with):
    stages = stages_with()
    make_topics(stages, "images", "labeled")
    cluster = Cluster(settings_of(broker=stages.address), threading.Event())
    for place in range(0, 40, 10):
        sender = Sender(cluster)
        with pytest.raises(LookbackError, match=r"images refused a record as too large.*kafka.max_message_bytes"):
            for n in range(40):
                sender.send(stages.topic("labeled"), Outgoing(b"%d" % n, b"", []), track=True)
                sender.send(stages.topic("images"), Outgoing(b"%d" % n, bytes(LIMIT * (n == place)), []))
            sender.flush()
