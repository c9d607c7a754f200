"""Computes a frozen backbone's features for each image of a sweep once, on all cores. The runs then share them."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from lookback._sweeps.jobs import DATASETS_HELD, Job
from lookback.core.errors import BadRecordError, LookbackError
from lookback.learner.model.encoders.feature_cache import FeatureCache
from lookback.learner.model.model import Model
from lookback.producers.datasets.dataset import Split
from lookback.producers.datasets.load import DatasetCache
from lookback.producers.replay.plan import make_plan

logger = logging.getLogger(__name__)

_CHUNK = 32
_LOG_EVERY = 2000


def extract_features(jobs: Sequence[Job], folder: Path, stop: threading.Event) -> None:
    groups: dict[object, list[Job]] = {}
    for job in jobs:
        encoder = job.settings.model.model_dump_json(include={"backbone", "side", "range", "quantize"})
        groups.setdefault((encoder, job.fingerprint), []).append(job)
    datasets, threads = DatasetCache(DATASETS_HELD), torch.get_num_threads()
    for group in groups.values():
        settings = group[0].settings
        with contextlib.suppress(LookbackError):  # This group's runs will report the error. Other groups go on.
            model = Model(settings.model_copy(update={"threads": None}), features=FeatureCache(folder))
            dataset = datasets.load(settings, stop)
            logger.info("Computing the features of %s with %s", settings.data, settings.model.backbone)
            with contextlib.closing(model.feature_cache):
                done: set[tuple[bool, str]] = set()
                for job in group:
                    plan = make_plan(dataset, job.settings)
                    for split in filter(None, (plan.stream, plan.holdout)):
                        _extract(model, split, done, split is plan.holdout and bool(dataset.test), stop)
    torch.set_num_threads(threads)


def _extract(model: Model, split: Split, done: set[tuple[bool, str]], is_test: bool, stop: threading.Event) -> None:
    rows = [row for row, id_ in enumerate(split.ids) if (is_test, id_) not in done]
    for start in range(0, len(rows), _CHUNK):
        if stop.is_set():
            return
        decoded, chunk = [], rows[start : start + _CHUNK]
        for _, decode in model.encoder.decode_each(_readable(split, chunk)):
            with contextlib.suppress(BadRecordError):  # The runs will reject this image.
                decoded.append(decode())
        for row in chunk:
            done.add((is_test, split.ids[row]))
            if len(done) % _LOG_EVERY == 0:
                logger.info("%s images have their features", f"{len(done):,}")
        model.encoder.encode(decoded)


def _readable(split: Split, rows: list[int]) -> Iterator[bytes]:
    for row in rows:
        with contextlib.suppress(BadRecordError):
            yield split.images[row]
