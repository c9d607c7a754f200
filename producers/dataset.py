"""A labeled data set, as the replay plan needs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

UNLABELED = -1


@dataclass(frozen=True, eq=False)
class Split:
    ids: Sequence[str]
    images: Sequence[bytes]
    """Each image as a file."""
    labels: NDArray[np.int64]
    """Each image's place in `Dataset.classes`, or `UNLABELED`."""

    @classmethod
    def numbered(cls, name: str, images: Sequence[bytes], labels: NDArray[np.int64]) -> "Split":
        """Name images by their row, which unlike a stored file name says nothing of their class."""
        return cls([f"{name}-{row:06d}" for row in range(len(images))], images, labels)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: NDArray[np.int64]) -> "Split":
        listed = rows.tolist()
        return Split([self.ids[row] for row in listed], [self.images[row] for row in listed], self.labels[rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: Sequence[str]
    train: Split
    test: Split | None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, which stays the same wherever the files are kept."""
        hashed = xxh3_128(repr(list(self.classes)).encode())
        for split in filter(None, (self.train, self.test)):
            hashed.update(split.labels.astype("<i8").tobytes())
            for image in split.images:
                hashed.update(image)
        return hashed.hexdigest()


def as_files(pixels: NDArray[np.uint8]) -> list[bytes]:
    """Wrap grey (n, height, width) or color (n, height, width, 3) pixels as PGM or PPM files.

    These are lossless, open in any image library, and cost next to nothing to write and read.
    """
    header = b"P%d\n%d %d\n255\n" % (5 if pixels.ndim == 3 else 6, pixels.shape[2], pixels.shape[1])
    return [header + image.tobytes() for image in pixels]
