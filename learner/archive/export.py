"""Writes an archive as a data set, in Hugging Face's Parquet layout."""

import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import LookbackError
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.records import FILES
from lookback.learner.archive.shelves import STANDING, State

_GROUP_ROWS, _GROUP_BYTES, _SHARD_BYTES = 1000, 32 << 20, 500 << 20


class Exported(NamedTuple):
    images: int
    classes: int
    undone: int


def export_examples(archive: Archive, out: Path) -> Exported:
    """Write every image whose label stands and was not undone. The folder appears whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise LookbackError(f"{out} is not empty. Give --examples a new or empty folder.")
    archive.load()
    label_of = {slot: name for name, slots in archive.shelves.by_class(*STANDING).items() for slot in slots.tolist()}
    names = sorted(set(label_of.values()))
    draft = out.absolute().with_name(f".{out.absolute().name}.draft")
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        count = _write_shards(draft, _schema(names), _groups(archive, label_of, names))
        if not count:
            raise LookbackError(
                "The archive holds no file of a labeled image. Examples from an earlier version may have none, and "
                "a sweep's runs drop theirs. Let the run take new labels first."
            )
        draft.replace(out)
    except OSError as error:
        raise LookbackError(
            f"Cannot write {out}: {error.strerror or error}. Check its folder and the free space."
        ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    undone = sum(map(len, archive.shelves.by_class(State.UNDONE).values()))
    return Exported(count, len(names), undone)


def _schema(names: Sequence[str]) -> pa.Schema:
    text = {"dtype": "string", "_type": "Value"}
    features = {
        "image": {"_type": "Image"},
        "label": {"names": names, "_type": "ClassLabel"},
        "id": text,
        "time": {"dtype": "timestamp[us, tz=UTC]", "_type": "Value"},
        "source": text,
    }
    types = [pa.struct({"bytes": pa.binary(), "path": pa.string()}), pa.int64(), pa.string()]
    types += [pa.timestamp("us", tz="UTC"), pa.string()]
    return pa.schema(zip(features, types, strict=True), {"huggingface": json.dumps({"info": {"features": features}})})


def _groups(archive: Archive, label_of: dict[int, str], names: Sequence[str]) -> Iterator[list[dict[str, Any]]]:
    numbers, slots = {name: number for number, name in enumerate(names)}, sorted(label_of)
    for start in range(0, len(slots), _GROUP_ROWS):
        records, rows, size = archive.records(slots[start : start + _GROUP_ROWS]), [], 0
        for slot, record in sorted(records.items()):
            for file in archive.read(FILES, [slot]).values():
                image, label = {"bytes": file, "path": None}, numbers[label_of[slot]]
                rows.append(
                    {"image": image, "label": label, "id": record.id, "time": record.time, "source": record.source}
                )
                size += len(file)
            if size > _GROUP_BYTES:
                yield rows
                rows, size = [], 0
        if rows:
            yield rows


def _write_shards(folder: Path, schema: pa.Schema, groups: Iterator[list[dict[str, Any]]]) -> int:
    shards: list[Path] = []
    count = 0
    for first in groups:
        shards.append(path := folder / f"{len(shards)}.part")
        with pq.ParquetWriter(path, schema) as writer:
            for rows in itertools.chain([first], groups):
                writer.write_table(pa.Table.from_pylist(rows, schema))
                count += len(rows)
                if path.stat().st_size > _SHARD_BYTES:
                    break
    for number, path in enumerate(shards):
        path.rename(folder / f"train-{number:05d}-of-{len(shards):05d}.parquet")
    return count
