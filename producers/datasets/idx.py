"""Reads a folder of IDX files, the layout of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import LookbackError
from lookback.producers.datasets.dataset import Dataset, Split, as_files

_SPLITS = {"train": "train", "test": "(t10k|test)"}


def holds_idx(folder: Path) -> bool:
    return any(_find(folder, split, kind) for split in _SPLITS for kind in ("images", "labels"))


def read_idx_folder(folder: Path, names: Sequence[str] | None = None) -> Dataset:
    """Read the training files, and the test files if there are any. Without `names`, classes are numbers."""
    splits = ["train", "test"] if _find(folder, "test", "images") or _find(folder, "test", "labels") else ["train"]
    arrays = {split: _read_pair(folder, split) for split in splits}
    numbers = np.unique(np.concatenate([labels for _, labels in arrays.values()]))
    read = {
        split: Split.numbered(split, as_files(pixels), np.searchsorted(numbers, labels))
        for split, (pixels, labels) in arrays.items()
    }
    return Dataset([names[n] if names else str(n) for n in numbers], read["train"], read.get("test"))


def _find(folder: Path, split: str, kind: str) -> Path | None:
    pattern = re.compile(rf"([^.].*-)?{_SPLITS[split]}-{kind}[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE)
    found = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name) and path.is_file())
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        raise LookbackError(
            f"{folder} has several files of {split} {kind}: {', '.join(path.name for path in found)}. "
            "Keep one data set in a folder."
        )
    return found[0] if found else None


def _read_pair(folder: Path, split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    images, labels = _find(folder, split, "images"), _find(folder, split, "labels")
    if images is None or labels is None:
        missing = "images-idx3" if images is None else "labels-idx1"
        name = f"{'train' if split == 'train' else 't10k'}-{missing}-ubyte"
        raise LookbackError(f"{folder} has IDX files, but no {name} or {name}.gz. Add that file.")
    pixels, numbers = _read_array(images, dimensions=3), _read_array(labels, dimensions=1)
    if len(pixels) != len(numbers):
        raise LookbackError(
            f"{images} has {len(pixels):,} images, but {labels} has {len(numbers):,} labels. "
            "Use files from the same data set."
        )
    return pixels, numbers


def _read_array(path: Path, dimensions: int) -> NDArray[np.uint8]:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{1 + dimensions}I", content)
        values = np.frombuffer(content, np.uint8, offset=4 * (1 + dimensions))
        if magic != 0x800 + dimensions:
            raise ValueError(f"it is not an IDX file of bytes in {dimensions} dimensions")
        if len(values) != math.prod(shape):
            raise ValueError(f"its header promises {math.prod(shape):,} values, and it has {len(values):,}")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise LookbackError(f"Cannot read {path}: {error}. Download or copy it again.") from None
    return values.reshape(shape)
