import io
import os
import shutil
import threading
from datetime import UTC, datetime

import pytest
from PIL import ExifTags, Image

from lookback.core.errors import LookbackError, StoppedError
from lookback.core.events import MAX_IMAGE_BYTES
from lookback.core.settings.identity import run_path
from lookback.core.times import SECOND, format_time
from lookback.producers.datasets.load import load_dataset
from tests.producers.own import claiming, labels_of, load, plan_of, rejections, write_csv, write_photos
from tests.support import encoded, picture, settings_of

HEADER = ("file", "label", "labeled_at")


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", ["north/1.png", "south/1.png", "north/e\u0301 2.png", "10.png", "9.PNG"])


def labeled(photos, *rows, **values):
    return load(photos, labels=write_csv(photos.parent / "labels.csv", [HEADER, *rows]), **values)


def test_subfolders_are_classes_and_stray_files_are_passed_over(tmp_path):
    strays = ["Thumbs.db", "007/._a.png", ".cache/a.png", "__MACOSX/007/a.png", "7/notes.txt"]
    write_photos(tmp_path, ["007/a.png", "7/deep/a.png", "loose.png", *strays])
    (tmp_path / "7" / "circle").symlink_to(tmp_path)
    dataset = load(tmp_path)
    assert labels_of(dataset) == {"007/a.png": "007", "7/deep/a.png": "7", "loose.png": None}
    (warning,) = dataset.warnings
    assert warning.startswith("Photos outside the class") and warning.endswith("add --labels): 1\n  loose.png")


def test_train_and_test_folders_are_not_taken_for_classes(tmp_path):
    dataset = load(write_photos(tmp_path, ["train/cat/1.png", "train/dog/1.png", "test/cat/2.png", "val/cat/3.png"]))
    assert (list(labels_of(dataset).values()), labels_of(dataset, "test")) == (
        ["cat", "dog"],
        {"test/cat/2.png": "cat"},
    )
    assert dataset.warnings[0].endswith("\n  val")


def test_labels_join_by_id_and_those_that_cannot_are_listed(photos):
    dataset = labeled(photos, ("south/1.png", "a"), ("é 2.png", "b"), ("1.png", "a"), ("gone.png", "a"), ("9", ""))
    assert list(labels_of(dataset).items()) == [
        ("9.PNG", None), ("10.png", None), ("north/1.png", None), ("north/é 2.png", "b"), ("south/1.png", "a"),
    ]  # fmt: skip
    assert rejections(dataset) == {("1.png", "ambiguous"), ("gone.png", "unmatched")}
    assert "labels.csv, row 4: 1.png: '1.png' could be any of north/1.png, south/1.png" in dataset.warnings[0]


@pytest.mark.parametrize(
    ("rows", "label", "warned"),
    [
        ([("new", "2025-01-02"), ("old", "2025-01-01")], "new", False),
        ([("old", "2025-01-01"), ("", "2025-01-02")], None, False),
        ([("", ""), ("same", ""), ("same", "")], "same", False),
        ([("old", ""), ("", "")], None, True),
        ([("old", ""), ("new", "")], "new", True),
        ([("old", "2025-01-01"), ("new", "2025-01-01")], "new", True),
    ],
)
def test_the_latest_of_an_images_labels_stands(photos, rows, label, warned):
    dataset = labeled(photos, ("9", "other"), *(("10", *row) for row in rows))
    assert (labels_of(dataset)["10.png"], bool(dataset.warnings)) == (label, warned)


@pytest.mark.parametrize(
    ("other", "ending"), [("Tin_can.", "apart: 1\n  'Tin_can.', 'tin can'"), ("NA", "must be empty: 1\n  'NA'")]
)
def test_classes_that_look_like_slips_are_pointed_out(photos, other, ending):
    (warning,) = labeled(photos, ("9", other), ("10", "tin can")).warnings
    assert warning.endswith(ending)


def test_more_classes_than_the_model_takes_are_pointed_out(photos):
    assert "add --set model.max_classes=2" in plan_of(photos, model__max_classes=1).warnings[-1]
    assert "max_classes" not in plan_of(photos, model__max_classes=2).warnings[-1]


def test_the_label_of_another_folders_photo_does_not_pass_unseen(photos):
    rows = [("north/1.png", "a", "2025-01-01"), ("south/1.png", "b", "2025-01-02"), ("D:/north/é 2.png", "a")]
    dataset = labeled(photos / "north", *rows, ("/mnt/North/é 2.png", "a"))
    assert labels_of(dataset) == {"1.png": None, "é 2.png": "a"}
    assert rejections(dataset) == {("north/1.png", "ambiguous"), ("south/1.png", "ambiguous")}
    assert "south/1.png is taken for 1.png" in labeled(photos / "north", *rows[1:]).warnings[0]


def test_the_identity_follows_the_content_and_not_its_spelling_or_place(photos, tmp_path):
    rows = [("9.PNG", "a", "2025-01-13"), ("10.png", "b", "2025-01-14")]
    first = labeled(photos, *rows).fingerprint
    (tmp_path / "other.csv").write_text("Week 2\nCLASS;Image\n b ;10\na;9.png\n\na;9.png\n")
    assert load(shutil.copytree(photos, tmp_path / "copy"), labels=tmp_path / "other.csv").fingerprint == first

    others = [labeled(photos, rows[0], ("10.png", "a")), labeled(photos, *rows, files__shrink=8)]
    (photos / "north/1.png").write_bytes(picture(99))
    others.append(labeled(photos, *rows))
    (photos / "north/1.png").rename(photos / "north/0.png")
    others.append(labeled(photos, *rows))
    assert len({first, *(dataset.fingerprint for dataset in others)}) == 5
    assert run_path(settings_of(data=photos, labels="a.csv")) != run_path(settings_of(data=photos, labels="b.csv"))


def test_bad_files_are_rejected_by_name(photos):
    (photos / "empty.jpg").touch()
    (photos / "bomb.png").write_bytes(claiming(40_000, 25_000))
    (photos / "link.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "pipe.jpg")
    with (photos / "huge.jpg").open("wb") as file:
        file.truncate(MAX_IMAGE_BYTES + 1)
    dataset = labeled(photos, ("9", "a"), ("empty.jpg", "a"))
    assert len(dataset.train) == 5
    assert rejections(dataset) == {
        ("empty.jpg", "undecodable"), ("empty.jpg", "image_rejected"), ("bomb.png", "too_large"),
        ("huge.jpg", "too_large"), ("link.jpg", "unreadable"), ("pipe.jpg", "unreadable"),
    }  # fmt: skip


def test_reading_a_folder_can_be_stopped(photos):
    (stop := threading.Event()).set()
    with pytest.raises(StoppedError):
        load_dataset(settings_of(data=photos), stop)


def test_a_photo_that_changes_during_a_replay_stops_it(photos):
    plan = plan_of(photos)
    (photos / "9.PNG").write_bytes(picture(99))
    with pytest.raises(LookbackError, match=r"9\.PNG has changed.*--watch"):
        list(plan.batches())


@pytest.mark.parametrize(
    ("rows", "values", "words"),
    [
        ([("x.png", "a")], {}, "names such as 'x.png', and the images such as '9.PNG'.*--id-column"),
        ([], {}, "No image .* has a label"),
        ([("9", "a")], {"delay": "recorded"}, r"time of every label, and '9' has one without \(labels.csv, row 2\)"),
        ([("9", "a", "2025-01-01")], {"delay": "recorded", "files__photo_time": "taken"}, "5 of the 5 photos do not"),
    ],
)
def test_labels_that_cannot_serve_are_explained(photos, rows, values, words):
    with pytest.raises(LookbackError, match=words):
        labeled(photos, *rows, **values)


def test_a_source_that_cannot_serve_is_explained(photos):
    for data, values, words in (
        (photos / "north", {}, "has photos but no labels. Add --labels"),
        (photos, {"delay": "recorded"}, "Class folders do not say when"),
        (photos / "9.PNG", {}, "single photo"),
        ("sample", {"labels": "labels.csv"}, "--labels is for a folder of photos"),
    ):
        with pytest.raises(LookbackError, match=words):
            load(data, **values)


def test_a_photos_time_is_from_exif_or_else_from_its_file(tmp_path):
    photos = write_photos(tmp_path / "photos", ["a.jpg"])
    os.utime(photos / "a.jpg", (0, datetime(2025, 3, 1, tzinfo=UTC).timestamp()))

    def recorded(**values):
        train = labeled(photos, ("a", "cat", "2025-03-02T00:00Z"), order="recorded", delay="recorded", **values).train
        return format_time(train.times[0])[:22], train.history[0][0].delay / SECOND

    assert recorded() == ("2025-03-01T00:00:00.00", 86_400)
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {ExifTags.Base.DateTimeOriginal: "2025:03:02 00:59:00", ExifTags.Base.SubsecTimeOriginal: "25"}
    )
    (photos / "a.jpg").write_bytes(encoded(Image.new("L", (8, 8)), "JPEG", exif=exif))
    assert recorded(files__timezone="Europe/Paris") == ("2025-03-01T23:59:00.25", 59.75)


def test_shrinking_lets_a_file_over_the_byte_limit_through(tmp_path):
    (tmp_path / "cat").mkdir()
    Image.new("RGB", (2700, 2700), "red").save(tmp_path / "cat/big.bmp")
    with pytest.raises(LookbackError, match=r"'cat/big\.bmp'.*the limit is 20,971,520.*--shrink"):
        load(tmp_path)
    (batch,) = plan_of(tmp_path, files__shrink=16).batches()
    assert Image.open(io.BytesIO(batch.images[0].data)).getcolors() == [(256, (255, 0, 0))]


def test_classes_that_share_their_subfolders_are_pointed_out(tmp_path):
    assert load(write_photos(tmp_path, ["a/cat/1.png", "b/cat/1.png"])).warnings[0].endswith("cat is in a, b")


def test_an_exact_name_wins_over_a_longer_path(photos):
    dataset = labeled(photos, ("10.png", "a", "2025-01-01"), ("archive/2024/10.png", "b", "2025-01-02"))
    assert (labels_of(dataset)["10.png"], rejections(dataset)) == ("a", {("archive/2024/10.png", "ambiguous")})


def test_labels_with_times_and_a_made_up_delay_get_a_hint(photos):
    untimed, timed = labeled(photos, ("9", "a")), labeled(photos, ("9", "a", "2025-01-01"))
    recorded = labeled(photos, ("9", "a", "2001-01-01"), delay="recorded")
    hints = ["--order recorded --delay recorded" in str(dataset.notes) for dataset in (untimed, timed, recorded)]
    assert hints == [False, True, False]
    (warning,) = recorded.warnings
    assert "copying has reset" in warning


def sources_of(split):
    return dict(zip(split.ids, split.sources, strict=True))


def test_with_a_label_file_the_top_subfolders_are_sources_by_the_setting(photos):
    plain, dataset = (labeled(photos, ("north/1", "a"), files__source_folders=on) for on in (False, True))
    expected = {"north/1.png": "north", "south/1.png": "south", "north/é 2.png": "north", "10.png": None, "9.PNG": None}
    assert sources_of(dataset.train) == expected
    assert sources_of(plain.train) == dict.fromkeys(expected)
    assert labels_of(dataset) == labels_of(plain)
    assert "which have no source: 2" in dataset.warnings[0]
    assert dataset.fingerprint != plain.fingerprint  # So a stored replay refuses to go on with the other meaning.


def test_under_the_sources_folders_lie_the_classes(tmp_path):
    write_photos(tmp_path, ["north/cat/1.png", "south/cat/2026/1.png", "south/dog/1.png", "south/2.png", "3.png"])
    dataset = load(tmp_path, files__source_folders=True)
    assert {id_: (source, labels_of(dataset)[id_]) for id_, source in sources_of(dataset.train).items()} == {
        "north/cat/1.png": ("north", "cat"),
        "south/cat/2026/1.png": ("south", "cat"),
        "south/dog/1.png": ("south", "dog"),
        "south/2.png": ("south", None),
        "3.png": (None, None),
    }
    assert "files.source_folders" in load(tmp_path).warnings[0]


def test_train_and_test_folders_lie_above_the_sources(tmp_path):
    dataset = load(
        write_photos(tmp_path, ["train/north/cat/1.png", "test/south/cat/1.png"]), files__source_folders=True
    )
    assert (dataset.classes, dataset.train.sources, dataset.test.sources) == (["cat"], ["north"], ["south"])


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["cat/1.png", "dog/1.png"], "CAMERA/CLASS/photo.jpg"),
        (["north/train/cat/1.png", "north/test/cat/1.png"], "test and train would become classes"),
        (["val/north/cat/1.png", "Test/north/cat/1.png"], "Test and val would become sources"),
    ],
)
def test_a_layout_that_does_not_fit_source_folders_is_refused(tmp_path, names, words):
    with pytest.raises(LookbackError, match=words):
        load(write_photos(tmp_path, names), files__source_folders=True)


def test_source_folders_are_refused_for_data_that_is_no_folder_of_photos(tmp_path):
    for data in ("sample", write_csv(tmp_path / "manifest.csv", [("path", "label")]), "mine.py:images"):
        with pytest.raises(LookbackError, match="source_folders is for a folder of photos"):
            load(data, files__source_folders=True)
