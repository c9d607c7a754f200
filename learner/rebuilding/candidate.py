"""A model that learns a run's archive from the start, in a scratch archive of its own."""

import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.settings.schema import Settings
from lookback.learner.archive import revisions
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.inputs import encode_files, read_inputs
from lookback.learner.archive.records import FILES, INPUTS, UNDONE
from lookback.learner.model.encoders.pixels import Shape
from lookback.learner.model.model import Model
from lookback.learner.storage.packing import pack
from lookback.learner.training.curriculum import Curriculum

logger = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 256
_LEAST_DRAWS, _MOST_PASSES = 40_000, 200
"""A network needs some hundreds of updates however few the labels are, so a small archive is rehearsed more."""
_LOG_S = 5


class DivergedError(LookbackError):
    pass


class Candidate:
    def __init__(self, settings: Settings, present: Model, kind: dict[str, Any] | None) -> None:
        self._settings, self._present = settings, present
        self.model = Model(settings, kind=kind)
        self.model.load_weights()
        self.model.encoder.ranges.inherit(present.encoder.ranges.found)
        classes = self.model.classes
        if not classes:  # The same places as now, since waiting images have their scores by place.
            classes.load_state_dict(present.classes.state_dict() | {"inherited": []})
        else:
            for old, new in present.classes.renames:
                if old in classes.inherited:
                    self.model.rename(old, new)
        classes.set_labels(present.classes.labels)
        classes.renames = list(present.classes.renames)
        self.archive = Archive(sqlite3.connect(""))  # SQLite keeps this database in a file that a kill removes.
        self._curriculum = Curriculum(settings, self.model, self.archive)
        self._costly: list[int] = []
        self._log_due = time.monotonic() + _LOG_S

    def copy(self, source: Archive, slots: Sequence[int], held_out: set[int]) -> None:
        """Encode the images. Those that are held out stay out of training until `learn_the_rest`."""
        encoder = self.model.encoder
        if not encoder.is_built:
            self._build(source, slots)
        is_same = encoder.recipe == self._present.encoder.recipe
        for start in range(0, len(slots), _IMAGES_AT_ONCE):
            records = source.records(slots[start : start + _IMAGES_AT_ONCE])
            some = sorted(slot for slot, record in records.items() if record.label is not None)
            inputs = read_inputs(source, encoder, some, keep=False) if is_same else encode_files(source, encoder, some)
            for slot, input_ in inputs.items():
                record = records[slot]
                self._costly += [slot] if encoder.is_worth_keeping(record.size) else []
                record.learned, record.version, record.hold = None, 0, UNDONE if slot in held_out else 0
                self.archive.add(record, None)
                self.archive.add_input(record, input_)
            self._log(f"Read {start + len(records):,} of {len(slots):,} images")
        if not len(self.archive):
            raise LookbackError(
                "The archive has no image that this model can use. Examples from an earlier version may have only "
                "features, which need the same backbone. Choose that, or wait for new labels."
            )

    def learn(self) -> None:
        count = len(self.archive)
        self._curriculum.credit += max(
            min(_LEAST_DRAWS, _MOST_PASSES * count) - self._settings.archive.passes * count, 0
        )
        self._train()

    def learn_the_rest(self) -> None:
        self.archive.write()
        revisions.confirm(self.archive, 0, [], [])
        self._train()

    def save(self, path: Path, facts: dict[str, Any]) -> None:
        """Write the file that the learner promotes. The candidate cannot be used afterwards."""
        database = self.archive.database
        self.archive.write()
        database.execute("CREATE TEMP TABLE costly (slot INTEGER PRIMARY KEY)")
        database.executemany("INSERT INTO costly VALUES (?)", zip(self._costly))
        database.execute(f"DELETE FROM {INPUTS} WHERE slot NOT IN costly")
        packed = pack(facts | {"model": self.model.state_dict()})
        database.execute("CREATE TABLE rebuilt AS SELECT ? AS state, ? AS arrays", (packed.text, packed.archive()))
        database.commit()
        database.execute("VACUUM INTO ?", [str(path)])
        with path.open("rb") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        self.archive.database.close()

    def _build(self, source: Archive, slots: Sequence[int]) -> None:
        """Take the input's shape from a large file, since an odd first image may be why the model is rebuilt."""
        sample = source.records(slots[:: max(len(slots) // _IMAGES_AT_ONCE, 1)]).values()
        for record in sorted(sample, key=lambda record: (-record.size, record.slot)):
            for file in source.read(FILES, [record.slot]).values():
                with contextlib.suppress(BadRecordError):
                    self.model.encoder.decode(file, record.digest)
                    return
        self.model.encoder.build(self._present.encoder.pixel_shape or Shape(32, 32, 3))

    def _train(self) -> None:
        while self._curriculum.has_work():
            if self._curriculum.update([], may_fill=True).is_refused:
                raise DivergedError(
                    "The new model's loss is not finite. Add --set model.learning_rate with a lower one."
                )
            self._log(f"Made {self.model.version:,} updates")
        self.model.settle()

    def _log(self, text: str) -> None:
        if time.monotonic() >= self._log_due:
            logger.info("%s", text)
            self._log_due = time.monotonic() + _LOG_S
