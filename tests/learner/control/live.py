"""A live run that is fed by hand, with a real run folder."""

import itertools
import threading
from unittest import mock

import numpy as np
from typer.testing import CliRunner

from lookback._pipeline.run_learner import attach, make_model
from lookback.cli.app import app
from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.events import Image, Labeled, digest
from lookback.core.settings.identity import settings_identity
from lookback.learner.loop import Loop
from lookback.learner.model.loading import begin, open_model
from lookback.learner.storage.folder import as_begun, claim_run
from lookback.learner.stream.ticks import Tick
from tests.support import LiveLink, settings_of


def lookback(*words):
    with mock.patch("lookback.cli.rebuild.set_up_logging"):  # It would take the log from every later test.
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


class _Script(LiveLink):
    """Hands over its ticks, then empty ones until the learner rests."""

    def __init__(self, steps, loop, rest):
        self.steps, self.loop, self.rest, self.stop = iter(steps), loop, rest, threading.Event()

    def open(self, ticks, next_tick, position, clock):
        self.indices, self.clock = itertools.count(next_tick), clock

    def next(self, wake):
        step = next(self.steps, None)
        if step is None and (not self.rest or self.loop.learner.wake_tick() is None):
            return self.stop.set()
        return Tick(next(self.indices), self.clock.steady(), *step or (), skew=self.clock.skew())


class LiveRun:
    """Each call starts the run, feeds it and stops it. As the join does, it sends a file with its first label only."""

    def __init__(self, folder, **values):
        self.folder, self.values, self.files, self._sent, self._time = folder, values, {}, set(), 0

    def feed(self, files=None, labels=None, rest=True):
        self.files |= files or {}
        self._time = now = max(times.now(), self._time + 1)
        pairs = [
            Labeled(id_, now, now, label, b"" if id_ in self._sent or label is None else self.files[id_])
            for id_, label in (labels or {}).items()
        ]
        self._sent |= {pair.id for pair in pairs if pair.data}
        images = [Image(id_, now, file, "camera") for id_, file in (files or {}).items()]
        settings = as_begun(settings_of(out=self.folder, live=True, broker="local", **self.values), self.folder)
        model = make_model(settings, self.folder)
        if settings.model.start and not self.folder.exists():
            begin(model, settings)
        with claim_run(self.folder, settings, settings_identity(settings), None) as store:
            loop = Loop(settings, store, model, Clock())
            attach(settings, store, loop)
            link = _Script([(images, []), ([], pairs)], loop, rest)
            loop.run(link, link.stop, None)
        return self

    def __call__(self, command, *words):
        return lookback(command, self.folder, *words)

    def answers(self, files):
        model, _ = open_model(self.folder, "cpu")
        scores = model.log_probabilities([model.encoder.encode_file(file, digest(file)) for file in files])
        return np.array(model.classes.names)[scores[:, : len(model.classes)].argmax(axis=1)]
