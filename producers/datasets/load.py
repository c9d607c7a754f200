"""Finds the data set that `--data` names."""

import logging
import socket
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from lookback.core.errors import LookbackError
from lookback.core.formats.recording import is_recording
from lookback.core.plugins.loading import parse_spec
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector
from lookback.producers.datasets.dataset import Dataset, Split, as_files
from lookback.producers.datasets.folder_tree import list_folder
from lookback.producers.datasets.folders import read_folder
from lookback.producers.datasets.huggingface import holds_parquet, read_parquet_folder
from lookback.producers.datasets.idx import holds_idx, read_idx_folder
from lookback.producers.datasets.iterables import read_iterable
from lookback.producers.datasets.manifest import read_manifest
from lookback.producers.datasets.mirror import with_local_copies
from lookback.producers.datasets.recordings import read_recording
from lookback.producers.injector.delays import is_recorded
from lookback.producers.photos import is_photo

logger = logging.getLogger(__name__)

_FASHION = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
_SILENCE_S = 5


def load_dataset(settings: Settings, stop: threading.Event | None = None) -> Dataset:
    """Reading many photos takes a while, and raises `StoppedError` once `stop` is set."""
    collector = Collector(settings := with_local_copies(settings, stop), stop)
    data, path = settings.data, Path(settings.data).expanduser()
    if data == "sample" or data in _TORCHVISION:
        return _ready_made(settings, lambda: _by_name(data))
    try:
        if path.is_dir():
            return _from_folder(path, settings, collector)
        is_file = path.exists()
    except OSError as error:
        raise LookbackError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if is_file:
        if is_photo(PurePath(path.name)):
            raise LookbackError(f"{path} is a single photo. Give --data the folder that holds the photos.")
        _refuse_folder_settings(settings, "a manifest", "give the manifest a column named source")
        return read_manifest(path, settings, collector)
    if (spec := parse_spec(data, {})).is_plugin:
        _refuse_folder_settings(settings, "an iterable", "give each item a source")
        return read_iterable(spec, settings, collector)
    raise LookbackError(
        f"There is no folder or file {path}. Give --data a folder of photos, a manifest, file.py:function, "
        f"or one of: sample, {', '.join(_TORCHVISION)}."
    )


def _from_folder(folder: Path, settings: Settings, collector: Collector) -> Dataset:
    if is_recording(folder):
        return read_recording(folder, settings, collector)
    if holds_parquet(folder):
        return replace(_ready_made(settings, lambda: read_parquet_folder(folder)), notes=_parquet_notes(folder))
    if holds_idx(folder):
        return _ready_made(settings, lambda: read_idx_folder(folder))
    if (top := list_folder(folder)).count():
        return read_folder(top, settings, collector)
    raise LookbackError(
        f"{folder} holds no data set. It needs photos (JPEG, PNG, WebP, TIFF or BMP), a train.parquet in Hugging "
        "Face's layout, or IDX files (train-images-idx3-ubyte and train-labels-idx1-ubyte, gzipped or not)."
    )


def _parquet_notes(folder: Path) -> list[str]:
    others = sorted(path.name for path in folder.glob("*.parquet") if path.stem.split("-")[0] not in ("train", "test"))
    taken = "Parquet in Hugging Face's layout, taking train for the stream and any test for the holdout set"
    return [taken, f"Left out as other splits: {', '.join(others):.200}"] if others else [taken]


def _ready_made(settings: Settings, read: Callable[[], Dataset]) -> Dataset:
    """A data set that comes with its labels, has no times, and is held in memory."""
    unfit = {"--labels": settings.labels, "--shrink": settings.files.shrink, "--delay recorded": is_recorded(settings)}
    if flag := next((flag for flag, given in unfit.items() if given), None):
        raise LookbackError(
            f"{flag} is for a folder of photos, a manifest or an iterable, and {settings.data} is a ready-made "
            "data set. Drop it, or give --data your own images."
        )
    _refuse_folder_settings(settings, "a ready-made data set", "give --data your own images")
    dataset = read()
    if not dataset.classes or not len(dataset.train):
        raise LookbackError(f"{settings.data} has no labeled training images. Check that its files are complete.")
    return dataset


def _refuse_folder_settings(settings: Settings, kind: str, remedy: str) -> None:
    if settings.files.source_folders:
        raise LookbackError(
            f"files.source_folders is for a folder of photos, and {settings.data} is {kind}. Drop it, and {remedy}."
        )
    if settings.files.folders:
        raise LookbackError(f"files.folders is for a folder of photos, and {settings.data} is {kind}. Drop it.")


def _by_name(name: str) -> Dataset:
    if name == "sample":
        return read_idx_folder(Path(__file__).parents[1] / "sample", _FASHION)
    cache = user_cache_path("lookback") / "data"
    if name == "cifar10":
        parts = {split: _download(name, cache, train=split == "train") for split in ("train", "test")}
        train, test = (
            Split.numbered(split, as_files(part.data), np.array(part.targets, np.int64))
            for split, part in parts.items()
        )
        return Dataset(parts["train"].classes, train, test)
    folder = cache / _TORCHVISION[name] / "raw"
    if not any(folder.glob("t10k-labels-idx1-ubyte*")):  # This file is downloaded last.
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

    def load(self, settings: Settings, stop: threading.Event) -> Dataset:
        times = settings.order == "recorded", is_recorded(settings) and settings.wait
        limit = settings.limit if parse_spec(settings.data, {}).is_plugin else None
        key = (settings.data, settings.labels, settings.columns, settings.files.model_dump_json(), times, limit)
        self._held[key] = dataset = self._held.pop(key, None) or load_dataset(settings, stop)
        if len(self._held) > self._size:
            del self._held[next(iter(self._held))]
        return dataset
