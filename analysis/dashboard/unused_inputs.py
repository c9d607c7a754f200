"""The tables `rejected` and `expired` as one list, without the photos that were mended and then predicted."""

from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lookback.analysis.dashboard.paging import Page, Row, paged
from lookback.core.events import EXPIRED, EXPIRY_REASONS, TOO_LATE
from lookback.core.formats.parts import open_part, part_numbers, part_paths, read_part, rereading

_PAGE = 10
_MENDABLE = ("undecodable", "unreadable", "too_large")
"""After these reasons, a sound file may still come under the same id."""
NO_REASON = "The wait ran out."
"""The detail shown for a row of `expired` in format 1, which stores no reason."""

Reason = tuple[str, str]
"""The kind of an input, and why it was not used."""


class UnusedInputs:
    """Remembers each part's counts, so that a page reads only the parts that it shows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._counts: dict[Path, Counter[Reason]] = {}
        self._forget_rejections()

    def _forget_rejections(self) -> None:
        self._counts = {path: counts for path, counts in self._counts.items() if path.parent.name == "expired"}
        self._damaged: dict[str, list[tuple[Path, Reason]]] = {}
        """For each image that may yet be mended, the part and the reason of each rejection."""
        self._mended: dict[Path, set[str]] = {}
        self._mended_rows = self._searched = 0

    @rereading
    def page(self, reason: Reason | None, end: int | None) -> dict[str, Any]:
        self._update()
        counts: Counter[Reason] = Counter()
        for own in self._counts.values():
            counts.update(own)
        found = paged(counts[reason] if reason else counts.total(), end, _PAGE, lambda page: self._read(reason, page))
        return found | {"reasons": [(*key, n) for key, n in counts.most_common() if n], "mended": self._mended_rows}

    def _update(self) -> None:
        paths = [path for table in ("expired", "rejected") for path in part_paths(self._folder, table)]
        for merged in self._counts.keys() - paths:
            if self._counts.pop(merged, None) is not None and merged.parent.name == "rejected":
                self._forget_rejections()
        for path in paths:
            if path in self._counts:
                continue
            rows = _rows(path)
            groups = rows.group_by(["kind", "cause"]).aggregate([([], "count_all")]).to_pylist()
            self._counts[path] = Counter({(row["kind"], row["cause"]): row["count_all"] for row in groups})
            for row in rows.filter(_is_mendable(rows)).select(["id", "cause"]).to_pylist():
                self._damaged.setdefault(row["id"], []).append((path, ("image", row["cause"])))
                self._searched = min(self._searched, part_numbers(path)[0] - 1)
        if self._damaged:
            self._find_mended()

    def _find_mended(self) -> None:
        """A prediction mends only the rejections up to its own checkpoint. A later one is about another file."""
        first = min(part_numbers(own[0][0])[0] for own in self._damaged.values())
        ids = pa.array(list(self._damaged), pa.string())
        for part in part_paths(self._folder, "predictions"):
            if (number := part_numbers(part)[1]) < first or number <= self._searched:
                continue
            with open_part(part, "predictions") as file:
                predicted = file.read(["id"])["id"]
            for id_ in predicted.filter(pc.is_in(predicted, ids)).to_pylist():
                for path, reason in self._damaged.pop(id_, ()):
                    if part_numbers(path)[0] <= number:
                        self._mended.setdefault(path, set()).add(id_)
                        self._counts[path][reason] -= 1
                        self._mended_rows += 1
            self._searched = number

    def _read(self, reason: Reason | None, page: Page) -> list[Row]:
        found: list[Row] = []
        skip = page.skip
        for path in sorted(self._counts, key=lambda path: (part_numbers(path), path.parent.name), reverse=True):
            count = self._counts[path][reason] if reason else self._counts[path].total()
            if count > skip and len(found) < page.size:
                rows, mended = _rows(path), pa.array(list(self._mended.get(path, ())), pa.string())
                rows = rows.filter(pc.invert(pc.and_(_is_mendable(rows), pc.is_in(rows["id"], mended))))
                if reason:
                    rows = rows.filter(pc.and_(pc.equal(rows["kind"], reason[0]), pc.equal(rows["cause"], reason[1])))
                found += rows[: count - skip][len(found) - page.size :].to_pylist()[::-1]
            skip = max(skip - count, 0)
        return [
            {"id": row["id"], "kind": row["kind"], "reason": row["cause"]}
            | {"detail": row.get("detail") or EXPIRY_REASONS.get(row["reason"], NO_REASON)}
            for row in found
        ]


def _rows(path: Path) -> pa.Table:
    """A part of either table, with the reason that the page shows in the column `cause`."""
    rows = read_part(path, table := path.parent.name)
    if table == "rejected":
        return rows.append_column("cause", rows["reason"])
    is_late = pc.equal(rows["reason"], TOO_LATE).fill_null(False)
    return rows.drop_columns("time").append_column("cause", pc.if_else(is_late, TOO_LATE, EXPIRED))


def _is_mendable(rows: pa.Table) -> pa.ChunkedArray:
    is_image = pc.and_(pc.equal(rows["kind"], "image"), rows["id"].is_valid())
    return pc.and_(is_image, pc.is_in(rows["cause"], pa.array(_MENDABLE))).fill_null(False)
