"""The exports of COCO, CVAT, SageMaker Ground Truth, Camtrap DP and Open Images."""

import json

import pytest

from lookback.core.errors import LookbackError
from tests.producers.label_files import labels_in, read, reading_of, saved
from tests.producers.own import labels_of, load, write_photos


def coco(*pairs, **sections):
    document = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in range(1, 5)],
        "categories": [{"id": n, "name": name, "supercategory": "plant"} for n, name in enumerate(["fern", "moss"])],
        "annotations": [{"image_id": image, "category_id": n, "bbox": [0, 0, 1, 1]} for image, n in pairs],
    }
    return json.dumps(document | sections)


def cvat(*images):
    listed = (f'<image id="{n}" name="{n}.png">{marks}</image>' for n, marks in enumerate(images, 1))
    meta = "<meta><task><labels><label><name>unused</name></label></labels></task></meta>"
    return f'<?xml version="1.0"?><annotations><version>1.1</version>{meta}{"".join(listed)}</annotations>'


def job(name, answer, kind="image-classification", **about):
    about = {key.replace("_", "-"): value for key, value in about.items()}
    return {name: answer, f"{name}-metadata": {"type": f"groundtruth/{kind}"} | about}


def ground_truth(*lines):
    return "".join(json.dumps({"source-ref": f"s3://b/in/{n}.png"} | line) + "\n" for n, line in enumerate(lines, 1))


def test_coco_gives_an_image_the_one_class_of_its_annotations(tmp_path):
    path = saved(tmp_path, coco((1, 1), (1, 1), ("2", 0), (3, 0), (3, 1), (9, 0)), "l.json")
    assert labels_in(path) == {"1.png": "moss", "2.png": "fern", "3.png": None, "4.png": None}
    assert labels_in(path, columns__label="supercategory")["3.png"] == "plant"
    assert "multi-label data): 1" in reading_of(path)
    assert "not among the file's images: 1" in reading_of(path)


def test_cvat_gives_tags_or_else_shapes(tmp_path):
    moss, box = '<tag label="moss"><attribute name="wet">true</attribute></tag>', '<box label="snail" xtl="1"/>'
    path = saved(tmp_path, cvat(moss + box, box, moss + '<tag label="fern"/>', ""), "l.xml")
    assert labels_in(path) == {"1.png": "moss", "2.png": None, "3.png": None, "4.png": None}
    assert "shapes and no tag, which get no label: 1" in reading_of(path)
    assert labels_in(saved(tmp_path, cvat(box + box, ""), "l.xml")) == {"1.png": "snail", "2.png": None}


def test_cvat_asks_whether_an_attribute_is_the_class(tmp_path):
    tags = (
        f'<tag label="plant"><attribute name="kind">{kind}</attribute></tag>' for kind in ("a", "b", "__undefined__")
    )
    with pytest.raises(LookbackError, match=r"--label-column 'kind'.*--label-column label"):
        labels_in(path := saved(tmp_path, cvat(*tags), "l.xml"))
    assert list(labels_in(path, columns__label="kind").values()) == ["a", "b", None]
    assert set(labels_in(path, columns__label="label").values()) == {"plant"}


def test_ground_truth_gives_names_and_leaves_out_failures(tmp_path):
    several = {"kind": "image-classification-multilabel", "class_map": {"0": "fern", "1": "moss"}}
    lines = [
        job("plant", 1, class_name="moss", creation_date="2025-02-03T04:05:06.000007"),
        {"plant-metadata": {"retry-count": 1, "failure-reason": "ClientError: Annotation tasks expired."}},
        job("plant", [0], **several),
        job("plant", [0, 1], **several),
        job("plant", {"annotations": [{"class_id": 1}]}, "object-detection", class_map={"1": "moss"}),
    ]
    path = saved(tmp_path, ground_truth(*lines), "output.manifest")
    assert read(path, files__timezone="Asia/Tokyo")[0] == ("in/1.png", "moss", "2025-02-03T04:05")
    assert labels_in(path) == {"in/1.png": "moss", "in/3.png": "fern", "in/4.png": None, "in/5.png": "moss"}
    assert "labeling failed: 1" in reading_of(path)


def test_ground_truth_asks_which_of_two_jobs(tmp_path):
    checked = job("plant", 1, class_name="moss") | job("check", 0, "label-verification", class_name="good")
    assert labels_in(saved(tmp_path, ground_truth(checked), "l.jsonl")) == {"in/1.png": "moss"}
    with pytest.raises(LookbackError, match=r"jobs plant, light.*--label-column"):
        labels_in(path := saved(tmp_path, ground_truth(checked | job("light", 0, class_name="dim")), "l.jsonl"))
    assert labels_in(path, columns__label="light") == {"in/1.png": "dim"}


OBSERVATIONS = """observationID,mediaID,observationLevel,observationType,scientificName,classificationMethod
o0,,event,animal,Lepus fictus,human
o1,m1,media,animal,Lepus fictus,human
o2,m1,media,animal,Ardea ficta,machine
o3,m2,media,blank,,human
o4,m3,media,animal,Lepus fictus,human
o5,m3,media,animal,Ardea ficta,human
o6,m4,media,unclassified,NA,
"""


def test_camtrap_joins_its_two_tables(tmp_path):
    write_photos(tmp_path, names := [f"media/{n}.png" for n in range(1, 5)])
    rows = (f"m{n},{'https://x/y' if n == 2 else name},{n}.png\n" for n, name in enumerate(names, 1))
    media = saved(tmp_path, "mediaID,filePath,fileName\n" + "".join(rows), "media.csv")
    path = saved(tmp_path, OBSERVATIONS.replace(",", "\t").replace("mediaID", "media_id"), "observations.csv")
    assert list(labels_of(load(tmp_path / "media", labels=path)).values()) == ["Lepus fictus", "blank", None, None]
    dataset = load(media, labels=path, columns__id="mediaID", columns__label="scientificName")
    assert labels_of(dataset) == {"media/1.png": "Lepus fictus", "media/3.png": None, "media/4.png": None}
    assert "what each image shows: 1" in reading_of(path)


def test_open_images_leaves_out_what_is_verified_absent(tmp_path):
    rows = "a,v,moss,1\na,v,fern,0\nb,v,moss,0.0\nc,v,moss,1\nc,v,fern,1\n"
    path = saved(tmp_path, f"image_id,Source,LabelName,Confidence\n{rows}")
    assert labels_in(path) == {"a": "moss", "b": None, "c": None}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("l.json", coco((1, 7)), "category_id 7, which is not among"),
        ("l.json", coco((1, 0), (1, 1)), "does not learn multi-label data"),
        ("l.json", coco(images=[{"id": 1, "file_name": name} for name in "ab"]), "has the id 1 of another"),
        ("l.json", coco(images=[{"id": 1}]), "has no 'file_name'"),
        ("l.json", coco(annotations=3), "must be a list of objects"),
        ("l.xml", cvat("")[:-9], "not valid XML"),
        ("l.xml", "<annotation><filename>1.png</filename></annotation>", "not an export of CVAT"),
        ("l.xml", '<annotations><track label="a"/></annotations>', "export for video"),
        ("l.manifest", ground_truth(job("mask", "s3://m", "semantic-segmentation")), "No job .* gives whole images"),
        ("l.manifest", ground_truth(job("plant", [4], class_map={})), "no class-map that fits"),
        ("l.csv", "\n".join(OBSERVATIONS.splitlines()[:2]), "only observations of whole events"),
    ],
    ids=lambda value: value[:20],
)
def test_an_export_that_gives_no_safe_labels_is_refused(tmp_path, name, text, words):
    with pytest.raises(LookbackError, match=words):
        labels_in(saved(tmp_path, text, name))


def test_observations_without_their_table_of_media_say_so(tmp_path, caplog):
    path = saved(tmp_path, "observationID,mediaID,observationType,scientificName\no1,m1,animal,Lepus\n")
    assert labels_in(path) == {"m1": "Lepus"} and "No media.csv" in caplog.text
