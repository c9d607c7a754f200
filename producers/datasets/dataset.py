"""A labeled data set, as the replay plan needs it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_128

from lookback.core.events import Rejection
from lookback.producers.datasets.lazy_images import LazyImages

UNLABELED = -1

T = TypeVar("T")


class Change(NamedTuple):
    """A label as it was recorded, or with None its withdrawal."""

    delay: int
    label: str | None


@dataclass(frozen=True, eq=False)
class Split:
    ids: Sequence[str]
    images: Sequence[bytes] | LazyImages
    """Each image as a file. The user's own are read on demand, which may raise `BadRecordError`."""
    labels: NDArray[np.int64]
    """Each image's index in `Dataset.classes`, or `UNLABELED`."""
    times: Sequence[int] | None = None
    """The recorded times, if the replay is to keep them."""
    sources: Sequence[str | None] | None = None
    history: Sequence[tuple[Change, ...]] | None = None
    """Each image's labels in turn, under `--delay recorded`."""

    @classmethod
    def numbered(cls, name: str, images: Sequence[bytes], labels: NDArray[np.int64]) -> "Split":
        """Name images by their row, which unlike a stored file name says nothing of their class."""
        return cls([f"{name}-{row:06d}" for row in range(len(images))], images, labels)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: NDArray[np.int64]) -> "Split":
        listed = rows.tolist()

        def picked(column: Sequence[T]) -> list[T]:
            return [column[row] for row in listed]

        return Split(
            picked(self.ids),
            self.images.take(listed) if isinstance(self.images, LazyImages) else picked(self.images),
            self.labels[rows],
            self.times and picked(self.times),
            self.sources and picked(self.sources),
            self.history and picked(self.history),
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: Sequence[str]
    train: Split
    test: Split | None
    rejections: Sequence[Rejection] = ()
    """Files and labels that cannot be used. A replay reports them in its first tick."""
    warnings: Sequence[str] = ()
    """Warnings about the data, each to be logged once."""
    repeated_images: int = 0
    """How often an image was listed again."""
    label_rows: Counter[str] = field(default_factory=Counter)
    """The rows of a label file or manifest by `count_roles`, and as `unusable` those that fit no usable image."""
    notes: Sequence[str] = ()
    """What was decided in reading it, a line each."""
    has_class_folders: bool = False
    holdout_flags: str = ""
    """What to type so that the folders of the holdout set join the stream."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, which stays the same wherever and in whichever spelling the files are kept."""
        hashed = xxh3_128(repr(list(self.classes)).encode())
        for split in filter(None, (self.train, self.test)):
            hashed.update(split.labels.astype("<i8").tobytes())
            if isinstance(split.images, LazyImages):
                hashed.update(b"".join(split.images.digests()))
                hashed.update(orjson.dumps([split.ids, split.times, split.sources, split.history], default=tuple))
            else:
                for image in split.images:
                    hashed.update(image)
        for rejection in self.rejections:
            hashed.update(orjson.dumps([rejection.id, rejection.kind, rejection.reason]))
        return hashed.hexdigest()


def as_files(pixels: NDArray[np.uint8]) -> list[bytes]:
    """Wrap grey (n, height, width) or color (n, height, width, 3) pixels as PGM or PPM files.

    These are lossless, open in any image library, and cost next to nothing to write and read.
    """
    header = b"P%d\n%d %d\n255\n" % (5 if pixels.ndim == 3 else 6, pixels.shape[2], pixels.shape[1])
    return [header + image.tobytes() for image in pixels]
