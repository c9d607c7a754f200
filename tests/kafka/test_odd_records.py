"""No record stops a stage, whatever its codec, headers or topic."""

import asyncio
import json
import threading

import aiokafka
import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_IMAGE_BYTES
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.topics import prepare_topics
from tests.support import picture, rows, settings_of, wait_for

CODECS = ("gzip", "snappy", "lz4", "zstd")
DEEP = b'{"label": %s}' % (b"[" * 1000 + b"]" * 1000)
CAT = b'{"label": "cat"}'


class NotUtf8(str):
    def encode(self, *_):
        return b"\xff\xfe"


def send_batch(stages, topic, records, codec=0):
    """Write (key, value, headers, timestamp) in one batch. Ordinary clients refuse to write some of these."""

    async def send():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=stages.address) as producer:
            batch = producer.create_batch()
            batch._builder = _DefaultRecordBatchBuilderPy(2, codec, 0, -1, -1, -1, 1 << 30)
            for key, value, headers, timestamp in records:
                batch.append(key=key.encode(), value=value, headers=headers, timestamp=timestamp)
            await (await producer.send_batch(batch, stages.topic(topic), partition=0))

    asyncio.run(send())


def test_a_batch_too_large_to_unpack_is_rejected_and_the_next_is_read(stages_with):
    stages = stages_with()
    cluster = Cluster(settings_of(broker=stages.address, name=stages.name, live=True, partitions=1), threading.Event())
    (partition,) = prepare_topics(cluster)["images"].partitions
    for batch in ({"before": 1}, {"huge": 101_000_000, "beside": 1}, {"after": 1}):
        send_batch(stages, "images", [(id_, bytes(size), [], None) for id_, size in batch.items()], codec=4)
    records = []
    with Reader(cluster, "learner", {partition: 0}) as reader:
        wait_for(lambda: records.extend(reader.poll(0.1)) or reader.has_reached({partition: 4}), "the records", 30)
    assert [(one.offset, one.key) for one in records] == [(0, b"before"), (1, None), (2, None), (3, b"after")]
    with pytest.raises(BadRecordError, match="too large to decompress"):
        wire.read_image(records[1])


def test_every_codec_and_odd_record_has_its_outcome(stages_with):
    stages = stages_with(live=True, partitions=2, delay="none")
    stages.start("join", "learn", "inject")
    stages.await_log("inject", "Delaying")
    labeled, rejected = set(), set()
    for number, codec in enumerate(CODECS, 1):
        config = {"compression.type": codec, "message.max.bytes": 100 << 20}
        large = picture(0) + bytes(5 << 20)
        images = [(f"{codec} labels", picture(0) + bytes(999)), (f"{codec} truth", large)]
        stages.send("images", [*images, (f"{codec} huge", bytes(MAX_IMAGE_BYTES + 1))], **config)
        for topic in ("labels", "truth"):
            stages.send(topic, [(f"{codec} {topic}", CAT + b" " * (2 << 20))], **config)
        # aiokafka frames snappy as Java does, which librdkafka does not.
        send_batch(stages, "images", [(f"{codec} java", picture(0) + bytes(99_999), [], None)], number)
        send_batch(stages, "truth", [(f"{codec} java", CAT + b" " * 99_999, [], None)], number)
        labeled |= {f"{codec} labels", f"{codec} truth", f"{codec} java"}
        rejected.add((f"{codec} huge", "too_large"))

    odd = {
        "name": ([("a", b""), (NotUtf8(), b"")], None, "malformed"),
        "mark": ([("mark", b"end"), ("run", b"7")], None, "malformed"),
        "ancient": ([], -(2**61), "bad_time"),
        "nulls": ([("time", None), ("source", None), ("a", b"1"), ("a", None)], None, None),
        "nul\0": ([], None, None),
    }
    for topic, value in {"images": picture(0), "labels": CAT, "truth": CAT}.items():
        records = [(f"{topic} {name}", value, headers, stamp) for name, (headers, stamp, _) in odd.items()]
        send_batch(stages, topic, [(f"{topic} before", value, [], None), *records], codec=4)
        rejected |= {(f"{topic} {name}", reason) for name, (_, _, reason) in odd.items() if reason}
        other, paired = ("labels", CAT) if topic == "images" else ("images", picture(0))
        stages.send(other, [(f"{topic} {name}", paired) for name in ("before", "nulls", "nul\0")])
        labeled |= {f"{topic} {name}" for name in ("before", "nulls", "nul\0")}

    for topic in ("labels", "truth", "rerouted", "rejected"):
        stages.send(topic, [(f"deep {topic}", DEEP)])
        rejected.add((f"deep {topic}", "malformed"))
    rejection = {"id": [1], "kind": "label", "stage": "a", "reason": "expired", "detail": "", "origin": ""}
    stages.send("rejected", [("foreign", json.dumps(rejection))])
    stages.send("labeled", [("long", b"", {"label": "x" * 999}), ("stranger", b"junk", {"label": "cat"})])
    rejected |= {("foreign", "malformed"), ("long", "malformed"), ("stranger", "unknown_image")}
    stages.await_rows("labels", len(labeled))
    stages.await_rows("rejected", len(rejected))

    stages.stop("join")
    stages.send("changelog", [("junk", b"junk"), ("1", b"1", {"format": "1"})])
    stages.start("join")
    stages.send("images", [("last", picture(0))])
    stages.send("labels", [("last", CAT)])
    stages.await_rows("labels", len(labeled) + 1)
    stages.stop("join", "learn", "inject")
    assert {row["id"] for row in rows(stages.out, "labels")} == labeled | {"last"}
    assert {(row["id"], row["reason"]) for row in rows(stages.out, "rejected")} == rejected
    assert stages.log("join").count("which the join did not write") == 2
