"""A run's tables summed up by time, class and source, in a size that does not grow with the stream.

The learner adds each checkpoint's rows and saves the result, so the dashboard opens at once on any run. The saved file
is only a cache: parts that it does not cover are read from the tables.

Classes have today's names. Merging two classes changes which old answers were right, so the sums then start over.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.analysis.dashboard.blind_sample import BlindSample
from lookback.analysis.dashboard.buckets import Buckets, Sums
from lookback.analysis.dashboard.source_lookup import KnownSources, SourceLookup, id_hashes
from lookback.analysis.dashboard.sources import Sources
from lookback.analysis.runs.actions import commands
from lookback.analysis.runs.parts import Part, read_parts
from lookback.analysis.runs.renames import Rename, renamed, renames_in
from lookback.core.accuracy import are_correct
from lookback.core.events import EXPIRED, TOO_LATE, UNFAMILIAR
from lookback.core.formats.parts import dropped_rows, is_stub, open_part, part_numbers, part_paths, read_part, rereading
from lookback.core.formats.view_files import OVERVIEW_FILE, read_view, write_view
from lookback.core.times import FOREVER

IMAGES, ESTIMATED, ESTIMATES, LABELED, CORRECT, TRUTHS, TRUE = range(7)
"""The rows of `by_image`.

By predicted class: the images, how many of them have an accuracy estimate, and the sum of those estimates.
By standing label: the labeled images, and how many were predicted correctly.
In the first column: the images with a truth, and how many were predicted correctly.
"""
WITH_NOVELTY, NOVEL, UNKNOWN = range(3)
"""The rows of `by_novelty`: the images that have a novelty, the unfamiliar ones, and those answered as unknown."""
WINDOWS, POOL, BUDGET, DOUBTED = range(4)
"""The rows of `by_learner`.

They are the number of `metrics` windows, the sums of their pool sizes and budget used, and the number of windows whose
estimate could not be trusted.
"""
DELAY_EDGES_S = 2 ** (np.arange(-16, 105) / 4)
"""The edges of the delay histogram. They run from 62 ms to two years, with four bins for each doubling."""
_NO_CLASS = 0
"""The column of an image with no prediction, or with no label."""
TABLES = ("actions", "expired", "predictions", "truth", "labels", "metrics", "updates", "rejected")
"""The order in which tables are added. Each may need what the earlier ones have said."""
_PARTS_AT_ONCE, _ROWS_AT_ONCE = 200, 500_000
"""How much of the tables one checkpoint reads while the sums start over, so that the learner never stalls."""
_MOST_LISTED, _MOST_REASONS = 20, 200


class Overview:
    def __init__(self, folder: Path | None = None, known_sources: KnownSources | None = None) -> None:
        self._folder, self._known_sources = folder, known_sources
        self._clear()

    def _clear(self) -> None:
        self.is_behind = False
        """Whether the sums have started over, and do not cover every part yet."""
        self.through: dict[str, int] = dict.fromkeys(TABLES, 0)
        """The number of the last part that has been added, for each table."""
        self.classes: list[str | None] = [None]
        """The class name of each column of `by_image`."""
        self.by_image, self.by_novelty, self.by_learner = Buckets(7), Buckets(3), Buckets(4)
        self.sources, self._lookup = Sources(), self._folder and SourceLookup(self._folder, self._known_sources)
        self.answered = np.zeros(1, np.int64)
        """For each column: the images with that standing label that got an answer."""
        self.blind = BlindSample()
        self.renames: list[Rename] = []
        self.delays = np.zeros(len(DELAY_EDGES_S) + 1, np.int64)
        self.counts: Counter[str] = Counter()
        self.reasons: Counter[tuple[str, str]] = Counter()
        """Rejected and expired inputs, by kind and reason."""
        self.rejected: list[dict[str, Any]] = []
        self.expired: list[dict[str, Any]] = []
        self.actions: list[dict[str, Any]] = []
        """These three lists hold the last few rows of their tables, oldest first."""
        self.span: list[int] = []
        """The times of the first and the last window of `metrics`."""
        self.latest: dict[str, int | None] = {"unlearned": None, "archived": None}
        """From the last row of `metrics`."""
        self.expired_until: int | None = None
        """The time of the newest image that has expired."""
        self._expired_hashes: NDArray[np.int64] | None = None
        """The sorted hashes of the expired images' ids. They are read only once a label may belong to one."""

    @classmethod
    def read(cls, folder: Path, known_sources: KnownSources | None = None) -> Self:
        """The overview as the learner last saved it. Empty and behind if there is none, or it lacks some sums."""
        overview, saved = cls(folder, known_sources), read_view(folder / OVERVIEW_FILE)
        if not saved or saved.keys() != overview._saved().keys():
            overview.is_behind = True
            return overview
        for name in ("by_image", "by_novelty", "by_learner"):
            getattr(overview, name).load(saved.pop(name))
        overview.sources = Sources(**saved.pop("sources"))
        overview.delays, overview.counts = np.array(saved.pop("delays")), Counter(saved.pop("counts"))
        overview.answered = np.array(saved.pop("answered"))
        overview.reasons = Counter({(kind, reason): count for kind, reason, count in saved.pop("reasons")})
        overview.blind, overview.renames = BlindSample(**saved.pop("blind")), [Rename(*r) for r in saved.pop("renames")]
        vars(overview).update(saved)
        return overview

    @classmethod
    def up_to_date(cls, folder: Path, known_sources: KnownSources | None = None) -> Self:
        """The saved overview, with any newer parts added."""
        overview = cls.read(folder, known_sources)
        overview.catch_up()
        return overview

    def write(self, folder: Path) -> int:
        return write_view(folder / OVERVIEW_FILE, self._saved())

    def _saved(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")} | {
            "by_image": self.by_image.saved(),
            "by_novelty": self.by_novelty.saved(),
            "by_learner": self.by_learner.saved(),
            "sources": self.sources.saved(),
            "reasons": [(*key, count) for key, count in self.reasons.items()],
            "blind": self.blind.saved(),
            "renames": [tuple(rename) for rename in self.renames],
        }

    def mistakes(self) -> dict[str, int]:
        """For each class, the images with that standing label that were answered with another class."""
        right = self.by_image.whole[CORRECT]
        return {
            name: int(answered - (right[column] if column < len(right) else 0))
            for column, (name, answered) in enumerate(zip(self.classes, self.answered, strict=False))
            if name is not None
        }

    def add(self, number: int, tables: Mapping[str, pa.Table]) -> None:
        """Add one checkpoint's rows. Its parts must be in the folder already."""
        if self.is_behind or ("actions" in tables and self._merges(tables["actions"])):
            self.catch_up(whole=False)
            return
        for name in filter(tables.__contains__, TABLES):
            if number > self.through[name]:  # Catching up may have read it already.
                self._add(name, number, tables[name], tables.get("predictions"))

    @rereading
    def catch_up(self, whole: bool = True) -> None:
        """Add the parts that are not covered yet: all of them, or as many as one checkpoint can afford."""
        assert self._folder
        parts = {table: {part_numbers(path): path for path in part_paths(self._folder, table)} for table in TABLES}
        ends = {table: {0, *(last for _, last in found)} for table, found in parts.items()}
        if any(self.through[table] not in ends[table] for table in TABLES):
            self._clear()  # The parts were merged since, or the file came from another copy of the run. Start over.
        new_actions = [path for (_, last), path in parts["actions"].items() if last > self.through["actions"]]
        if self.classes[1:] and new_actions and self._merges(_read(new_actions, "actions")):
            self._clear()
        for stub in filter(is_stub, list(parts["predictions"].values())[:1]):
            self._note_dropped(stub, list(parts["predictions"].values())[1:2])
        self.is_behind, parts_read, rows_read = True, 0, 0
        for table, found in parts.items():
            for (first, last), path in found.items():
                if last <= self.through[table]:
                    continue
                if not whole and (parts_read >= _PARTS_AT_ONCE or rows_read >= _ROWS_AT_ONCE):
                    return
                predictions = None
                if table == "truth" and self.renames:
                    beside = [
                        one for (start, end), one in parts["predictions"].items() if start <= last and first <= end
                    ]
                    predictions = _read(beside, "predictions")
                self._add(table, last, rows := read_part(path, table), predictions)
                parts_read, rows_read = parts_read + 1, rows_read + len(rows)
        self.is_behind = False
        if self._lookup:
            self._lookup.clear()

    def _note_dropped(self, stub: Path, first_kept: list[Path]) -> None:
        """Sums that were made before rows were dropped stay whole. New ones cover only the images that are left."""
        with open_part(stub, "predictions") as file:
            self.counts["dropped"] = dropped_rows(file)
        if not self.through["predictions"]:
            self.counts["left_out"] = self.counts["dropped"]
            self.counts["kept_since"] = int(_times(_read(first_kept, "predictions")["time"]).min(initial=FOREVER))

    def _add(self, table: str, number: int, rows: pa.Table, predictions: pa.Table | None) -> None:
        """`predictions` are those of the same checkpoints. After a rename, rows of `truth` are scored against them."""
        self.through[table] = number
        if self.counts["left_out"] and table in ("labels", "expired"):
            rows = rows.filter(_times(rows["image_time" if table == "labels" else "time"]) >= self.counts["kept_since"])
        self.counts[table] += len(rows)
        if len(rows) and table != "updates":
            rows = renamed(table, rows, self.renames)
            if table == "truth" and self.renames and predictions is not None:
                rows = _scored_again(rows, renamed("predictions", predictions, self.renames))
            getattr(self, f"_add_{table}")(rows)

    def _merges(self, actions: pa.Table) -> bool:
        """Whether these actions merge two classes that both have sums."""
        names = set(self.classes)
        for _, old, new in renames_in(actions.drop_columns("time").to_pylist()):
            if old in names:
                if new in names:
                    return True
                names ^= {old, new}
        return False

    def _add_predictions(self, rows: pa.Table) -> None:
        sums: Sums = {IMAGES: 1, ESTIMATED: _values(rows["estimate"].is_valid()), ESTIMATES: _values(rows["estimate"])}
        self.by_image.add(_times(rows["time"]), self._columns(rows["predicted"]), sums)
        self.blind.add_predictions(rows, self._columns)
        self.sources.add_predictions(rows)
        novelty = {
            WITH_NOVELTY: _values(rows["novelty"].is_valid()),
            NOVEL: _values(pc.greater(rows["novelty"], UNFAMILIAR)),
            UNKNOWN: _values(rows["unknown"]),
        }
        self.by_novelty.add(_times(rows["time"]), np.zeros(len(rows), np.int64), novelty)

    def _add_labels(self, rows: pa.Table) -> None:
        times, predicted = _times(rows["image_time"]), self._columns(rows["predicted"])
        # A correction or a withdrawal takes back what the replaced label had added, so only standing labels count.
        for name, sign in (("label", 1), ("replaces", -1)):
            given = (columns := self._columns(rows[name])) != _NO_CLASS
            sums: Sums = {LABELED: sign, CORRECT: sign * are_correct(predicted, columns, _NO_CLASS)[given]}
            self.by_image.add(times[given], columns[given], sums)
            answered = np.bincount(columns[given & (predicted != _NO_CLASS)], minlength=len(self.classes))
            self.answered = np.pad(self.answered, (0, len(answered) - len(self.answered))) + sign * answered
        self.blind.add_labels(rows, self._columns)
        if self.sources.sums and self._lookup:
            self.sources.add_labels(rows, self._lookup.find(rows["id"].to_pylist(), self.sources.sums))
        self._take_back_expiries(rows, times)
        delays_s = _values(rows["delay_s"])[_values(rows["revision"]) == 0]
        self.delays += np.bincount(DELAY_EDGES_S.searchsorted(delays_s), minlength=len(self.delays))

    def _take_back_expiries(self, labels: pa.Table, times: NDArray[np.int64]) -> None:
        """An expired image that has got a label since no longer counts as expired. Only a live run has such images."""
        if self.expired_until is None or self.counts["truth"] or not self._folder:
            return
        gained = _values(labels["label"].is_valid()) - _values(labels["replaces"].is_valid())
        if not (suspects := (gained != 0) & (times <= self.expired_until)).any():
            return
        if self._expired_hashes is None:
            self._expired_hashes = _expired_hashes(self._folder)
        hashes, held = id_hashes(labels["id"].filter(suspects).to_pylist()), self._expired_hashes
        count = int(gained[suspects][held.searchsorted(hashes, "right") > held.searchsorted(hashes)].sum())
        self.counts["expired"] -= count
        self.reasons["image", EXPIRED] -= count

    def _add_truth(self, rows: pa.Table) -> None:
        sums: Sums = {TRUTHS: _values(rows["correct"].is_valid()), TRUE: _values(rows["correct"])}
        self.by_image.add(_times(rows["time"]), np.zeros(len(rows), np.int64), sums)

    def _add_metrics(self, rows: pa.Table) -> None:
        self.counts.update({name: int(_values(rows[name]).sum()) for name in ("evicted", "repeated", "let_go")})
        self.latest = {name: rows[name][-1].as_py() for name in self.latest}
        # A command leaves a row in which nothing flowed, perhaps long after the stream. The charts leave it out.
        rows = rows.filter(_values(rows["images"]) + _values(rows["labels"]) + _values(rows["updates"]) > 0)
        if not len(rows):
            return
        times = _times(rows["time"])
        sums: Sums = {WINDOWS: 1, POOL: _values(rows["pool_size"]), BUDGET: _values(rows["budget_used"])}
        doubted = _values(pc.invert(rows["estimate_trusted"]))
        self.by_learner.add(times, np.zeros(len(rows), np.int64), {**sums, DOUBTED: doubted})
        self.span = [(self.span or [int(times[0])])[0], int(times[-1])]

    def _add_rejected(self, rows: pa.Table) -> None:
        for key, count in Counter(zip(rows["kind"].to_pylist(), rows["reason"].to_pylist(), strict=True)).items():
            has_room = key in self.reasons or len(self.reasons) < _MOST_REASONS
            self.reasons[key if has_room else (key[0], "other")] += count
        self.rejected = _last(self.rejected, rows.select(["id", "kind", "reason", "detail"]))

    def _add_expired(self, rows: pa.Table) -> None:
        pairs = zip(rows["kind"].to_pylist(), rows["reason"].to_pylist(), strict=True)
        self.reasons.update((kind, TOO_LATE if reason == TOO_LATE else EXPIRED) for kind, reason in pairs)
        self.expired = _last(self.expired, rows.select(["id", "kind", "reason"]))
        if len(times := _times(rows["time"].filter(pc.equal(rows["kind"], "image")))):
            self.expired_until = int(times.max(initial=self.expired_until or times[0]))
        if (held := self._expired_hashes) is not None:
            hashes = np.sort(_image_hashes(rows))
            self._expired_hashes = np.insert(held, held.searchsorted(hashes), hashes)

    def _add_actions(self, rows: pa.Table) -> None:
        actions = rows.drop_columns("time").append_column("time", [_times(rows["time"])]).to_pylist()
        for rename in renames_in(actions):
            self.classes = [rename.new if name == rename.old else name for name in self.classes]
            self.renames.append(rename)
        self.actions = commands([*self.actions, *actions])[-_MOST_LISTED:]

    def _columns(self, names: pa.ChunkedArray) -> NDArray[np.int64]:
        known = set(self.classes)
        self.classes += [name for name in names.unique().to_pylist() if name not in known]
        return np.asarray(pc.index_in(names, pa.array(self.classes, pa.string())), np.int64)


def _read(paths: Iterable[Path], table: str) -> pa.Table:
    return read_parts([Part(path, 0) for path in paths], table)


def _scored_again(truth: pa.Table, predictions: pa.Table) -> pa.Table:
    answers = predictions["predicted"].take(pc.index_in(truth["id"], predictions["id"]))
    correct = pc.if_else(truth["correct"].is_valid(), pc.equal(answers, truth["label"]).fill_null(False), None)
    return truth.drop_columns("correct").append_column("correct", correct)


@rereading
def _expired_hashes(folder: Path) -> NDArray[np.int64]:
    found = [_image_hashes(read_part(path, "expired")) for path in part_paths(folder, "expired")]
    return np.sort(np.concatenate(found))


def _image_hashes(expired: pa.Table) -> NDArray[np.int64]:
    return id_hashes(expired["id"].filter(pc.equal(expired["kind"], "image")).to_pylist())


def _times(column: pa.ChunkedArray) -> NDArray[np.int64]:
    return np.asarray(column.cast(pa.int64()).fill_null(0))


def _values(column: pa.ChunkedArray) -> NDArray[np.float64]:
    return np.asarray(column.cast(pa.float64()).fill_null(0))


def _last(earlier: list[dict[str, Any]], rows: pa.Table) -> list[dict[str, Any]]:
    return [*earlier, *rows[-_MOST_LISTED:].to_pylist()][-_MOST_LISTED:]
