"""Each layout is a list of photos, written as `path=class`. A `!` marks the holdout set, and `-` a photo left out."""

import re
import shlex
import shutil

import pytest

from lookback.core.errors import LookbackError
from lookback.producers.datasets.reading import doubts
from tests.producers.own import labels_of, load, plan_of, rejections, write_csv, write_photos
from tests.support import settings_of

GOOD = {
    "a wrapper": "plants/moss/1=moss plants/fern/1=fern",
    "a doubled zip": "x/x/moss/1=moss x/x/fern/1=fern __MACOSX/x/x/moss/1-",
    "Training and Testing": "Training/a/1=a Training/b/1=b Testing/a/1=a!",
    "prefixed and doubled splits": "seg_train/seg_train/a/1=a seg_train/seg_train/b/1=b seg_test/seg_test/b/1=b! "
    "seg_pred/seg_pred/1=",
    "splits in a wrapper": "images/train2017/a/1=a images/train2017/b/1=b images/val2017/a/1=a!",
    "splits in a split": "train/train/a/1=a train/train/b/1=b train/val/a/1=a!",
    "test images with no labels": "train/a/1=a train/b/1=b test1/test1/1=!",
    "images in each class": "train/a/images/1=a train/b/images/1=b val/images/1=!",
    "masks beside images": "Data/Images/Normal/1=Normal Data/Images/Anomaly/1=Anomaly Data/Masks/Anomaly/1-",
    "masks beside splits": "train/a/1=a train/b/1=b test/b/1=b! ground_truth/b/1_mask-",
    "masks beside other splits": "my_train/a/1=a my_train/b/1=b my_test/b/1=b! ground_truth/b/1_mask-",
    "masks beside classes": "a/1=a b/1=b ground_truth/b/1_mask-",
    "masks in each class": "a/images/1=a a/masks/1- b/2=b b/masks/2-",
    "masks beside each photo": "a/1=a a/1_mask- a/1_mask_1- b/1=b b/2_mask=b",
    "masks under other names": "a/1=a a/1_label- b/1=b b/1_superpixels-",
    "the class mask": "mask/1=mask no_mask/1=no_mask",
    "the class mask among others": "train/mask/1=mask train/helmet/2=helmet test/mask/1=mask!",
    "the class test": "test/1=test control/1=control",
    "the classes mask and test": "train/mask/1=mask train/test/2=test train/train/3=train val/test/1=test!",
    "the class train": "train/train/1=train train/car/1=car test/train/1=train!",
    "classes with the words of splits": "freight_train/1=freight_train test_tube/1=test_tube",
    "the class unknown": "train/unknown/1=unknown train/a/1=a test/unknown/1=unknown!",
    "the class no_label": "no_label/1=no_label torn_label/1=torn_label",
    "numbered classes": "part1/1=part1 part2/1=part2",
    "a lone class with subfolders": "train/a/x/1=a train/b/y/1=b test/a/z/1=a!",
}
DOUBTFUL = {
    "may mean no label": "a/1=a b/1=b no_label/1=",
    "may mean no label.*Unlabelled": "labeled/a/1=a labeled/b/1=b Unlabelled/x/1=",
    "may mean no label.*unknown": "train/a/1=a train/b/1=b test/unknown/1=!",
    "may hold masks": "a/1=a b/2=b masks/1=masks",
    "left out, as val is": "train/a/1=a train/b/1=b val/a/1=a! test/1-",
    "only one class, 'a'": "a/1=a a/2=a",
    "the stream lacks.*'chip'": "train/good/1=good test/good/1=good! test/chip/1=chip! ground_truth/chip/1_mask-",
    "named like folders of all the photos": "images/1=images thumbs/1=thumbs",
    "several classes share": "a/train/1=a a/test/1=a b/train/1=b b/test/1=b",
}


def written(folder, layout):
    return write_photos(folder, [f"{re.split('[=-]', photo)[0]}.png" for photo in layout.split()])


def as_layout(dataset):
    held = labels_of(dataset, "test") if dataset.test else {}
    return {f"{id_[:-4]}={label or ''}{'!' * (id_ in held)}" for id_, label in (labels_of(dataset) | held).items()}


def kept(layout):
    return {photo for photo in layout.split() if not photo.endswith("-")}


def all_warnings(dataset):
    return "\n".join([*dataset.warnings, *doubts(dataset, dataset.train, settings_of())])


def roles_in(advice):
    """The settings that a message tells the user to type."""
    typed = (shlex.split(flag)[0] for flag in re.findall(r"--set ('files\.folders.*?'|files\.folders\S*=\w+)", advice))
    return dict(flag.removeprefix("files.folders.").split("=") for flag in typed)


@pytest.mark.parametrize("layout", GOOD.values(), ids=GOOD)
def test_a_usual_layout_is_read_without_a_warning(tmp_path, layout):
    dataset = load(written(tmp_path, layout))
    assert (as_layout(dataset), all_warnings(dataset)) == (kept(layout), "")


@pytest.mark.parametrize(("words", "layout"), DOUBTFUL.items(), ids=DOUBTFUL)
def test_a_doubtful_layout_gets_a_warning(tmp_path, words, layout):
    dataset = load(written(tmp_path, layout))
    assert as_layout(dataset) == kept(layout)
    assert re.search(words, all_warnings(dataset), re.DOTALL)


@pytest.mark.parametrize(
    ("advice", "overruled"),
    [
        ("if it is a class(.*)", "a/1=a b/1=b no_label/1=no_label"),
        ("If it means no label(.*)", "a/1=a b/1=b unknown/1="),
        ("Left out as masks(.*)", "a/1=a b/1=b masks/b/1=masks"),
        ("Left out as masks(.*)", "a/1=a a/1_mask=a b/1=b"),
        ("Looking inside(.*)", "it's.v2/x/1=it's.v2 it's.v2/y/1=it's.v2"),
        ("to leave it out(.*);", "a/1=a b/2=b masks/1-"),
        ("the stream lacks(.*)", "train/good/1=good test/chip/1=chip ground_truth/chip/1_mask-"),
        ("to stream one(.*)", "train/a/1=a train/b/1=b val/a/1=a test/a/1=a!"),
        ("if these are the classes(.*)", "w/fold1/a/1=a w/fold1/b/1=b w/fold2/a/1=a"),
        (
            "if these are the classes(.*)",
            "x/Data/Images/a/1=a x/Data/Images/b/1=b y/Data/Images/a/1=a y/Data/Images/b/1=b",
        ),
        ("If folders such as(.*)", "c/cat/1=cat c/cow/1=cow d/dog/1=dog"),
        ("if it is a split(.*);", "train/a/1=a train/b/1=b c/1=c"),
        ("to hold out(.*)", "a/train/1=a a/test/1=a! b/train/1=b b/test/1=b!"),
        ("If they are splits(.*)If", "train/a/1=a train/b/1=b test/a/1=a! samples/1-"),
        ("If they are splits(.*)If", "test/a/1=a test/b/1=b val/a/1=a!"),
        ("If they are classes(.*)", "train/1=train test/1=test car/1=car"),
        ("If its subfolders(.*)", "train/1=train test/1=test"),
        ("Leave out(.*)If", "x/train/a/1=a x/train/b/1=b x/valid/a/1=a! test/test/1-"),
    ],
)
def test_the_advice_overrules_the_reading(tmp_path, advice, overruled):
    try:
        dataset = load(written(tmp_path, overruled))
    except LookbackError as error:
        said = str(error)
    else:
        assert as_layout(dataset) != kept(overruled)
        said = "\n".join([*dataset.notes, all_warnings(dataset)])
    roles = roles_in(re.search(advice, said)[1].replace("'\"'\"'", "?"))
    assert as_layout(load(tmp_path, files__folders=roles)) == kept(overruled)


def test_a_role_for_a_folder_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(LookbackError, match=r"names 'tset'.*subfolders are: a, b"):
        load(written(tmp_path, "a/1 b/1"), files__folders={"tset": "holdout"})


def test_photos_with_twins_get_advice_that_leaves_the_twins_out(tmp_path):
    names = ["a/1.jpg", "a/1.png", "b/1.jpg", "b/1.png"]
    roles = roles_in(all_warnings(load(write_photos(tmp_path, names))))
    dataset = load(tmp_path, files__folders=roles)
    assert (labels_of(dataset), all_warnings(dataset)) == ({"a/1.jpg": "a", "b/1.jpg": "b"}, "")
    assert "Left out by files.folders: 2 in a, b" in dataset.notes


def test_a_holdout_image_that_is_also_in_the_stream_gets_a_warning(tmp_path):
    written(tmp_path, "train/a/1 train/b/1 test/a/1 test/b/1")
    shutil.copy(tmp_path / "train/a/1.png", tmp_path / "test/a/2.png")
    assert re.search(r"flatters.*: 1\n  test/a/2.png is train/a/1.png", all_warnings(load(tmp_path)))


def test_only_a_true_copy_is_left_out(tmp_path):
    layout = "train/a/1=a train/b/1=b test/a/1=a!"
    shutil.copytree(written(tmp_path / "one", layout), tmp_path / "zip" / "one")
    dataset = load(written(tmp_path / "zip", layout))
    assert (as_layout(dataset), dataset.fingerprint) == (kept(layout), load(tmp_path / "one").fingerprint)
    assert "Left out as a second copy: 3 in one" in dataset.notes[0]
    (tmp_path / "zip/one/test/a/1.png").write_bytes((tmp_path / "zip/train/a/1.png").read_bytes())
    with pytest.raises(LookbackError, match="would become classes"):
        load(tmp_path / "zip")


@pytest.mark.parametrize(
    ("layout", "files"),
    [
        ("train_images/1=a train_images/2=b test_images/1=!", {"train.csv": "1,a 2,b", "sample_labels.csv": "1,c"}),
        ("train/1=a train/2=b test/1=b!", {"train/metadata.csv": "1.png,a 2.png,b", "test/metadata.csv": "1.png,b"}),
        ("train/1=a train/2=b test/3=b!", {"labels.csv": "1,a 2,b 3,b"}),
        ("train1/1=a train2/2=b train_masks/1-", {"annotations/trainLabels.csv": "1,a 2,b"}),
        ("Train/a/1=a Train/b/1=b Test/1=b!", {"Test.csv": "Test/1.png,b", "Train.csv": "1,c"}),
        ("images/1=a images/2=b images/3=a!", {"train.csv": "1,a 2,b", "test.csv": "3,a"}),
        ("images_1/1=a images_2/2=b", {"metadata.csv": "1,a 2,b"}),
        ("train/x/1=a train/x/2=b train/y/1=a", {"train/metadata.csv": "x/1.png,a x/2.png,b y/1.png,a"}),
        ("a/1=a b/2=b", {"metadata.csv": "a/1.png,0 b/2.png,1"}),
        ("1=a x/1=b", {"metadata.csv": "1.png,a x/1.png,b"}),
        (
            "train/1=a train/2=b valid/1=b! test/1=a!",
            {"train/_classes.csv": "1,a 2,b", "valid/_classes.csv": "1,b", "test/_classes.csv": "1,a"},
        ),
    ],
)
def test_label_files_among_the_photos_are_read(tmp_path, layout, files):
    written(tmp_path, layout)
    for name, rows in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_csv(tmp_path / name, [row.split(",") for row in ["file_name,label", *rows.split()]])
    dataset = load(tmp_path)
    assert (as_layout(dataset), all_warnings(dataset)) == (kept(layout), "")


def test_tiny_imagenets_annotations_label_its_holdout_set(tmp_path):
    layout = "train/a/images/1=a train/b/images/1=b val/images/1=b! test/images/1-"
    (written(tmp_path, layout) / "val/val_annotations.txt").write_text("1.png\tb\t0\t32\t44\t62\n")
    assert as_layout(load(tmp_path)) == kept(layout)


def test_roboflows_column_for_each_class_is_read_in_each_split(tmp_path):
    layout = "train/1=moss train/2= train/3=fern valid/1=fern!"
    header = "filename, Unlabeled, fern, moss\n"
    (written(tmp_path, layout) / "valid/_classes.csv").write_text(f"{header}1.png, 0, 1, 0\n")
    (tmp_path / "train/_classes.csv").write_text(f"{header}1.png, 0, 0, 1\n2.png, 1, 0, 0\n3.png, 0, 1, 0\n")
    assert as_layout(load(tmp_path)) == kept(layout)


def test_a_splits_file_labels_no_photo_of_another_split(tmp_path):
    write_csv(written(tmp_path, "train/1 test/2") / "train.csv", [("id", "label"), ("1", "a"), ("2", "b")])
    write_csv(tmp_path / "test.csv", [("id",), ("2",)])
    dataset = load(tmp_path)
    assert (as_layout(dataset), rejections(dataset)) == ({"train/1=a", "test/2=!"}, {("train/2", "unmatched")})
    assert any("test.csv was taken for a label file" in warning for warning in dataset.warnings)


def test_a_label_file_that_contradicts_the_folders_gets_a_warning(tmp_path):
    layout = "north/1=north north/2=north south/3=south"
    write_csv(written(tmp_path, layout) / "labels.csv", [("id", "label"), ("1", "a"), ("2", "b"), ("3", "a")])
    (warning,) = load(tmp_path).warnings
    assert warning.endswith(f"add --labels {tmp_path / 'labels.csv'}")
    dataset = load(tmp_path, files__folders=roles_in(warning))
    assert (as_layout(dataset), dataset.warnings) == (kept(layout), [])


def test_two_likely_label_files_are_refused(tmp_path):
    for name in ("labels.csv", "metadata.csv"):
        write_csv(written(tmp_path, "1 2") / name, [("id", "label"), ("1", "a")])
    with pytest.raises(LookbackError, match=r"labels\.csv or metadata\.csv\. Name the right file with --labels"):
        load(tmp_path)


def test_test_images_with_no_labels_leave_room_for_a_holdout_share(tmp_path):
    assert len(plan_of(written(tmp_path, "train/a/1 train/b/1 test/1"), holdout=0.5).holdout) == 1


def test_with_a_label_file_only_roles_and_masks_in_the_way_count(tmp_path):
    photos = written(tmp_path / "photos", "images/1 images/2 masks/1 test/3")

    def read(*names, **roles):
        labels = write_csv(tmp_path / "labels.csv", [("id", "label"), *((name, "a") for name in names)])
        return as_layout(load(photos, labels=labels, files__folders=roles))

    assert read("images/1", "3") == {"images/1=a", "images/2=", "masks/1=", "test/3=a"}
    assert read("1", "3", test="holdout") == {"images/1=a", "images/2=", "test/3=a!"}
