"""The images whose answer differs from their standing label, read from the table `labels`."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lookback.analysis.dashboard.paging import Page, Row
from lookback.analysis.runs.renames import Rename, renamed
from lookback.core.formats.parts import part_numbers, part_paths, read_part, rereading


@rereading
def read_mistakes(folder: Path, through: int, renames: list[Rename], label: str | None, page: Page) -> list[Row]:
    """Those that were labeled last come first. Parts after the number `through` are left out.

    With `label`, only that class's mistakes count. Only as many parts are read as the page needs.
    """
    found: list[Row] = []
    revised: dict[str, int] = {}  # The highest revision of each id that has more than one row.
    skip = page.skip
    for path in reversed(part_paths(folder, "labels")):
        if len(found) >= page.size:
            break
        if part_numbers(path)[0] > through:
            continue
        rows = renamed("labels", read_part(path, "labels"), renames)
        for id_, revision in _revisions(rows.filter(pc.greater(rows["revision"], 0))):
            revised[id_] = max(revised.get(id_, 0), revision)
        wrong = rows.filter(pc.not_equal(rows["predicted"], rows["label"]))
        if label is not None:
            wrong = wrong.filter(pc.equal(wrong["label"], label))
        standing = [at for at, (id_, revision) in enumerate(_revisions(wrong)) if revision >= revised.get(id_, 0)]
        if places := standing[::-1][skip:][: page.size - len(found)]:
            shown = wrong.select(["id", "predicted", "label", "replaces"])
            found += shown.append_column("time", wrong["image_time"].cast(pa.int64())).take(places).to_pylist()
        skip = max(skip - len(standing), 0)
    return found


def _revisions(rows: pa.Table) -> list[tuple[str, int]]:
    return list(zip(rows["id"].to_pylist(), rows["revision"].to_pylist(), strict=True))
