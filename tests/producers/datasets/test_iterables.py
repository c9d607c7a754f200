import io

import pytest
from PIL import Image

from lookback.core.errors import LookbackError
from tests.producers.own import labels_of, load, write_photos

NAMES = ["in/007.png", "in/é.png"]
SOURCES = """
import itertools
import numpy as np
from PIL import Image

def mixed(shade=0):
    yield np.full((2, 3), shade, np.uint8), np.int64(3)
    yield {"image": Image.new("L", (3, 2), shade), "id": "007", "label": "cat", "source": "north"}
    yield "in/007.png"

def endless():
    return ((Image.new("L", (2, 2), n % 256), n % 2) for n in itertools.count())

def failing():
    yield from mixed()
    raise KeyError("the cause")

misspelled = [{"image": b"", "lable": "cat"}]
floats = [(np.zeros((2, 2)), "cat")]
"""


@pytest.fixture
def sources(tmp_path, monkeypatch):
    write_photos(tmp_path, NAMES)
    (tmp_path / "mine.py").write_text(SOURCES)
    monkeypatch.chdir(tmp_path)


def test_an_iterable_may_yield_arrays_images_and_paths(sources):
    dataset = load("mine.py:mixed:shade=9")
    assert labels_of(dataset) == {"item-000000": "3", "007": "cat", "in/007.png": None}
    assert [Image.open(io.BytesIO(dataset.train.images[row])).getcolors() for row in (0, 1)] == [[(6, 9)]] * 2
    assert dataset.fingerprint == load("mine.py:mixed:shade=9").fingerprint != load("mine.py:mixed").fingerprint
    assert len(load("mine.py:endless", limit=5).train) == 5


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("failing", r"failed at line 16 of .*mine.py with KeyError\('the cause'\)"),
        ("misspelled", "has the keys image, lable"),
        ("floats", "ndarray float64"),
        ("absent", "There is no mine.py:absent"),
    ],
)
def test_an_unusable_iterable_is_explained(sources, name, words):
    with pytest.raises(LookbackError, match=words):
        load(f"mine.py:{name}")
