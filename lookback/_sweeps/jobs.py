"""Turns a grid into checked jobs, each named by a hash of everything that affects its results."""

import logging
import re
import threading
from typing import Any, NamedTuple

from lookback._sweeps.grid import Grid
from lookback.analysis.sweeps.sweep import as_assignments
from lookback.core.errors import LookbackError, StoppedError
from lookback.core.plugins.loading import parse_spec
from lookback.core.settings.identity import identity_hash, replay_identity
from lookback.core.settings.loading import departures
from lookback.core.settings.schema import Settings
from lookback.learner.asking.choosers import make_chooser
from lookback.learner.strategies.built_in import make_strategy
from lookback.producers.datasets.load import DatasetCache
from lookback.producers.datasets.reading import doubts, log_reading
from lookback.producers.injector.delays import Delays
from lookback.producers.replay.plan import make_plan

logger = logging.getLogger(__name__)

DATASETS_HELD = 4


class Job(NamedTuple):
    name: str
    values: dict[str, Any]
    settings: Settings
    fingerprint: str
    """The hash of the job's data."""

    def __str__(self) -> str:
        return as_assignments(self.values | {"seed": self.settings.seed})


def run_name(settings: Settings, fingerprint: str) -> str:
    """Changed data or plug-in code gives a new name, so the cell runs again and nothing need be deleted."""
    asking = f"-ask{settings.ask.share:g}-{_short_name(settings.ask.choose)}" if settings.ask.share else ""
    tag = identity_hash(replay_identity(settings, fingerprint))
    return f"{_short_name(settings.strategy)}{asking}-seed{settings.seed}-{tag}"


def _short_name(spec: str) -> str:
    return re.sub(r"[^\w-]", "_", parse_spec(spec, {}).name.rpartition(":")[2])


def request_hash(settings: Settings, data_label: str) -> str:
    """Tells cells apart as `run_name` does, but by the data's label, so that no data need be read."""
    files = departures(settings, 0, ("labels", "columns", "files"))
    return identity_hash(replay_identity(settings, data_label) | files)


def make_jobs(grid: Grid, stop: threading.Event) -> list[Job]:
    """Check every cell as far as can be done without running it.

    Jobs are ordered by seed, so that a sweep stopped early has whole pairs to compare.
    """
    datasets = DatasetCache(DATASETS_HELD)
    jobs: dict[str, Job] = {}
    described: set[str] = set()
    warned: set[str] = set()
    for values in grid.combinations():
        if stop.is_set():
            raise StoppedError
        try:
            per_seed = [grid.settings(values, seed) for seed in grid.seeds]
            make_strategy(per_seed[0])
            make_chooser(per_seed[0].ask.choose)
            if not per_seed[0].ask.share and any(name.startswith("ask.") for name in grid.axes):
                raise LookbackError("Without ask.share every image gets its label. Add one, such as ask.share = 0.1.")
            dataset = datasets.load(per_seed[0], stop)
            plan = make_plan(dataset, per_seed[0])
            Delays(per_seed[0], plan.ticks)
            if dataset.fingerprint not in described:
                described.add(dataset.fingerprint)
                log_reading(dataset)
                for warning in (*dataset.warnings, *doubts(dataset, plan.stream, per_seed[0])):
                    if warning not in warned:
                        warned.add(warning)
                        logger.warning("%s", warning)
        except LookbackError as error:
            place = f"In the cell with {as_assignments(values)}: " if values else ""
            raise LookbackError(f"{place}{error}") from None
        for settings in per_seed:
            job = Job(run_name(settings, dataset.fingerprint), values, settings, dataset.fingerprint)
            if (twin := jobs.setdefault(job.name, job)) is not job:
                raise LookbackError(
                    f"The cells with {as_assignments(twin.values)} and with {as_assignments(values)} "
                    "would be the same run. Remove one from the grid."
                )
    return sorted(jobs.values(), key=lambda job: job.settings.seed)
