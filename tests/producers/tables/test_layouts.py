"""Tables that are not a header above a column of names and one of labels. Each refusal's advice is followed."""

import json
import re
import shlex

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lookback.core.errors import LookbackError
from lookback.producers.label_formats.warnings import DataWarnings
from tests.producers.label_files import labels_in, reading_of, saved
from tests.producers.own import labels_of, load, rejections, write_photos

LABELS = {"n01.png": "moss", "n02.png": "fern"}
ONE_HOT = "file,fern,moss\nn01.png,{0},{1}\nn02.png,{1},{0}\n"


@pytest.mark.parametrize(
    "marks", [("0", "1"), ("0.0", "1.0"), ("0E0", "1.0e+00"), ("FALSE", "TRUE"), ("", "x"), (' "0,0"', ' "1,0"')]
)
def test_a_column_for_each_class(tmp_path, marks):
    assert labels_in(saved(tmp_path, ONE_HOT.format(*marks))) == LABELS


def test_a_column_for_each_class_in_typed_files_and_manifests(tmp_path):
    records = [
        {"file": name, "fern": label == "fern", "moss": float(label == "moss")} for name, label in LABELS.items()
    ]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "l.parquet")
    book = openpyxl.Workbook()
    for row in (["Week 12"], list(records[0]), *(list(record.values()) for record in records)):
        book.active.append(row)
    book.save(tmp_path / "l.xlsx")
    write_photos(tmp_path, LABELS)
    for path in (tmp_path / "l.parquet", tmp_path / "l.xlsx", saved(tmp_path, json.dumps(records), "l.json")):
        assert labels_in(path) == labels_of(load(path)) == LABELS


def test_a_row_that_marks_no_class_or_several_gives_no_label(tmp_path):
    path = saved(tmp_path, ",filename, Unlabeled, date, moss\n0,a, 0, 1, 0\n1,b, 1, 0, 0\n2,c,0,0,0\n3,d,0,1,1\n")
    assert labels_in(path) == {"a": "date", "b": None, "c": None, "d": None}
    assert reading_of(path).splitlines()[::3] == [
        "labels.csv: text parted by commas, taking 'filename' for the image's name, "
        "a column for each class: 'Unlabeled', 'date', 'moss'",
        "Images with several classes, which get no label (Lookback does not learn multi-label data): 1",
    ]


def test_another_column_could_be_the_label_so_the_classes_must_be_listed(tmp_path):
    path = saved(tmp_path, "file,site,fern,soft moss\nn01.png,a,0,1\nn02.png,b,1,0\n")
    with pytest.raises(LookbackError, match="no column of labels") as refusal:
        labels_in(path)
    advised = shlex.split(re.search("with (--label-column '.*').$", str(refusal.value))[1])[1]
    assert labels_in(path, columns__label=advised) == {"n01.png": "soft moss", "n02.png": "fern"}
    assert labels_in(path, columns__label="fern") == {"n01.png": "0", "n02.png": "1"}


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("n01.png,moss\nn02.png,fern\n", {}),
        ("sep=;\nn01.png;moss\nn02.png;fern\n", {}),
        ("0,1,2\n7,n01.png,moss\n8,n02.png,fern\n", {"columns__id": "1", "columns__label": "2"}),
        ("file,label,like a.png\nn01.png,moss,\nn02.png,fern,\n", {}),
        ("moss;n01.png\nfern;n02.png\n", {}),
        ("# Week 12\nn01.png\tmoss\nn02.png\tfern\n", {}),
        ("n01.png moss\r\n\r\nn02.png   fern \r\n", {}),
        ("path label\nn01.png moss\nn02.png fern\n", {}),
        ('"label" "file"\n"moss" "n01.png"\n"fern" "n02.png"\n', {}),
        ("n01.png,moss\nn02.png,fern\n", {"columns__id": "n01.png", "columns__label": "moss"}),
        ("1,n01.png,moss\n2,n02.png,fern\n", {"columns__label": "3"}),
        ("moss n01.png\nfern n02.png\n", {"columns__id": "2", "columns__label": "1"}),
        ("n01.png moss 7\nn02.png fern 8\n", {"columns__id": "1", "columns__label": "2"}),
        ('file,label\nn01.png,[\'moss\']\nn02.png,"[""fern""]"\n', {}),
    ],
)
def test_lists_with_no_header_or_parted_by_spaces(tmp_path, text, flags):
    assert labels_in(saved(tmp_path, text, "list.txt"), **flags) == LABELS


def test_names_and_labels_may_hold_spaces_in_a_list(tmp_path):
    text = "my  cat, old.JPG green glass\nb.png\n"
    expected = {"my  cat, old.JPG": "green glass"}
    assert labels_in(saved(tmp_path, text)) == labels_in(saved(tmp_path, f"path label\n{text}")) == expected


@pytest.mark.parametrize(
    "text", ["n01,moss\nn02,fern\n", "n01 moss 1\nn02 fern 1\n", "n01.png,moss,1\nn02.png,fern,1\n"]
)
def test_a_list_that_does_not_explain_itself_is_read_by_numbers(tmp_path, text):
    with pytest.raises(LookbackError, match=r"numbers.*--id-column.*--label-column"):
        labels_in(path := saved(tmp_path, text))
    assert list(labels_in(path, columns__id="1", columns__label="2").values()) == ["moss", "fern"]


def test_a_sorted_list_whose_first_classes_end_in_numbers_keeps_its_labels_whole(tmp_path):
    classes = ["Boeing 707", "Boeing 727", "A300", "de Havilland Canada"]
    expected = {f"{n:07d}": classes[n // 33] for n in range(132)}
    path = saved(tmp_path, "".join(f"{id_} {label}\n" for id_, label in expected.items()), "list.txt")
    assert labels_in(path, columns__id="1", columns__label="2") == expected


def test_flags_that_quote_the_first_row_do_not_lose_it(tmp_path):
    path = saved(tmp_path, "n01,moss\nn02,fern\n")
    assert labels_in(path, columns__id="n01", columns__label="moss") == {"n01": "moss", "n02": "fern"}


@pytest.mark.parametrize("folder", ["RelativePath", "folder"])
def test_a_name_in_two_columns(tmp_path, folder):
    expected = {"East/May/1.JPG": "hare", "Pond/1.JPG": "heron"}
    write_photos(tmp_path, expected)
    path = saved(tmp_path, f"RootFolder,File,{folder},Species\nx,1.JPG,East\\May,hare\nx,1.JPG,Pond\\,heron\n")
    assert labels_of(load(tmp_path, labels=path, columns__label="Species")) == expected
    assert labels_of(load(path, columns__label="Species")) == expected


def test_any_columns_can_be_joined_into_a_name(tmp_path):
    write_photos(tmp_path, ["a/1.png", "b/1.png", "b/2.png"])
    path = saved(tmp_path, "site,file,label\na,1.png,hare\nb,2.png,heron\n")
    assert "--id-column folder,file" in load(tmp_path, labels=path).warnings[0]
    assert labels_of(load(tmp_path, labels=path, columns__id="site,file"))["a/1.png"] == "hare"


def test_a_label_file_may_use_any_key_of_the_manifest(tmp_path):
    write_photos(tmp_path, LABELS)
    manifest = saved(tmp_path, "scan,path\ns1,n01.png\ns2,n02.png\n", "scans.csv")
    labels = saved(tmp_path, "scan,label\ns2,fern\ns1,moss\n")
    assert labels_of(load(manifest, labels=labels, columns__id="scan")) == LABELS


def test_a_manifest_may_leave_out_extensions_and_its_header(tmp_path):
    write_photos(tmp_path, [*LABELS, "n03.png", "n03.jpg"])
    dataset = load(saved(tmp_path, "image,label\nn01,moss\nn02,fern\nn03,fern\n"))
    assert (labels_of(dataset), ("n03", "unreadable") in rejections(dataset)) == (LABELS, True)
    assert labels_of(load(saved(tmp_path, "n01.png moss\nn02.png fern\n", "list.txt"))) == LABELS


def test_a_class_number_serves_only_where_there_is_no_name(tmp_path):
    assert labels_in(saved(tmp_path, "category_id,id,file_name\n8,n01,n01.png\n")) == {"n01.png": "8"}
    assert labels_in(saved(tmp_path, "class_id,class_name,file\n8,moss,n01.png\n")) == {"n01.png": "moss"}


def test_several_classes_in_a_cell_are_named_as_such(tmp_path):
    write_photos(tmp_path, [f"{n}.png" for n in range(5)])
    path = saved(tmp_path, "image,labels\n0,mould\n1,dent\n2,mould dent\n3,dent|crack\n4,\"['dent', 'crack']\"\n")
    dataset = load(tmp_path, labels=path)
    assert labels_of(dataset)["4.png"] is None
    assert [warning.splitlines()[1:] for warning in dataset.warnings if "multi-label" in warning] == [
        ["  labels.csv, row 6: dent, crack"],
        ["  'dent|crack'", "  'mould dent'"],
    ]
    with pytest.raises(LookbackError, match="does not learn multi-label data"):
        labels_in(saved(tmp_path, ONE_HOT.format(1, 1)))


def test_a_row_that_may_deny_its_class_is_pointed_out(tmp_path):
    path = saved(tmp_path, "file,label,present\na,moss,1\nb,moss,FALSE\nc,moss,\n")
    labels_in(path, data_warnings := DataWarnings())
    assert data_warnings.as_warnings()[0].endswith("deny the class): 1\n  labels.csv, row 3")


@pytest.mark.parametrize(("written", "suffix"), [("cp1252", "csv"), ("utf-16", "txt"), ("utf-16", "jsonl")])
def test_the_refusal_of_an_encoding_names_the_setting_that_reads_it(tmp_path, written, suffix):
    text = '{"file": "1.png", "label": "fougère"}' if suffix == "jsonl" else "file\tlabel\r\n1.png\tfougère\r\n"
    path = saved(tmp_path, text.encode(written), f"labels.{suffix}")
    with pytest.raises(LookbackError, match=f"--set files.encoding={written}"):
        labels_in(path)
    assert labels_in(path, files__encoding=written) == {"1.png": "fougère"}


def test_taking_one_of_the_classes_columns_is_pointed_out(tmp_path):
    path = saved(tmp_path, "file,fern,moss,target\na,0,1,0\nb,0,0,1\n")
    assert reading_of(path).endswith("--label-column 'fern,moss,target'")
    assert labels_in(path, columns__label="fern,moss,target") == {"a": "moss", "b": "target"}


def test_a_label_keeps_all_its_words_after_a_name_with_no_extension(tmp_path):
    path = saved(tmp_path, "n01 green glass\nn02 paper\nn03 green plastic bag\n", "list.txt")
    expected = {"n01": "green glass", "n02": "paper", "n03": "green plastic bag"}
    assert labels_in(path, columns__id="1", columns__label="2") == expected


@pytest.mark.parametrize("name", ["n01", "n01.png"])
def test_a_third_column_of_words_can_be_asked_for(tmp_path, name):
    path = saved(tmp_path, f"{name} plant moss\n", "list.txt")
    assert labels_in(path, columns__id="1", columns__label="3") == {name: "moss"}


def test_a_blank_column_does_not_turn_a_column_of_0_and_1_into_one_for_each_class(tmp_path):
    with pytest.raises(LookbackError, match="name it with --label-column"):
        labels_in(saved(tmp_path, "file,cracked,notes\nn01.png,1,\nn02.png,0,\n"))


def advised_column(said):
    return shlex.split(re.search(r"--label-column ('.*?'|\d-)", said)[1])[0]


def one_hot(last_column=""):
    rows = (f"{n}.png,{int(n % 3 == 0)},{int(n % 3 == 1)},{int(n % 3 == 2)}{last_column and ',yes'}" for n in range(9))
    return "\n".join([f"file,a,b,c{last_column}", *rows])


def test_the_advice_on_a_stray_cell_leads_to_that_cell_and_drops_no_class(tmp_path):
    path = saved(tmp_path, one_hot().replace("3.png,1", "3.png,?"))
    with pytest.raises(LookbackError) as refusal:
        labels_in(path)
    with pytest.raises(LookbackError, match=r"row 5 has '\?' under 'a'"):
        labels_in(path, columns__label=advised_column(str(refusal.value)))


def test_a_column_that_is_marked_beside_every_class_is_no_class(tmp_path):
    path = saved(tmp_path, one_hot(",checked") + "\n9.png,0,0,0,yes")
    with pytest.raises(LookbackError) as refusal:
        labels_in(path)
    assert advised_column(str(refusal.value)) == "a,b,c"


def test_rows_that_deny_every_class_get_a_warning_and_blank_ones_do_not(tmp_path):
    path = saved(tmp_path, one_hot() + "\n9.png,0,0,0\n10.png,,,\n11.png,0,0,0")
    write_photos(tmp_path, [f"{n}.png" for n in range(12)])
    for said in (reading_of(path), "\n".join(load(path).warnings)):
        assert re.search(r"deny every class.*: 2\n.*row 11\n.*row 13", said)


def test_a_class_that_ends_in_a_number_can_be_taken_whole(tmp_path):
    path, warnings = saved(tmp_path, "1.png Boeing 737\n2.png Boeing 747\n", "family.txt"), DataWarnings()
    with pytest.raises(LookbackError) as refusal:
        labels_in(path)
    labels_in(path, warnings, columns__id="1", columns__label="2")
    for said in (str(refusal.value), *warnings.as_warnings()[:1]):
        assert labels_in(path, columns__label=advised_column(said)) == {"1.png": "Boeing 737", "2.png": "Boeing 747"}
    assert warnings.as_warnings()


@pytest.mark.parametrize("is_manifest", [True, False])
@pytest.mark.parametrize("cells", ["data set,train,train,valid,Test", "is_valid,False,False,False,True"])
def test_a_column_of_splits_gets_advice_that_holds_its_rows_out(tmp_path, is_manifest, cells):
    starts = ["file,label", "0.png,a", "1.png,b", "2.png,a", "3.png,b"]
    path = saved(tmp_path, "\n".join(map(",".join, zip(starts, cells.split(","), strict=True))))
    write_photos(tmp_path, [f"{n}.png" for n in range(4)])
    data, values = (path, {}) if is_manifest else (tmp_path, {"labels": path})
    (warning,) = load(data, **values).warnings
    rule = shlex.split(re.search(r"--set (.*)\)", warning)[1])[0].removeprefix("columns.holdout=")
    dataset = load(data, **values, columns__holdout=rule)
    assert (len(dataset.train), labels_of(dataset, "test"), dataset.warnings) == (3, {"3.png": "b"}, [])
    with pytest.raises(LookbackError, match="No row of a table fits"):
        load(data, **values, columns__holdout="split=test")
