"""The bytes that Kafka and the join hold for each 3 MB photo, sent by name and sent whole.

    python -m benchmarks.references [--photos 100]

A watcher sends the same photos from object storage and from a folder. The join's store is measured while all of them
wait, and Kafka's logs once each has its label. Needs Java and SeaweedFS.
"""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
from confluent_kafka import Consumer, KafkaException, TopicPartition
from PIL import Image

from harness.object_store import ObjectStore
from harness.stages import Stages, running
from lookback._launch.local_broker import Broker, free_port

_PARTITIONS = 4


def photo(number: int) -> bytes:
    """Noise, which like a real JPEG file does not compress."""
    pixels = np.random.default_rng(number).integers(0, 256, (1500, 1700, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def records(stages: Stages, topic: str) -> int:
    consumer = Consumer({"bootstrap.servers": stages.address, "group.id": "measure", "log_level": 0})
    try:
        if stages.topic(topic) not in consumer.list_topics(timeout=30).topics:
            return 0
        partitions = [TopicPartition(stages.topic(topic), number) for number in range(_PARTITIONS)]
        return sum(consumer.get_watermark_offsets(partition, 30)[1] for partition in partitions)
    except KafkaException:  # A new topic has no leaders at first.
        return 0
    finally:
        consumer.close()


def size(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.glob(pattern) if path.is_file())


def measure(broker: Broker, store: ObjectStore, folder: Path, data: str | Path, count: int) -> tuple[int, int]:
    """The bytes in the logs of all the run's topics, and in all files of the join's store."""
    labels = Path(tempfile.mkdtemp(dir=folder), "labels.csv")
    with Stages(broker.address, labels.parent, watch=True, data=data, labels=labels, partitions=_PARTITIONS) as stages:
        stages.environment = store.variables()
        stages.start("produce", "join")
        stages.await_(lambda: records(stages, "changelog") >= count, "the photos to wait", 200)
        stages.stop("join")  # It then writes out what it holds in memory.
        waiting = size(stages.disk("join"), "**/*")
        labels.write_text("file,label\n" + "".join(f"{number}.jpg,{number % 3}\n" for number in range(count)))
        stages.start("join")
        stages.await_(lambda: records(stages, "labeled") >= count, "the labeled photos", 200)
        stages.stop("produce", "join")
        return size(folder / "broker/data", f"{stages.name}.*/*.log"), waiting


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=100)
    count = parser.parse_args().photos
    with (
        tempfile.TemporaryDirectory() as name,
        ObjectStore(Path(name, "store")) as store,
        running(Broker(Path(name, "broker"), free_port())) as (broker,),
    ):
        (local := Path(name, "photos")).mkdir()
        prefix = store.new_prefix()
        for number in range(count):
            (local / f"{number}.jpg").write_bytes(data := photo(number))
            store.put(f"{prefix}/{number}.jpg", data)
        print(f"{count} photos of {size(local, '*') / count:,.0f} bytes. Bytes for each:")
        print(f"{'':8}{'Kafka':>12}{'join':>12}{'both':>12}")
        for way, place in {"by name": prefix, "whole": local}.items():
            kafka, join = (total / count for total in measure(broker, store, Path(name), place, count))
            print(f"{way:8}{kafka:12,.0f}{join:12,.0f}{kafka + join:12,.0f}", flush=True)


if __name__ == "__main__":
    main()
