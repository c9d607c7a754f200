"""Finds the data set that `--data` names."""

import logging
import socket
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from lookback.core.errors import LookbackError
from lookback.core.settings import Settings
from lookback.producers.dataset import Dataset, Split, as_files
from lookback.producers.idx import holds_idx, read_idx_folder
from lookback.producers.parquet import holds_parquet, read_parquet_folder

logger = logging.getLogger(__name__)

_FASHION = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
_SILENCE_S = 5


def load_dataset(settings: Settings) -> Dataset:
    data = settings.data
    if data == "sample":
        return read_idx_folder(Path(__file__).with_name("sample"), _FASHION)
    dataset = _by_name(data) if data in _TORCHVISION else _from_folder(Path(data).expanduser())
    if not dataset.classes or not len(dataset.train):
        raise LookbackError(f"{data} has no labeled training images. Check that its files are complete.")
    return dataset


def _from_folder(folder: Path) -> Dataset:
    if not folder.exists():
        raise LookbackError(
            f"There is no folder {folder}. Give --data a folder that exists, "
            f"or one of: sample, {', '.join(_TORCHVISION)}."
        )
    if not folder.is_dir():
        raise LookbackError(f"{folder} is a file. Give --data the folder that holds the data set.")
    if holds_parquet(folder):
        return read_parquet_folder(folder)
    if holds_idx(folder):
        return read_idx_folder(folder)
    raise LookbackError(
        f"{folder} holds no data set. It needs IDX files (train-images-idx3-ubyte and "
        "train-labels-idx1-ubyte, gzipped or not) or a train.parquet in Hugging Face's layout."
    )


def _by_name(name: str) -> Dataset:
    cache = user_cache_path("lookback") / "data"
    if name == "cifar10":
        parts = {split: _download(name, cache, train=split == "train") for split in ("train", "test")}
        train, test = (
            Split.numbered(split, as_files(part.data), np.array(part.targets, np.int64))
            for split, part in parts.items()
        )
        return Dataset(parts["train"].classes, train, test)
    folder = cache / _TORCHVISION[name] / "raw"
    if not any(folder.glob("t10k-labels-idx1-ubyte*")):  # The last to be fetched.
        _download(name, cache, train=True)
    return read_idx_folder(folder, _FASHION if name == "fashion-mnist" else None)


def _download(name: str, cache: Path, train: bool) -> Any:
    from torchvision import datasets  # Takes seconds, so only when needed.

    logger.info("Getting %s with torchvision, into %s", name, cache)
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_S)  # Torchvision sets none, and would wait for ever.
    try:
        return getattr(datasets, _TORCHVISION[name])(cache, train=train, download=True)
    except (OSError, RuntimeError) as error:
        raise LookbackError(
            f"Cannot download {name}: {' '.join(str(error).split())}. Check the network, "
            "or fetch the files another way and give --data their folder."
        ) from None
    finally:
        socket.setdefaulttimeout(before)


class DatasetCache:
    """Keeps the last few data sets, for many runs in one process."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: dict[object, Dataset] = {}

    def load(self, settings: Settings) -> Dataset:
        key = (settings.data, settings.labels, settings.columns, settings.files)
        self._held[key] = dataset = self._held.pop(key, None) or load_dataset(settings)
        if len(self._held) > self._size:
            del self._held[next(iter(self._held))]
        return dataset
