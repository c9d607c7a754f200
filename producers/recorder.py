"""Copies a stretch of a live run's images, and their labels, from Kafka into a recording.

The times that a replay keeps are those at which the records were written: a label that is dated Monday and sent
on Friday taught the live model nothing before Friday.
"""

import contextlib
import json
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka.admin import OffsetSpec

from lookback.core import times
from lookback.core.errors import BadRecordError, LookbackError, StoppedError
from lookback.core.events import Image, Label, digest
from lookback.core.formats.recording import FORMAT, RECORDING_FILE
from lookback.core.image_bytes import Reference
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, TopicInfo, listed_offsets
from lookback.core.kafka.reader import Reader
from lookback.core.labels import class_changes
from lookback.core.objects import Objects
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.recordings import SCHEMAS

logger = logging.getLogger(__name__)

Event = TypeVar("Event", Image, Label)

_GROUP_BYTES, _ROW_BYTES = 32 << 20, 500
_REPORT_S = 5


@dataclass
class Stretch:
    images: int = 0
    labeled: int = 0
    left_out: int = 0
    first: int = times.FOREVER
    last: int = -times.FOREVER
    """`first` and `last` are the times at which the first and the last image came."""


@contextlib.contextmanager
def recording(
    settings: Settings, out: Path, since: int | None, until: int | None, stop: threading.Event
) -> Iterator[tuple[Path, Stretch]]:
    """Record into a draft folder and yield it, so that the caller may add files. `out` appears whole or not at all."""
    if out.is_file() or any(out.glob("*")):
        raise LookbackError(f"{out} is in use. Give --out a new or empty folder.")
    draft = out.absolute().with_name(f".{out.absolute().name}-{times.now()}")
    recorder = _Recorder(Cluster(settings, stop), since or 0, times.FOREVER if until is None else until)
    try:
        draft.mkdir(parents=True)
        recorder.copy_into(draft)
        yield draft, recorder.stretch
        draft.replace(out)
    except OSError as error:
        raise LookbackError(f"Cannot write {out}: {error.strerror or error}. Give another --out.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class _Recorder:
    def __init__(self, cluster: Cluster, since: int, until: int) -> None:
        self._cluster, self._since, self._until = cluster, since, until
        self.stretch = Stretch()
        self._objects = Objects(cluster.settings, cluster.stop)
        self._refusals: dict[str, str] = {}
        """For each reason why a named object could not be fetched, the first such message."""
        self._labels: dict[str, list[tuple[int, Label]]] = {}
        """For each image that is recorded, its labels with the times at which they came."""
        self._came: dict[str, int] = {}
        self._digests: dict[str, int] = {}
        self._reuses: dict[str, list[range]] = {}
        """For each id that other bytes came under, the spans of time in which its labels are ambiguous."""

    def copy_into(self, folder: Path) -> None:
        settings, stretch = self._cluster.settings, self.stretch
        names = [settings.topic("images"), settings.topic("labels")]
        topics = self._cluster.topics(names)
        if missing := [name for name in names if name not in topics]:
            raise LookbackError(f"Kafka at {settings.broker} has no topic {missing[0]}. Check --name.")
        _write(folder, "images", self._image_rows(topics[names[0]]))
        if not stretch.images:
            remedy = " ".join(self._refusals.values()) or "Check --since and --until."
            raise LookbackError(f"{names[0]} holds no image from that time. {remedy}")
        # A label may come before its image, by as much as the wait.
        for came, label in self._read(topics[names[1]], wire.read_label, stretch.first - settings.wait_length):
            if any(came in span for span in self._reuses.get(label.id, ())):
                stretch.left_out += 1
            elif label.id in self._labels:
                self._labels[label.id].append((came, label))
        _write(folder, "labels", self._label_rows())
        if not stretch.labeled:
            raise LookbackError(
                f"None of the {stretch.images:,} images has a label yet. Record later, or from earlier."
            )
        about = {"format": FORMAT, "topics": names, "images": stretch.images, "labeled": stretch.labeled}
        delays = [min(came for came, _ in found) - self._came[id_] for id_, found in self._labels.items() if found]
        about |= {"median_delay_s": max(median(delays), 0) / times.SECOND, "budget": float(settings.updates_per_tick)}
        moments = {"first": stretch.first, "last": stretch.last, "recorded": times.now()}
        about |= {name: times.format_time(moment) for name, moment in moments.items()}
        (folder / RECORDING_FILE).write_text(json.dumps(about, indent=2), encoding="utf-8")

    def _image_rows(self, topic: TopicInfo) -> Iterator[tuple[Any, ...]]:
        stretch = self.stretch
        # Labels are recorded to the topic's end, so a conflict after `until` can still make them ambiguous.
        for came, image in self._read(topic, wire.read_image, self._since):
            if isinstance(image.data, Reference) and (image.id in self._labels or came <= self._until):
                try:
                    image = image._replace(data=self._objects.fetch(image.data))
                except BadRecordError as error:
                    self._leave_out(error)
                    stretch.left_out += came <= self._until
                    continue
            if image.id in self._labels:
                self._note_again(image.id, came, is_same=digest(bytes(image.data)) == self._digests[image.id])
                stretch.left_out += came <= self._until
            elif came <= self._until:
                self._labels[image.id], self._came[image.id] = [], came
                self._digests[image.id] = digest(bytes(image.data))
                stretch.images += 1
                stretch.first, stretch.last = min(stretch.first, came), max(stretch.last, came)
                yield image.id, came, image.time, image.source, image.data

    def _leave_out(self, error: BadRecordError) -> None:
        if error.reason not in self._refusals:
            self._refusals[error.reason] = str(error)
            logger.warning("Leaving out each image that is like this one: %s", error)

    def _note_again(self, id_: str, came: int, is_same: bool) -> None:
        """Other bytes under an id make the labels that follow ambiguous, until its first image comes again.

        The recorder goes by when records were written. The learner goes by their dates and by the order in which it
        reads them, so the two can differ over a label that is backdated or close to the conflict.
        """
        if not is_same:
            self._reuses.setdefault(id_, []).append(range(came, times.FOREVER))
        elif id_ in self._reuses:
            self._reuses[id_] = [range(span.start, min(span.stop, came)) for span in self._reuses[id_]]

    def _label_rows(self) -> Iterator[tuple[Any, ...]]:
        """A row for each label that changed its image's class."""
        for labels in self._labels.values():
            arrivals = sorted(labels, key=lambda pair: pair[0])
            changes = list(class_changes(((label.time, label.label), (came, label)) for came, label in arrivals))
            last = -times.FOREVER
            for came, label in changes:
                last = max(came, last + 1)  # Kafka's times are in milliseconds, and a tie would lose the order.
                yield label.id, last, label.time, label.label
            self.stretch.left_out += len(labels) - len(changes)
            self.stretch.labeled += bool(changes and changes[-1][1].label)

    def _read(
        self, topic: TopicInfo, read: Callable[[wire.Incoming], Event], since: int
    ) -> Iterator[tuple[int, Event]]:
        """The events that were written to the topic since then, each with the time at which it was written."""
        cluster, ends = self._cluster, self._cluster.end_offsets(topic.partitions)
        spec = OffsetSpec.for_timestamp(max(since // 1000, 0))
        found = cluster.patiently(lambda: listed_offsets(cluster.ask_offsets(topic.partitions, spec)))
        starts = {partition: ends[partition] if offset < 0 else offset for partition, offset in found.items()}
        report_at = time.monotonic() + _REPORT_S
        with Reader(cluster, "learner", starts) as reader:
            while not reader.has_reached(ends):
                if cluster.stop.is_set():
                    raise StoppedError
                if time.monotonic() > report_at:
                    report_at = time.monotonic() + _REPORT_S
                    left = sum(max(end - reader.positions[partition], 0) for partition, end in ends.items())
                    logger.info("Reading %s, with %s records to go", topic.name, f"{left:,}")
                for record in reader.poll(0.2):
                    if wire.is_watermark(record):
                        raise LookbackError(f"{topic.name} holds a replay. Give the --name of a live run.")
                    came = record.timestamp_ms * 1000
                    if since <= came and record.offset < ends[record.topic, record.partition]:
                        try:
                            yield came, read(record)
                        except BadRecordError:
                            id_ = (record.key or b"").decode(errors="replace")
                            is_wanted = came <= self._until if read is wire.read_image else id_ in self._labels
                            self.stretch.left_out += is_wanted


def _write(folder: Path, table: str, rows: Iterator[tuple[Any, ...]]) -> None:
    schema = SCHEMAS[table]
    with (
        (folder / f"{table}.parquet").open("wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        while group := _next_row_group(rows):
            writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))


def _next_row_group(rows: Iterator[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += _ROW_BYTES + len(row[-1] or "")
        if size > _GROUP_BYTES:
            break
    return group
