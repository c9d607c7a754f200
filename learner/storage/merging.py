"""Which Parquet parts are merged or dropped as they age, and the file that takes their place.

Checkpoints are grouped by number into blocks of a few sizes. Once a block is over, its parts are merged in each table.
So all tables share the ends of their blocks, and a row is rewritten at most once for each size.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from lookback.core.errors import DamagedRunError
from lookback.core.formats.parts import (
    KEPT_WHOLE,
    dropped_rows,
    is_stub,
    open_part,
    part_name,
    part_numbers,
    read_part,
    table_of,
)
from lookback.core.formats.tables import SCHEMAS
from lookback.learner.storage import parts

BLOCKS = (64, 1024, 16_384, 131_072, 1_048_576)
"""At a checkpoint every 5 s: 5 minutes, 85 minutes, a day, a week and two months."""
LAG = 32
"""The parts of this many last checkpoints stay, so that a reader who follows the run keeps its place."""
_MOST_ROWS, _MOST_PARTS = 1_000_000, 1024
_BLOCKS_KEPT = 4
"""Retention drops whole parts, so a block that spans over a quarter of it is not merged."""


class Listed(NamedTuple):
    """A part, as the checkpoint lists it."""

    name: str
    rows: int
    time: int | None
    """When its last rows were written, on the steady clock. None in a replay."""


class Merge(NamedTuple):
    """Neighbouring parts of one table, and the part that replaces them."""

    old: Sequence[Listed]
    new: Listed


def due_merges(listed: Sequence[Listed], last: int, keep: int | None) -> list[Merge]:
    """What to merge once the checkpoint `last` is saved, the oldest first. `listed` is in order by name.

    >>> listed = [Listed(part_name("labels", number), 10, None) for number in range(1, 170)]
    >>> [merge.new[:2] for merge in due_merges(listed, 169, None)]
    [('labels/part-00000001-00000064.parquet', 640), ('labels/part-00000065-00000128.parquet', 640)]
    """
    left, merges = [part for part in listed if not is_stub(part.name)], []
    for size in reversed(BLOCKS):
        blocks: dict[int, list[Listed]] = {}
        for part in left:
            blocks.setdefault((part_numbers(part.name)[1] - 1) // size, []).append(part)
        left = []
        for index, block in blocks.items():
            times = [part.time or 0 for part in block]
            is_too_long = keep is not None and max(times) - min(times) > keep / _BLOCKS_KEPT
            if (index + 1) * size > last - LAG or (is_too_long and size > BLOCKS[0]):
                left += block
            else:
                merges += all_merges(block)
    return merges


def all_merges(listed: Sequence[Listed]) -> list[Merge]:
    """Merge neighbours as far as they fit into one part."""
    merges = []
    for table, own in _by_table([part for part in listed if not is_stub(part.name)]):
        groups: list[list[Listed]] = [[]]
        rows = 0
        for part in own:
            if rows + part.rows > _MOST_ROWS or len(groups[-1]) == _MOST_PARTS:
                groups.append([])
                rows = 0
            groups[-1].append(part)
            rows += part.rows
        for group in (group for group in groups if len(group) > 1):
            name = part_name(table, part_numbers(group[0].name)[0], part_numbers(group[-1].name)[1])
            merges.append(Merge(group, Listed(name, sum(part.rows for part in group), group[-1].time)))
    return merges


def due_drops(listed: Sequence[Listed], last: int, before: int) -> list[Merge]:
    """Replace the parts that were written `before` by a stub. Every table loses the rows of the same checkpoints."""
    listed = [part for part in listed if table_of(part.name) not in KEPT_WHOLE]
    young = [part_numbers(part.name)[0] for part in listed if (part.time or 0) >= before]
    through = (min([*young, last - LAG + 1]) - 1) // BLOCKS[0] * BLOCKS[0]
    for first, end in sorted((part_numbers(part.name) for part in listed), reverse=True):
        if first <= through < end:
            through = first - 1
    drops = []
    for table, old in _by_table([part for part in listed if part_numbers(part.name)[1] <= through]):
        if not is_stub(old[-1].name):
            drops.append(Merge(old, Listed(part_name(table, 0, part_numbers(old[-1].name)[1]), 0, old[-1].time)))
    return drops


def draft(folder: Path, merge: Merge) -> None:
    """Write the new part where no reader looks."""
    name, table = merge.new.name, table_of(merge.new.name)
    if not is_stub(name):
        rows = pa.concat_tables(_read(folder, part) for part in merge.old)
        parts.write(parts.draft_path(folder, name), rows)
        return
    with open_part(folder / merge.old[0].name, table) as file:
        count = dropped_rows(file) + sum(part.rows for part in merge.old)
    parts.write(parts.draft_path(folder, name), SCHEMAS[table].empty_table(), count)


def _by_table(listed: Sequence[Listed]) -> Iterator[tuple[str, list[Listed]]]:
    return ((table, list(own)) for table, own in itertools.groupby(listed, lambda part: table_of(part.name)))


def _read(folder: Path, part: Listed) -> pa.Table:
    rows = read_part(path := folder / part.name, table_of(part.name))
    if len(rows) != part.rows:
        raise DamagedRunError(f"{path} has {len(rows)} rows, not the {part.rows} written. Restore it from a copy.")
    return rows
