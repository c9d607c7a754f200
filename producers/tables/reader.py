"""Reads a table from CSV, xlsx, JSON, JSON Lines or Parquet, leaving each cell as the file has it."""

import csv
import io
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import LookbackError
from lookback.core.json_depth import shallow
from lookback.producers.datasets.huggingface import declared_classes
from lookback.producers.tables.columns import Column, fit
from lookback.producers.tables.row_checks import DELIMITERS, repeats_header, require_no_swallowed_rows

_MOST_ROWS_ABOVE_HEADER = 50

csv.field_size_limit(2**31 - 1)  # A cell may hold an image.

Record = tuple[str, Mapping[str, Any]]
"""Where a row lies, as in "labels.csv, row 7", and its cells by their column's name. It may lack some."""


class UnreadableError(LookbackError):
    """The system could not read the file. A later try may succeed."""


class Table(NamedTuple):
    header: list[str]
    records: Iterable[Record]
    """May be read only once."""


def read_table(path: Path, wanted: Mapping[str, Column], sheet: str | None) -> Table:
    """`wanted` tells the header from any title above it. Raises `LookbackError`, also while rows are read."""
    try:
        match path.suffix.lower():
            case ".csv" | ".tsv" | ".txt":
                return _csv(path, wanted)
            case ".xlsx" | ".xlsm":
                return _xlsx(path, wanted, sheet)
            case ".jsonl" | ".ndjson":
                names = dict.fromkeys(name for _, cells in _json_lines(path) for name in cells)
                return Table(list(names), _json_lines(path))
            case ".json":
                return _json(path)
            case ".parquet" | ".pq":
                return _parquet(path)
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise LookbackError(f'{path} is not UTF-8 text. Save it as UTF-8, which Excel calls "CSV UTF-8".') from None
    problem = "is a folder" if path.is_dir() else "is not a kind of file that Lookback reads"
    raise LookbackError(f"{path} {problem}. Give a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file.")


def _open(path: Path) -> io.TextIOWrapper:
    return path.open(encoding="utf-8-sig", newline="")


def _csv(path: Path, wanted: Mapping[str, Column]) -> Table:
    """The delimiter is the one under which a header shows."""

    def header_fit(delimiter: str) -> tuple[bool, int, int]:
        with _open(path) as file:
            _, header = _find_header(csv.reader(file, delimiter=delimiter, skipinitialspace=True), wanted)
        return *fit(header, wanted), len(header)

    def rows() -> Iterator[list[str]]:
        with _open(path) as file:
            reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True), 0
            try:
                for row in reader:
                    line = reader.line_num
                    yield row
            except csv.Error as error:
                raise LookbackError(
                    f"{path.name}, line {line + 1}: the quotes do not pair up ({error}). "
                    "Close each quote right before the delimiter, and double any quote inside a cell."
                ) from None

    delimiter = max(DELIMITERS, key=header_fit)
    for _ in rows():  # So that a flaw anywhere in the file shows before any row is used.
        pass
    number, header = _find_header(rows(), wanted)
    return Table(header, _below_header(path.name, rows(), number, header, delimiter))


def _xlsx(path: Path, wanted: Mapping[str, Column], sheet: str | None) -> Table:
    from lookback.producers.tables.workbooks import read_sheets  # openpyxl is slow to import.

    sheets = read_sheets(path, sheet)
    headers = {title: _find_header(rows, wanted) for title, rows in sheets.items()}
    fitting = [title for title, (_, header) in headers.items() if fit(header, wanted)[0]]
    if len(fitting) > 1:
        raise LookbackError(
            f"{path.name} has a fitting table on several sheets: {', '.join(fitting)}. "
            "Choose one with --set files.sheet=NAME."
        )
    title = max(headers, key=lambda title: fit(headers[title][1], wanted))
    number, header = headers[title]
    return Table(header, _below_header(path.name, sheets[title], number, header, None))


def _find_header(rows: Iterable[Sequence[Any]], wanted: Mapping[str, Column]) -> tuple[int, list[str]]:
    """The first row that names the needed columns, with its number. Failing that, the one that comes closest."""
    best: tuple[tuple[int, int], int, list[str]] = ((0, 0), 0, [])
    for number, row in enumerate(itertools.islice(rows, _MOST_ROWS_ABOVE_HEADER), 1):
        names = _as_names(row)
        whole, found = fit(names, wanted)
        if whole:
            return number, names
        if (score := (found, sum(map(bool, names)))) > best[0]:
            best = score, number, names
    return best[1:]


def _as_names(row: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell)[:200].strip().strip("\ufeff") for cell in row]


def _below_header(
    file: str, rows: Iterable[Sequence[Any]], header_number: int, header: list[str], delimiter: str | None
) -> Iterator[Record]:
    width = max((place for place, name in enumerate(header, 1) if name), default=0)
    for number, row in enumerate(itertools.islice(rows, header_number, None), header_number + 1):
        place, texts = f"{file}, row {number}", _as_names(row)
        if not any(texts) or repeats_header(place, texts, header):
            continue
        if delimiter is None:  # A workbook stores no empty cells, so none is missing.
            yield place, dict(zip(header, itertools.chain(row, itertools.repeat(None)), strict=False))
            continue
        require_no_swallowed_rows(place, row, delimiter, width)
        if any(texts[width:]):
            raise LookbackError(
                f"{place} has more cells than the header has names. "
                "Put quotes around any cell that holds the delimiter, or name every column."
            )
        yield place, dict(zip(header, row, strict=False))


def _json_lines(path: Path) -> Iterator[Record]:
    with _open(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                place = f"{path.name}, line {number}"
                yield place, _object(place, _parse_json(place, line))


def _json(path: Path) -> Table:
    with _open(path) as file:
        items = _parse_json(path.name, file.read())
    if not isinstance(items, list):
        raise LookbackError(f'{path.name} must hold a list of objects, as in [{{"file": "1.jpg", "label": "cat"}}].')
    records = [(place := f"{path.name}, item {number}", _object(place, item)) for number, item in enumerate(items, 1)]
    return Table(list(dict.fromkeys(name for _, cells in records for name in cells)), records)


def _parse_json(place: str, text: str) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(cells := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return cells

    try:
        return shallow(json.loads(text, object_pairs_hook=once_each))
    except (ValueError, RecursionError) as error:
        raise LookbackError(
            f"{place} is not valid JSON: {error}. A .json file holds one list, and a .jsonl file one object a line."
        ) from None


def _object(place: str, item: Any) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise LookbackError(f'{place} must be an object, as in {{"file": "1.jpg", "label": "cat"}}.')
    return item


def _parquet(path: Path) -> Table:
    def unreadable(error: Exception) -> LookbackError:
        kind = UnreadableError if isinstance(error, OSError) and error.errno else LookbackError
        return kind(f"Cannot read {path} as Parquet: {error} Check the path, or write the file again.")

    def records() -> Iterator[Record]:
        classes = {name: found for name in schema.names if (found := declared_classes(schema, name))}
        try:
            with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                rows = (row for batch in file.iter_batches(batch_size=32) for row in _in_microseconds(batch))
                for number, cells in enumerate(rows, 1):
                    for name, names in classes.items():
                        if isinstance(cell := cells[name], int) and cell < len(names):
                            cells[name] = names[cell] if cell >= 0 else None  # Hugging Face writes -1 for no label.
                    yield f"{path.name}, row {number}", cells
        except (OSError, pa.ArrowException) as error:
            raise unreadable(error) from None

    try:
        schema = pq.read_schema(path)
    except (OSError, pa.ArrowException) as error:
        raise unreadable(error) from None
    return Table(schema.names, records())


def _in_microseconds(batch: pa.RecordBatch) -> Any:
    """The rows. Python's times cannot hold the nanoseconds that pandas writes."""
    fields = [f.with_type(pa.timestamp("us", f.type.tz)) if pa.types.is_timestamp(f.type) else f for f in batch.schema]
    return batch.cast(pa.schema(fields), safe=False).to_pylist()
