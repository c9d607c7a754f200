import gzip
import hashlib
import http.server
import io
import json
import pickle
import tarfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lookback._launch.local_broker import free_port
from lookback.core.errors import LookbackError
from lookback.producers.datasets import load
from lookback.producers.datasets.huggingface import declared_classes
from lookback.producers.datasets.load import load_dataset
from tests.support import picture, settings_of, write_idx


def names(dataset):
    return [dataset.classes[label] if label >= 0 else None for label in dataset.train.labels]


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


def test_the_sample_ships_small_and_with_its_licence():
    folder = Path(load.__file__).parents[1] / "sample"
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 3_000_000
    assert "Zalando" in (folder / "LICENSE").read_text()
    dataset = load_dataset(settings_of(data="sample"))
    assert (len(dataset.train), len(dataset.test), dataset.classes[dataset.train.labels[0]]) == (
        5500,
        1000,
        "Ankle boot",
    )


def test_idx_images_are_files_with_the_same_pixels_zipped_or_not(tmp_path):
    pixels, _ = write_idx(tmp_path, train=8, test=2, classes=3)
    plain = load_dataset(settings_of(data=tmp_path))
    assert np.array_equal(Image.open(io.BytesIO(plain.train.images[5])), pixels[5])
    assert names(plain) == list("01201201")
    for path in list(tmp_path.iterdir()):
        path.with_name(path.name.replace("-idx", ".idx") + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert load_dataset(settings_of(data=tmp_path)).fingerprint == plain.fingerprint


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("train-images-idx3-ubyte", lambda content: content[:-1], "header promises"),
        ("train-images-idx3-ubyte", lambda content: b"", "Download or copy it again"),
        ("train-images-idx3-ubyte", lambda content: b"<html>" + content, "not an IDX file"),
        ("train-labels-idx1-ubyte", lambda content: content[:7] + b"\x07" + content[8:-1], "8 images, but"),
        ("train-labels-idx1-ubyte", None, "no train-labels-idx1-ubyte"),
    ],
)
def test_a_damaged_idx_folder_is_explained(tmp_path, name, change, words):
    write_idx(tmp_path, train=8)
    path = tmp_path / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(LookbackError, match=words):
        load_dataset(settings_of(data=tmp_path))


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


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder, and its address on loopback, for torchvision to download from."""
    monkeypatch.setattr(load, "user_cache_path", lambda _: tmp_path / "cache")
    (folder := tmp_path / "mirror").mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "kind", "first"), [("mnist", "MNIST", "0"), ("fashion-mnist", "FashionMNIST", "T-shirt/top")]
)
def test_idx_data_by_name_is_downloaded_once(mirror, monkeypatch, name, kind, first):
    folder, address = mirror
    write_idx(folder, train=6, test=3)
    resources = []
    for path in list(folder.iterdir()):
        path.with_suffix(".gz").write_bytes(zipped := gzip.compress(path.read_bytes()))
        resources.append((f"{path.name}.gz", hashlib.md5(zipped).hexdigest()))
    monkeypatch.setattr(f"torchvision.datasets.{kind}.resources", resources)
    monkeypatch.setattr(f"torchvision.datasets.{kind}.mirrors", [f"http://127.0.0.1:{free_port()}/"])
    with pytest.raises(LookbackError, match=f"Cannot download {name}.*give --data their folder"):
        load_dataset(settings_of(data=name))
    monkeypatch.setattr(f"torchvision.datasets.{kind}.mirrors", [address])
    assert names(load_dataset(settings_of(data=name)))[0] == first
    monkeypatch.setattr(f"torchvision.datasets.{kind}.mirrors", [])
    assert len(load_dataset(settings_of(data=name)).test) == 3


def test_cifar10_by_name_keeps_its_colors(mirror, monkeypatch):
    folder, address = mirror
    red = np.repeat(np.array([[255, 0, 0]], np.uint8), 1024, axis=1)
    files = {"batch": pickle.dumps({"data": red, "labels": [1]}), "meta": pickle.dumps({"names": ["plane", "car"]})}
    with tarfile.open(folder / "cifar.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(f"cifar-10-batches-py/{name}")).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    batches = [["batch", hashlib.md5(files["batch"]).hexdigest()]]
    meta = {"filename": "meta", "key": "names", "md5": hashlib.md5(files["meta"]).hexdigest()}
    patched = {
        "url": f"{address}cifar.tar.gz",
        "tgz_md5": None,
        "train_list": batches,
        "test_list": batches,
        "meta": meta,
    }
    for attribute, value in patched.items():
        monkeypatch.setattr(f"torchvision.datasets.CIFAR10.{attribute}", value)
    dataset = load_dataset(settings_of(data="cifar10"))
    assert names(dataset) == ["car"]
    assert Image.open(io.BytesIO(dataset.train.images[0])).getcolors() == [(1024, (255, 0, 0))]
