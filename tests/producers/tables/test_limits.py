import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lookback.core.errors import LookbackError
from lookback.producers.tables import parquet, table, workbooks
from tests.producers.label_files import labels_in, saved
from tests.producers.own import labels_of, load, write_photos

COLUMNS = {"file": ["0.png", "1.png"], "label": ["a", "b"]}
LABELS = {"0.png": "a", "1.png": "b"}


def test_unused_columns_and_empty_metadata_are_not_read(tmp_path):
    unused = {"took": pa.array([1, 2], pa.duration("ns")), "end": pa.array([2**62] * 2, pa.timestamp("ms"))}
    metadata = {"huggingface": '{"info": {"features": null}}'}
    pq.write_table(pa.table(COLUMNS | unused, metadata=metadata), path := tmp_path / "l.parquet")
    write_photos(tmp_path, LABELS)
    assert labels_in(path) == labels_of(load(path)) == LABELS


def workbook(path, merged=""):
    book = openpyxl.Workbook()
    for row in (["file", "label", "note"], ["0.png", "a", "x"], ["1.png"]):
        book.active.append(row)
    book.save(plain := path.with_name("plain.xlsx"))
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", f"</sheetData>{merged}".encode()))
    return path


def test_a_merged_range_costs_nothing_and_fills_only_rows_that_are_there(tmp_path):
    merged = '<mergeCells><mergeCell ref="B2:B1048576"/><mergeCell ref="C2:XFD1048576"/></mergeCells>'
    assert labels_in(workbook(tmp_path / "l.xlsx", merged)) == {"0.png": "a", "1.png": "a"}


def test_too_many_rows_are_refused_before_any_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MOST_ROWS", 1)
    pq.write_table(pa.table(COLUMNS), tmp_path / "l.parquet")
    texts = {"l.csv": "a\rb\rc\r", "l.jsonl": "a\nb\nc\n", "l.json": "[{},{", "l.xml": "<image <image "}
    for path in (tmp_path / "l.parquet", *(saved(tmp_path, text, name) for name, text in texts.items())):
        with pytest.raises(LookbackError, match="more than 1 rows, which is the limit"):
            labels_in(path)


def test_a_small_file_that_unpacks_to_much_is_refused(tmp_path, monkeypatch):
    for module in (parquet, workbooks):
        monkeypatch.setattr(module, "MOST_UNPACKED_BYTES", 5000)
    pq.write_table(pa.table({"file": ["x" * 100] * 100, "label": ["a"] * 100}), tmp_path / "l.parquet")
    for path in (tmp_path / "l.parquet", workbook(tmp_path / "l.xlsx")):
        with pytest.raises(LookbackError, match="once unpacked, than the limit"):
            labels_in(path)
