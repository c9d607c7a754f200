import json
from pathlib import Path

import pytest

from lookback.core.errors import LookbackError
from lookback.producers.label_formats.warnings import DataWarnings
from tests.producers.label_files import read, saved
from tests.producers.own import labels_of, load, rejections, write_photos

EXPORTS = Path(__file__).parents[2] / "fixtures" / "label-studio"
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
    assert (labels_of(dataset), rejections(dataset), dataset.warnings) == (STANDING, set(), [])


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


def exported(folder, *data):
    annotations = [{"result": [{"from_name": "choice", "value": {"choices": ["cat"]}}]}]
    return saved(folder, json.dumps([{"data": one, "annotations": annotations} for one in data]), "export.json")


@pytest.mark.parametrize(
    ("data", "name"),
    [
        ({"id": 1, "image": "/data/upload/1/0a1b2c3d-3.jpg"}, "3.jpg"),
        ({"id": "gate-1", "image": "3.jpg"}, "gate-1"),
        ({"id": 1, "image": "https://example.org/blob"}, "1"),
        ({"image": "caf\udce9.jpg"}, "caf\\udce9.jpg"),
    ],
)
def test_what_names_a_tasks_image(tmp_path, data, name):
    assert read(exported(tmp_path, data)) == [(name, "cat", None)]


def test_uploads_that_share_a_name_are_pointed_out(tmp_path):
    uploads = ({"image": f"/data/upload/1/{digit * 8}-1.jpg"} for digit in "aab")
    read(exported(tmp_path, *uploads), data_warnings := DataWarnings())
    assert data_warnings.as_warnings()[0].endswith(": 1\n  1.jpg: task 1 and task 3")
