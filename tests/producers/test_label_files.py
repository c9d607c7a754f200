import json
from datetime import datetime
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.times import format_time
from lookback.producers.label_files import read_labels
from lookback.producers.matching import Matcher
from tests.producers.own import labels_of, load, set_aside, write_photos
from tests.support import settings_of

CLEAN = "file,label,labeled_at\n007,007,2025-03-04 09:30\ncafé 2.png,green glass,2025-03-25 16:00\n"
ROWS = [("007", "007", "2025-03-04T09:30"), ("café 2.png", "green glass", "2025-03-25T16:00")]
EXPORTS = Path(__file__).parents[1] / "fixtures" / "label-studio"


def read(path, **values):
    return [(r.name, r.label, r.time and format_time(r.time)[:16]) for r in read_labels(path, settings_of(**values))]


def saved(folder, text, name="labels.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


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
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(LookbackError, match=words):
        read(saved(tmp_path, text))


def test_settings_settle_what_is_ambiguous(tmp_path):
    path = saved(tmp_path, "foto;sorte;wann\n007;007;04.03.2025 10:30\n")
    columns = {"columns__id": "foto", "columns__label": "Sorte", "columns__time": "wann"}
    assert read(path, **columns, files__dates="day-first", files__timezone="Europe/Berlin") == ROWS[:1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("south/1.jpg", "south/1.jpg"),
        ("D:\\photos\\north\\1.jpg", "north/1.jpg"),
        ("https://example.org/north/a%20(2).jpg", "north/a (2).jpg"),
        ("007", "north/007.jpg"),
        ("A (2).JPG", "north/a (2).jpg"),
        ("1.jpg", "ambiguous"),
        ("7", "unmatched"),
        ("east/007.jpg", "unmatched"),
        ("a_2.jpg", "unmatched"),
    ],
)
def test_a_name_fits_one_image_or_says_why_not(name, expected):
    matcher = Matcher()
    for id_ in ("north/1.jpg", "south/1.jpg", "north/007.jpg", "north/a (2).jpg"):
        matcher.add(id_)
    try:
        found = matcher.match(name)
    except BadRecordError as error:
        found = error.reason
    assert found == expected


STANDING = {
    "plain.png": "cat",
    "up/café (2).png": "dog",
    "two labels.png": "bird",
    "north/007.png": "bird",
    "south/007.png": "dog",
    "accepted.png": "dog",
} | dict.fromkeys(f"{name}.png" for name in ("deleted", "skipped", "untouched", "suggested", "cleared"))


@pytest.mark.parametrize("export", ["export.json", "export-min.json", "export.csv", "export-labeled-only.csv"])
def test_label_studios_own_exports_give_the_labels_that_stand(tmp_path, export):
    dataset = load(write_photos(tmp_path, STANDING), labels=EXPORTS / export)
    assert (labels_of(dataset), set_aside(dataset), dataset.warnings) == (STANDING, set(), [])


def test_an_export_that_went_through_a_spreadsheet_or_pandas_reads_the_same(tmp_path):
    text = (EXPORTS / "export.csv").read_text(encoding="utf-8")
    again = text.replace("annotation_id", "Annotation Id").replace(',"/data', '.0,"/data').replace(",", ";")
    assert read(saved(tmp_path, again)) == read(EXPORTS / "export.csv")


def test_an_exports_choices_are_checked_like_any_other_label(tmp_path):
    text = (EXPORTS / "export.csv").read_text(encoding="utf-8")
    assert read(saved(tmp_path, text.replace('"cat"', '"cat\0"'))) == read(EXPORTS / "export.csv")
    with pytest.raises(LookbackError, match=r"choice in task .* holds the spreadsheet error #N/A"):
        read(saved(tmp_path, text.replace('"cat"', "#N/A")))


def test_an_export_with_two_controls_needs_one_named(tmp_path):
    tasks = json.loads((EXPORTS / "export.json").read_bytes())[:1]
    result = tasks[0]["annotations"][0]["result"]
    result.append(result[0] | {"from_name": "quality", "value": {"choices": ["blurred"]}})
    path = saved(tmp_path, json.dumps(tasks), "export.json")
    with pytest.raises(LookbackError, match=r"export\.json: Several controls"):
        read(path)
    assert read(path, columns__label="quality")[0][:2] == ("plain.png", "blurred")
