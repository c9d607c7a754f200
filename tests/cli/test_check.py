import logging
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from lookback._pipeline.data_report import check_data
from lookback._sweeps.grid import load_grid
from lookback._sweeps.jobs import make_jobs
from lookback.core.errors import LookbackError
from tests.producers.own import write_csv, write_photos
from tests.support import clean_environment, command, encoded, settings_of


def check(data, sheet=None, **values):
    return check_data(settings_of(data=data, **values), threading.Event(), sheet)


def write_pixels(folder, arrays):
    for number, pixels in enumerate(arrays):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / "ab"[number % 2] / f"{number}.png").write_bytes(encoded(Image.fromarray(pixels)))
    return folder


def bar(top, dtype):
    return np.tile(np.array([0, 0, top, top, 0, 0, 0, 0], dtype), (8, 1))


@pytest.fixture
def photos(tmp_path):
    (write_photos(tmp_path / "photos", [f"{n}.png" for n in range(5)]) / "empty.png").touch()
    rows = [("file", "kind"), ("0", "moss"), ("1", "fern"), ("2", "moss"), ("2", "moss"), ("9", "fern")]
    write_csv(tmp_path / "labels.csv", rows)
    return tmp_path / "photos"


def test_the_command_takes_the_flags_of_run_and_needs_neither_torch_nor_the_broker(photos, tmp_path):
    code = "import sys; from lookback.cli.app import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    flags = "--data photos --labels labels.csv --label-column kind --delay none --broker 127.0.0.1:1 --sheet s.png"
    done = subprocess.run(
        [sys.executable, "-c", code, "check", *flags.split()],
        capture_output=True, text=True, cwd=tmp_path, env=clean_environment(), check=False,
    )  # fmt: skip
    assert (done.returncode, done.stderr) == (0, "")
    for text in (
        "photos: 5 images in the stream, of 2 classes.",
        "'kind' for the label",
        "Class       Stream\nfern             1\nmoss             2\n(no label)       2\n",
        "Images not used: 1 rejected.\nLabels not used: 1 that fit no usable image and 1 that repeat another.",
        "empty.png: The file is empty.",
        "Wrote s.png",
    ):
        assert text in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.csv", "photos", "s.png"]


def test_a_run_starts_with_the_short_form_once(tmp_path):
    write_photos(tmp_path / "photos", ["zip/train/a/1.png", "zip/test/b/1.png"])
    done = command("run", "--data", "photos", "--classifier", "lda", "--delay", "none", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for text in ("Looking inside zip", "1 more for the holdout set. Classes: 'a' 1", "only one class", "stream lacks"):
        assert done.stderr.count(text) == 1


def test_the_counts_follow_the_settings(tmp_path):
    report = check(write_photos(tmp_path, [f"{'ab'[n % 2]}/{n}.png" for n in range(10)]), holdout=0.2, limit=5)
    assert "5 images in the stream and 2 in the holdout set" in report
    assert report.endswith("Images not used: 3 beyond --limit.\n\nNo warnings.")


@pytest.mark.parametrize(
    ("label", "words"),
    [
        (lambda n: ("train", "val")[n % 2], "look like splits"),
        (str, "a class of its own"),
        (lambda n: "a", "one class"),
    ],
)
def test_a_wrong_column_gets_a_warning(tmp_path, label, words):
    photos = write_photos(tmp_path / "photos", [f"{n}.png" for n in range(24)])
    labels = write_csv(tmp_path / "labels.csv", [("file", "label"), *((f"{n}.png", label(n)) for n in range(24))])
    last = check(photos, labels=labels).splitlines()[-1]
    assert words in last
    assert last.endswith("--label-column.")


def test_blank_images_get_a_warning_whose_remedy_works(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    write_pixels(tmp_path, [bar(4000, np.uint16)] * 4)
    assert "nearly blank: 4 of the 4" in check(tmp_path, model__range="full")
    assert check(tmp_path, model__range=[0, 4095]).endswith("No warnings.")
    assert "model.range=[0,4095]" in check(tmp_path)
    assert not caplog.text


def test_even_images_of_different_colors_are_not_blank(tmp_path):
    colors = [np.full((8, 8, 3), color, np.uint8) for color in ((200, 0, 0), (0, 200, 0))]
    assert check(write_pixels(tmp_path, colors * 3)).endswith("No warnings.")


@pytest.mark.parametrize(
    ("pixels", "values", "words", "seen"),
    [
        (bar(4095, np.uint16), {}, "8 by 8 pixels, in grey", {(0, 0, 0), (255, 255, 255)}),
        (np.full((40, 60, 3), (255, 0, 0), np.uint8), {}, "32 by 32 pixels, in color", {(255, 0, 0)}),
        (np.full((40, 60, 3), (255, 0, 0), np.uint8), {"model__color": False}, "in grey", {(76, 76, 76)}),
        (bar(9, np.uint8)[:, 2:4], {"model__backbone": "not/loaded"}, "224 by 224 pixels, in color", {(9, 9, 9)}),
    ],
)
def test_the_sheet_shows_what_the_model_gets(tmp_path, pixels, values, words, seen):
    assert words in check(write_pixels(tmp_path / "photos", [pixels] * 2), tmp_path / "sheet.png", **values)
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert {color for _, color in sheet.crop((170, 28, 266, 124)).getcolors()} == seen


def test_what_cannot_be_checked_or_written_is_refused(tmp_path):
    photos = write_photos(tmp_path / "photos", ["a/1.png", "b/1.png"])
    for sheet, values, words in (
        (tmp_path / "labels.csv", {}, "name such as labels.png"),
        (tmp_path / "no" / "sheet.png", {}, "Cannot write"),
        (photos / "a" / "1.png", {}, "count as one of the photos"),
        (None, {"watch": True}, "none to check"),
    ):
        with pytest.raises(LookbackError, match=words):
            check(photos, sheet, **values)


def test_a_sweep_gives_the_short_form_once(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    photos = write_photos(tmp_path / "photos", ["a/1.png", "a/2.png"])
    (tmp_path / "grid.toml").write_text(f"[grid]\ndata = ['{photos}']\npool.size = [1, 2]")
    make_jobs(load_grid(tmp_path / "grid.toml"), threading.Event())
    assert (caplog.text.count("Found 2 images"), caplog.text.count("only one class")) == (1, 1)


def test_a_second_camera_with_fewer_bits_gets_a_warning(tmp_path):
    assert "No warnings." in check(write_pixels(tmp_path / "one", [bar(4000 - n, np.uint16) for n in range(40)]))
    two = write_pixels(tmp_path / "two", [bar(1000 - n if n % 3 else 4000 - n, np.uint16) for n in range(40)])
    assert "their camera has fewer bits" in check(two)


def test_one_of_a_manifests_columns_for_each_class_gets_a_warning(photos):
    rows = [("path", "moss", "fern", "reed"), ("0.png", 1, 0, 0), ("1.png", 0, 1, 0), ("2.png", 0, 0, 1)]
    write_csv(manifest := photos / "manifest.csv", rows)
    assert "use --label-column 'moss,fern,reed'" in check(manifest, columns__label="moss")
    assert "No warnings." in check(manifest, columns__label="moss,fern,reed")
