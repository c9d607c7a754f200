"""Crashes at the worst moments, and damage to the topics."""

import sys
import threading
import time
import uuid

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from harness.audit import Sent, audit, read_topic
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.wire import Outgoing
from tests import chaos
from tests.support import assert_refused, picture, rows, settings_of, wait_for

SENT = {str(n): Sent(picture(n), str(n % 3)) for n in range(90)}

# A join worker that dies in the first batch that has a pair in it, after the steps that it is given.
CRASHING = """
import os, sys
from lookback.cli import app
from lookback.processors.kafka.batch import Batch

steps, send, complete, held = sys.argv.pop(1).split(","), Batch.send, Batch.complete, []
Batch.send = lambda self, outputs: held.extend(outputs)

def crash(self):
    if not held:
        return complete(self)
    for step in steps:
        if step == "output":
            send(self, held)
            self._sender.flush()
        elif step == "changelog":
            offsets = self._log_changes()
        else:
            self._store.write(offsets)
    os._exit(9)

Batch.complete = crash
app.main()
"""


def crash_then_recover(stages, *crashes):
    """Each crash meets labels of its own. Then a sound worker finishes, and the auditor looks."""
    stages.send("images", [(id_, sent.data) for id_, sent in SENT.items()])
    stages.start("learn")
    for n, steps in enumerate(crashes):
        stages.send("labels", [(id_, {"label": SENT[id_].label}) for id_ in list(SENT)[n :: len(crashes)]])
        stages.start("join", program=[sys.executable, "-c", CRASHING, steps])
        assert stages.wait("join") == 9, stages.log("join")
    stages.start("join")
    # One partition keeps its order, so once this last label is in the table, all that will ever come has.
    stages.send("images", [("last", picture(0))])
    stages.send("labels", [("last", {"label": "0"})])
    stages.await_(lambda: any(row["id"] == "last" for row in rows(stages.out, "labels")), "the last label")
    stages.stop("join", "learn")
    return audit(SENT | {"last": Sent(picture(0), "0")}, stages.address, stages.name, stages.out)


def one_partition(stages):
    admin = AdminClient({"bootstrap.servers": stages.address})
    for made in admin.create_topics([NewTopic(f"{stages.name}.{topic}", 1) for topic in ("images", "labels")]).values():
        made.result()
    return admin


@pytest.fixture
def stages(stages_with):
    stages = stages_with(live=True, partitions=1)
    stages.admin = one_partition(stages)
    return stages


def test_a_crash_after_any_step_of_the_safe_order_loses_nothing(stages):
    assert not crash_then_recover(stages, "output,changelog,table", "output,changelog", "output")
    assert len(read_topic(stages.address, f"{stages.name}.labeled")) > len(SENT) + 1  # Repeated, and counted once.


@pytest.mark.slow
def test_the_audit_fails_when_the_safe_order_is_broken(stages):
    findings = crash_then_recover(stages, "changelog")
    assert findings.keys() == {f"missing from the {part}" for part in ("topic labeled", "table labels", "archive")}


def test_the_first_records_on_a_new_topic_are_not_lost(broker):
    """With several requests in flight, about one topic in four loses some, though all are acknowledged."""
    cluster = Cluster(settings_of(broker=broker, kafka__properties={"linger.ms": 1}), threading.Event())
    senders = [Sender(cluster) for _ in range(3)]
    for topic in (f"new-{uuid.uuid4().hex}" for _ in range(15)):
        cluster.admin.create_topics([NewTopic(topic, 12)])[topic].result()
        for n in range(60):
            senders[n % 3].send(topic, Outgoing(b"%d" % n, b"", []), 11)
            time.sleep(0.0005)
        for sender in senders:
            sender.flush()
        assert cluster.end_offsets([(topic, 11)]) == {(topic, 11): 60}


def ran_a_while(stages):
    stages.send("images", [("1", picture(1)), ("2", picture(2))])
    stages.send("labels", [("1", {"label": "cat"})])
    stages.start("join", "learn")
    stages.await_rows("labels", 1)
    stages.stop("join", "learn")
    return rows(stages.out, "predictions")


def test_data_lost_to_retention_stops_each_reader(stages):
    before = ran_a_while(stages)
    stages.send("images", [("3", picture(3)), ("4", picture(4))])
    for deleted in stages.admin.delete_records([TopicPartition(f"{stages.name}.images", 0, 3)]).values():
        deleted.result()
    stages.start("join", "learn")
    for stage in ("join", "learn"):
        assert_refused(stages.refusal(stage), "from offset 2, but it now starts at 3", "retention")
    assert rows(stages.out, "predictions") == before


def test_recreated_topics_stop_each_reader(stages):
    before = ran_a_while(stages)
    names = [f"{stages.name}.{topic}" for topic in ("labeled", "changelog")]
    for deleted in stages.admin.delete_topics(names).values():
        deleted.result()
    wait_for(lambda: not set(names) & stages.admin.list_topics(timeout=10).topics.keys(), "the topics to go")
    stages.start("join", "learn")
    for stage, name in zip(("learn", "join"), names, strict=True):
        assert_refused(stages.refusal(stage), name, "recreated")
    assert rows(stages.out, "predictions") == before


@pytest.mark.slow
def test_a_replay_under_seeded_faults_ends_as_an_undisturbed_one(kafka_installed, tmp_path):
    chaos.replay(tmp_path, seed=1, kills=6)


def test_a_live_stream_under_seeded_faults_loses_and_doubles_nothing(kafka_installed, tmp_path):
    chaos.live(tmp_path, seed=1, kills=6)


MISSES_THE_BROKER_TWICE = """
import aiokafka
from lookback.cli import app
bootstrap, misses = aiokafka.AIOKafkaClient.bootstrap, [1, 2]
async def unlucky(client):
    if misses and misses.pop():
        raise aiokafka.errors.KafkaConnectionError("Unable to bootstrap")
    await bootstrap(client)
aiokafka.AIOKafkaClient.bootstrap = unlucky
app.main()
"""


def test_a_join_waits_for_a_broker_that_goes_down_as_it_starts(stages_with):
    stages = stages_with(live=True)
    stages.start("join", program=[sys.executable, "-c", MISSES_THE_BROKER_TWICE])
    stages.await_log("join", "Joining partitions")
    stages.stop("join")
