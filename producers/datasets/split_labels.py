"""Finds the label files that lie among photos with no class folders, such as train.csv or test/metadata.jsonl."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from lookback.core.errors import BadRecordError
from lookback.producers.datasets.folder_names import HOLDOUT_WORDS, TRAIN_WORDS, split_name, telling_words
from lookback.producers.datasets.folder_tree import Folder
from lookback.producers.label_formats.matching import Matcher
from lookback.producers.label_formats.rows import LabelFileRow

_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".parquet"}
_LABEL_WORDS = {"label", "labels", "metadata", "annotations", "coco", "ground", "truth", "groundtruth"}
_KNOWN_FILES = ("_classes.csv", "observations.csv")
"""Those of Roboflow and Camtrap DP."""
_MAY_BE_ONE = re.compile("|".join([*_LABEL_WORDS, *TRAIN_WORDS, *HOLDOUT_WORDS, *_KNOWN_FILES]), re.IGNORECASE)
"""A quick first test, as there may be a text file for each photo."""


class LabelFile(NamedTuple):
    folder: Folder
    name: str
    split: str | None
    """The split that its name gives, by `kind_of_split`."""

    @property
    def path(self) -> Path:
        return self.folder.path / self.name

    @property
    def id(self) -> str:
        return self.folder.id_of(self.name)


def kind_of_split(word: str) -> str:
    """
    >>> [kind_of_split(word) for word in ("training", "testing", "validation")]
    ['train', 'test', 'val']
    """
    return "train" if word in TRAIN_WORDS else "test" if word in HOLDOUT_WORDS[:3] else "val"


def label_files_in(folders: Iterable[Folder]) -> list[LabelFile]:
    """The files that are named as label files usually are."""
    found = []
    for folder in folders:
        for name in folder.other_files:
            if _MAY_BE_ONE.search(name.rpartition("/")[2]) and (file := PurePath(name)).suffix.lower() in _SUFFIXES:
                split = split_name(file.stem)
                rest = set(split.rest if split else telling_words(file.stem))
                if name in _KNOWN_FILES or ((split or rest) and rest <= _LABEL_WORDS):
                    found.append(LabelFile(folder, name, split and kind_of_split(split.word)))
    return found


def within(rows: Iterable[LabelFileRow], file: LabelFile, top: Folder, ids: Sequence[str]) -> Iterator[LabelFileRow]:
    """The rows with the ids that they mean among those under `top`, since another split may use the same names."""
    matcher, known = Matcher(), set(ids)
    for id_ in ids:
        matcher.add(id_)
    for row in rows:
        if (name := file.folder.id_of(row.name)) not in known:
            name = top.id_of(row.name)
            with contextlib.suppress(BadRecordError):  # The collector rejects it by name.
                name = matcher.match(row.name, row.from_studio)
        yield row._replace(name=name)
