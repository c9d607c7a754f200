"""Usage: python write_photos.py FOLDER. Writes the bundled sample as FOLDER/<class>/*.jpg, for live_client.py."""

import gzip
import sys
from importlib.resources import files
from pathlib import Path

from PIL import Image

CLASSES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]

sample = files("lookback.producers") / "sample"
pixels = gzip.decompress((sample / "train-images-idx3-ubyte.gz").read_bytes())[16:]
labels = gzip.decompress((sample / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
for row, label in enumerate(labels[:2000]):
    path = Path(sys.argv[1], CLASSES[label], f"{row}.jpg")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes("L", (28, 28), pixels[row * 784 : (row + 1) * 784]).save(path)
