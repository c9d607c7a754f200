"""`--data` and `--labels` in real object storage."""

import pytest

from lookback.core.errors import LookbackError
from lookback.core.events import MAX_IMAGE_BYTES
from lookback.core.objects import Objects
from lookback.producers.datasets import mirror
from lookback.producers.datasets.load import load_dataset
from tests.support import picture, settings_of

FILES = {f"{name}/é {n}.png": picture(n, label) for label, name in enumerate(("cat", "dog")) for n in range(2)}


@pytest.fixture
def prefix(object_store, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    prefix = object_store.new_prefix()
    for name, data in FILES.items():
        object_store.put(f"{prefix}/{name}", data)
    return prefix


def load(store, data, **values):
    return load_dataset(settings_of(data=data, objects=store.settings(), **values))


def test_a_prefix_is_the_same_data_set_as_its_folder(object_store, prefix, tmp_path):
    for name, data in FILES.items():
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    assert load(object_store, f"{prefix}/").fingerprint == load(object_store, tmp_path / "photos").fingerprint
    labels = object_store.put(f"{object_store.new_prefix()}/l.csv", "file,label\ncat/é 0.png,x\ndog/é 0,y\n".encode())
    assert load(object_store, prefix, labels=labels).classes == ["x", "y"]


def test_the_copy_follows_the_store_and_fetches_only_what_changed(object_store, prefix, monkeypatch):
    monkeypatch.setattr(mirror, "SECOND", 0)
    load(object_store, prefix)
    fetched, download = set(), Objects.download
    monkeypatch.setattr(Objects, "download", lambda self, uri, file: fetched.add(uri) or download(self, uri, file))
    object_store.delete(f"{prefix}/cat/é 0.png")
    changed = object_store.put(f"{prefix}/dog/é 0.png", picture(7) + b"longer")
    object_store.put(f"{prefix}/dog/large.png", bytes(MAX_IMAGE_BYTES + 1))
    dataset = load(object_store, prefix)
    assert (fetched, dataset.train.ids) == ({changed}, ["cat/é 1.png", "dog/é 0.png", "dog/é 1.png"])
    assert dataset.train.images[1] == picture(7) + b"longer"
    assert ("dog/large.png", "too_large") in [(one.id, one.reason) for one in dataset.rejections]


def test_mistakes_are_named(object_store, prefix):
    for data, values, words in [
        (f"{prefix}/ca", {}, "no object under"),
        (f"{prefix}/cat/é 0.png", {}, "no object under"),
        ("s3://misspelled", {}, "no bucket misspelled"),
        (prefix, {"labels": f"{prefix}/none.csv"}, "Check --labels"),
        (prefix, {"labels": "s3://key:secret@photos/a.csv"}, "keys go under"),
        (prefix, {"objects__secret_key": "wrong"}, "Signature|ACCESS_DENIED|SIGNATURE"),
    ]:
        with pytest.raises(LookbackError, match=words):
            load(object_store, data, **values)
