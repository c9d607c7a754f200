import gzip
import hashlib
import http.server
import io
import pickle
import tarfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lookback._launch.local_broker import free_port
from lookback.core.errors import LookbackError
from lookback.producers.datasets import load
from lookback.producers.datasets.load import load_dataset
from tests.producers.own import names
from tests.support import settings_of, write_idx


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
