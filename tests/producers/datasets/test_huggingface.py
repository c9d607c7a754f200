import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lookback.core.errors import LookbackError
from lookback.producers.datasets.load import load_dataset
from lookback.producers.tables.parquet import declared_classes
from tests.producers.own import names
from tests.support import picture, settings_of


def write_parquet(path, labels, declared=None, columns=("image", "label")):
    images = [{"bytes": picture(row), "path": f"{row}.png"} for row in range(len(labels))]
    features = {"info": {"features": {columns[1]: {"names": declared, "_type": "ClassLabel"}}}}
    table = pa.table([images, labels], columns, metadata={"huggingface": json.dumps(features)} if declared else None)
    pq.write_table(table, path)


def test_numbered_classes_are_in_order_and_a_feature_that_is_a_list_declares_none(tmp_path):
    write_parquet(tmp_path / "train.parquet", [10, 2, 1])
    assert load_dataset(settings_of(data=tmp_path)).classes == ["1", "2", "10"]
    features = {"info": {"features": {"tags": [{"dtype": "string", "_type": "Value"}]}}}
    assert declared_classes(pa.schema([], {"huggingface": json.dumps(features)}), "tags") == []


def test_parquet_takes_class_names_from_its_metadata(tmp_path):
    write_parquet(tmp_path / "train.parquet", [2, 0, -1, None], ["cat", "unused", "dog"])
    dataset = load_dataset(settings_of(data=tmp_path))
    assert (dataset.classes, names(dataset), dataset.test) == (["cat", "dog"], ["dog", "cat", None, None], None)
    assert dataset.train.images[1] == picture(1)


def test_parquet_may_be_sharded_and_have_text_labels(tmp_path):
    write_parquet(tmp_path / "train-00000-of-00002.parquet", ["007"], columns=("img", "Label"))
    write_parquet(tmp_path / "train-00001-of-00002.parquet", ["7"], columns=("img", "Label"))
    write_parquet(tmp_path / "test-00000-of-00001.parquet", ["7"], columns=("img", "Label"))
    dataset = load_dataset(settings_of(data=tmp_path))
    assert (names(dataset), len(set(dataset.train.ids)), len(dataset.test)) == (["007", "7"], 2, 1)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: path.write_bytes(b"PAR1"), "Cannot read .*train.parquet"),
        (lambda path: write_parquet(path, [1], columns=("image", "kind")), "Name one of them 'label'"),
        (lambda path: write_parquet(path, [5], ["cat"]), "only 1 class names"),
        (lambda path: write_parquet(path, [[1, 2]]), "one class"),
        (lambda path: write_parquet(path, [None]), "no labeled training images"),
        (lambda path: pq.write_table(pa.table({"image": ["a.jpg"], "label": [1]}), path), "no image bytes"),
        (lambda path: None, "holds no data set"),
    ],
)
def test_an_unusable_parquet_folder_is_explained(tmp_path, write, words):
    write(tmp_path / "train.parquet")
    with pytest.raises(LookbackError, match=words):
        load_dataset(settings_of(data=tmp_path))
