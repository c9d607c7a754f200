import gzip
import io

import numpy as np
import pytest
from PIL import Image

from lookback.core.errors import LookbackError
from lookback.producers.datasets.load import load_dataset
from tests.producers.own import names
from tests.support import settings_of, write_idx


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
