"""A client of a live run, for the races that offer it more photos than it can take."""

import io
import itertools
import time

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition
from PIL import Image

from benchmarks.races.race import require
from harness.stages import Stages, rows

_TINTS = ((1, 0.5, 0.5), (0.5, 1, 0.5), (0.5, 0.5, 1))
_KINDS = 60


def photo(size: tuple[int, int], rng: np.random.Generator, tint: tuple[float, ...] = (1, 1, 1)) -> bytes:
    """Smooth shapes with grain, which gives it the two bits a pixel or so of a camera's file."""
    shapes = Image.fromarray((rng.integers(20, 235, (12, 16, 3)) * tint).astype(np.uint8)).resize(size)
    grain = rng.integers(0, 14, (size[1], size[0], 1), np.uint8)
    Image.fromarray(np.asarray(shapes) + grain).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


class Camera:
    """No two of its files have the same bytes, so that no cache helps."""

    def __init__(self, stages: Stages, size: tuple[int, int] = (640, 480)) -> None:
        rng, config = np.random.default_rng(0), {"bootstrap.servers": stages.address, "log_level": 0}
        self.files = [photo(size, rng, _TINTS[number % 3]) for number in range(_KINDS)]
        self.sent, self._stages = 0, stages
        self._partitions = range(stages.settings.get("partitions", 4))
        self._producer, self._consumer = Producer(config), Consumer(config | {"group.id": "camera"})

    def close(self) -> None:
        self._consumer.close()

    def send(self, count: int, label_every: int = 0) -> None:
        for number in range(self.sent, self.sent + count):
            file = self.files[number % _KINDS] + b"%d" % number
            self._producer.produce(self._stages.topic("images"), file, str(number), number % len(self._partitions))
            if label_every and number % label_every == 0:
                self._producer.produce(self._stages.topic("labels"), b'{"label": %d}' % (number % 3), str(number))
        self.sent += count
        require(not self._producer.flush(60), "Kafka did not take the photos")

    def predicted(self) -> int:
        partitions = (TopicPartition(self._stages.topic("predictions"), number) for number in self._partitions)
        return sum(self._consumer.get_watermark_offsets(partition, 10)[1] for partition in partitions)

    def rate_until(self, total: int) -> float:
        """Predictions a second, over the middle three fifths of those that are still to come."""
        readings = [(time.perf_counter(), self.predicted())]
        while readings[-1][1] < total:
            require(readings[-1][0] - readings[0][0] < 600, "some photos have no prediction")
            time.sleep(0.1)
            readings.append((time.perf_counter(), self.predicted()))
        steps = [now for before, now in itertools.pairwise(readings) if now[1] > before[1]]
        first = readings[0][1]
        start, end = (next(s for s in steps if s[1] >= first + share * (total - first)) for share in (0.2, 0.8))
        return (end[1] - start[1]) / (end[0] - start[0])

    def rate(self, count: int) -> float:
        self.send(count)
        return self.rate_until(self.sent)

    def require_each_predicted_once(self) -> None:
        ids = sorted(int(row["id"]) for row in rows(self._stages.out, "predictions"))
        require(ids == list(range(self.sent)), "a photo was lost or doubled")
