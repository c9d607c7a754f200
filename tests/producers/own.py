"""Writes small folders and files such as users have, and says what Lookback makes of them."""

import csv
import struct
import zlib

from lookback.producers.datasets.load import load_dataset
from lookback.producers.replay.plan import make_plan
from tests.support import picture, settings_of


def write_photos(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(picture(number, number % 2))
    return folder


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def claiming(width, height):
    """A PNG whose header claims this size."""
    header = b"IHDR" + struct.pack(">II", width, height) + picture(0)[24:29]
    return picture(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture(0)[33:]


def load(data, **values):
    return load_dataset(settings_of(data=data, **values))


def plan_of(data, **values):
    return make_plan(load(data, **values), settings_of(data=data, **values))


def labels_of(dataset, split="train"):
    split = getattr(dataset, split)
    return {id_: dataset.classes[n] if n >= 0 else None for id_, n in zip(split.ids, split.labels, strict=True)}


def rejections(dataset):
    return {(rejection.id, rejection.reason) for rejection in dataset.rejections}


def names(dataset):
    return [dataset.classes[label] if label >= 0 else None for label in dataset.train.labels]
