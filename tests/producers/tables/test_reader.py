import json
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lookback.core.errors import LookbackError
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.warnings import DataWarnings
from tests.producers.label_files import read, saved
from tests.support import settings_of

CLEAN = "file,label,labeled_at\n007,007,2025-03-04 09:30\ncafé 2.png,green glass,2025-03-25 16:00\n"
ROWS = [("007", "007", "2025-03-04T09:30"), ("café 2.png", "green glass", "2025-03-25T16:00")]


def dated(first, second):
    return CLEAN.replace("2025-03-04 09:30", first).replace("2025-03-25 16:00", second)


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case": CLEAN.replace("file,label,labeled_at", "File Name,LABEL,Labeled At"),
    "padded": CLEAN.replace(",", " ,  ").replace("\n", "\xa0\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Labels, week 12\nby file\n\n" + CLEAN,
    "joined with itself": CLEAN.replace("\ncafé", "\nfile,label,labeled_at\ncafé"),
    "other accents and spaces": CLEAN.replace("é", "e\u0301").replace("green ", "green\xa0"),
    "day first": dated("04/03/2025 09:30", "25/03/2025 16:00"),
    "month first": dated("3/4/25 9:30 AM", "3/25/25 4:00 p.m."),
    "dots": dated("4.3.2025 9:30", "25.3.2025 16:00"),
    "words": dated("4 March 2025 09:30", '"Mar 25, 2025 4:00 pm"'),
    "dots in the clock": dated("2025-03-04 09.30", "Tue 25.3.2025 16.00.00"),
    "as in file names": dated("2025-03-04T09-30-00", "20250325_160000"),
    "named offsets": dated("Tue Mar 04 2025 10:30:00 GMT+0100 (Central European Time)", "2025-03-25 17:00 +0100 CET"),
    "offsets": dated("2025-03-04T10:30:00+01:00", "2025-03-25T16:00:00Z"),
    "numbers": dated("1741080600", "45741.6666666667"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_gives_the_same_rows(tmp_path, spelling):
    assert read(saved(tmp_path, SPELLINGS[spelling])) == ROWS


def test_every_format_gives_the_same_rows(tmp_path):
    records = [{"image": name, "class": label, "time": time} for name, label, time in ROWS]
    assert read(saved(tmp_path, json.dumps(records), "labels.json")) == ROWS
    assert read(saved(tmp_path, "\n\n".join(map(json.dumps, records)), "labels.jsonl")) == ROWS
    typed = [record | {"time": datetime.fromisoformat(record["time"])} for record in records]
    pq.write_table(pa.Table.from_pylist(typed), tmp_path / "labels.parquet")
    assert read(tmp_path / "labels.parquet") == ROWS

    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["Week 12"], [], list(typed[0]), [7, "007", typed[0]["time"]], list(typed[1].values())):
        sheet.append(row)
    sheet["A4"].number_format = sheet["XFD1048576"].number_format = "000"
    book.save(tmp_path / "labels.xlsx")
    assert read(tmp_path / "labels.xlsx") == ROWS
    sheet["B4"] = "=A1"
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(LookbackError, match="row 4 holds a formula with no saved result"):
        read(tmp_path / "labels.xlsx")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (dated("04/03/2025", "05/03/2025"), r"'04/03/2025' \(labels.csv, row 2\) is ambiguous.*files.dates=day-first"),
        (dated("13/03/2025", "03/25/2025"), "day comes first in '13/03/2025'"),
        (dated("25/03/04", "25/03/25"), "its day or its year could come first"),
        (dated("04 03 2025", ""), "row 2: cannot read the time '04 03 2025'"),
        (dated("2025-03-04 09:30.5", ""), "'09:30.5' is no time of day"),
        (dated("2025-03-04 09:30 CET+1", ""), "counts from another zone"),
        (dated("March 2025", ""), "row 2: cannot read the time 'March 2025'"),
        (dated("2025-03-04 09:30 CST", ""), "CST is not one offset"),
        ("file,class,category\n1,a,b\n", "several columns that could hold the label.*--label-column"),
        ("foto,sorte\n1,a\n", "no column for the image's name.*'foto', 'sorte'.*--id-column"),
        ("file,label\n1,glass, green\n", "row 2 has more cells"),
        ('file,label\n1,"cat\n2,dog\n', "line 2: the quotes do not pair up"),
        ("file,label\n,cat\n", "row 2 has the label 'cat' but nothing under 'file'"),
        ("file,label\n1,#N/A\n", "spreadsheet error #N/A"),
        ("ID,Foto,Class\n004,008.jpg,a\n", "'ID' has '004' where 'Foto' has '008.jpg'.*--id-column"),
        ("id,name,label\n1,3.jpg,a\n", "two columns that could name the image"),
        ("id,url,label\n1,http://x/3.jpg?v=1,a\n", "two columns that could name the image"),
        ("file,label\n1.jpg,a\n2.jpg;b\n", "row 3 is all in one cell"),
        ('file,label\n"2.jpg,b",\n', "row 2 is all in one cell"),
        ('file,label\n"2,b"\n', "row 2 is all in one cell"),
        ("n,file,label\n1;2;b\n", "row 2 is all in one cell"),
        ('file,label,note\n1.jpg,a,"big\n2.jpg, b, 5"\n', "row 2 has a quoted cell .* another row"),
        ('file,label,note\n1,a,"big\n2,b,5"\n', "row 2 has a quoted cell .* another row"),
        ("file,label,by\n1,a,ann\nFile,By,Label\n2,bob,b\n", "row 3 is a second header"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(LookbackError, match=words):
        read(saved(tmp_path, text))


def test_settings_decide_what_is_ambiguous(tmp_path):
    path = saved(tmp_path, "foto;sorte;wann\n007;007;04.03.2025 10:30\n")
    columns = {"columns__id": "foto", "columns__label": "Sorte", "columns__time": "wann"}
    assert read(path, **columns, files__dates="day-first", files__timezone="Europe/Berlin") == ROWS[:1]


def test_what_only_resembles_a_slip_is_read_and_the_columns_are_told(tmp_path):
    assert read(saved(tmp_path, 'id,url,label,note\n7,x/7.jpg,a,"big\nred, round, wet, old"\n')) == [("7", "a", None)]
    rows = read_labels(tmp_path / "labels.csv", settings_of(), DataWarnings())
    assert "taking 'id' for the image's name, 'label' for the label" in rows.reading.summary
    assert read(saved(tmp_path, 'file,label\n"a,b.jpg",\n"c,d",\n')) == [("a,b.jpg", None, None), ("c,d", None, None)]
    assert read(saved(tmp_path, "id,name,label\n1,3.jpg,a\n"), columns__id="id") == [("1", "a", None)]


def test_a_workbooks_empty_cell_is_there_and_its_half_converted_dates_are_refused(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "labels.xlsx"
    for row in (["file", "label", "date"], ["1"], ["2", "a", datetime(2025, 12, 3)]):
        book.active.append(row)
    book.save(path)
    assert read(path)[0] == ("1", None, None)
    book.active.append(["2", "b", "13/03/2025"])
    book.save(path)
    with pytest.raises(LookbackError, match=r"row 4 has the date '13/03/2025' as text.*swapped"):
        read(path, files__dates="day-first")


def test_half_a_character_in_a_label_is_refused(tmp_path):
    with pytest.raises(LookbackError, match=r"line 1: .* half a character"):
        read(saved(tmp_path, json.dumps({"file": "1", "label": "caf\udce9"}), "l.jsonl"))


def test_rows_that_share_a_date_keep_their_own_times_across_a_change_of_clocks(tmp_path):
    cells = ["30.03.2025 1:30", "30.03.2025 03:30:00", "30.03.2025", "", "30.03.2025 1:30"]
    path = saved(tmp_path, "file,label,time\n" + "".join(f"1,a,{cell}\n" for cell in cells))
    times = [time and time[8:] for *_, time in read(path, files__timezone="Europe/Berlin")]
    assert times == ["30T00:30", "30T01:30", "29T23:00", None, "30T00:30"]
