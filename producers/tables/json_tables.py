"""Reads a table from JSON or JSON Lines: an object for each row."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import orjson

from lookback.core.errors import LookbackError
from lookback.core.json_depth import MAX_DEPTH, shallow
from lookback.producers.tables.table import MISSING, Row, Table, require_few_rows
from lookback.producers.tables.text import count_marks, opened, require_few_lines


def read_json(path: Path, encoding: str) -> Any:
    lists, objects = count_marks(path, encoding, "[{")
    require_few_rows(path, objects if lists == 1 else 0)  # Objects in inner lists are no rows.
    with opened(path, encoding) as file:
        text = file.read()
    return _parse(path.name, text)


def json_table(path: Path, items: Any) -> Table:
    if not isinstance(items, list):
        raise LookbackError(
            f'{path.name} must hold a list of objects, as in [{{"file": "1.jpg", "label": "cat"}}]. '
            "An export in COCO's format goes to --labels, with the folder of photos as --data."
        )
    require_few_rows(path, len(items))

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, item in enumerate(items, 1):
            yield number, item if isinstance(item, dict) else _refuse(f"{path.name}, item {number}")

    return _table(path, "JSON", "item", objects)


def json_lines_table(path: Path, encoding: str) -> Table:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        with opened(path, encoding) as file:
            for number, line in enumerate(file, 1):
                try:
                    item = orjson.loads(line) if len(line) <= 2 * MAX_DEPTH else None
                except ValueError:
                    item = None
                # The quick parser serves the usual line: an object that is not deep, and has no key twice.
                if type(item) is dict and line.count('":') == len(item):
                    yield number, item
                elif not line.isspace():
                    item = _parse(place := f"{path.name}, line {number}", line)
                    yield number, item if isinstance(item, dict) else _refuse(place)

    require_few_lines(path, encoding)
    return _table(path, "JSON Lines", "line", objects)


def _table(path: Path, format_: str, unit: str, objects: Callable[[], Iterable[tuple[int, dict[str, Any]]]]) -> Table:
    def rows(columns: Sequence[str]) -> Iterator[Row]:
        missing = [MISSING] * len(columns)
        return ((number, tuple(map(item.get, columns, missing))) for number, item in objects() if item)

    keys: dict[str, Any] = {}
    for _, item in objects():
        keys |= item
    return Table(path.name, format_, list(keys), rows, unit)


def _refuse(place: str) -> NoReturn:
    raise LookbackError(f'{place} must be an object, as in {{"file": "1.jpg", "label": "cat"}}.')


def _parse(place: str, text: str) -> Any:
    try:
        value = _DECODER.decode(text)
        return shallow(value) if text.count("[") + text.count("{") > MAX_DEPTH else value
    except (ValueError, RecursionError) as error:
        raise LookbackError(
            f"{place} is not valid JSON: {error}. A .json file holds one list, and a .jsonl file one object a line."
        ) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(cells := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    if "image_id" in cells and "area" in cells:
        cells.pop("segmentation", None)  # Outlines are nine tenths of a COCO file.
    return cells


_DECODER = json.JSONDecoder(object_pairs_hook=_object)
