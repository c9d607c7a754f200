"""Scores the same 400 grey images as 8 bits, as 10 and 12 bits in 16, and as floats.

Exits 1 if they differ by more than 2 points.
"""

import gzip
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import lookback
from lookback import producers

_SAMPLE, _COUNT = Path(producers.__file__).parent / "sample", 400
_CAMERAS = {
    "8 bits": (".png", np.uint8, 255),
    "10 bits in 16": (".png", np.uint16, 1023),
    "12 bits in 16": (".png", np.uint16, 4095),
    "Floats from 0 to 1": (".tif", np.float32, 1),
    "Float counts": (".tif", np.float32, 4095),
}


def accuracy(folder: Path, camera: str, range_: str) -> float:
    """Online, since that is over all 400. Each deep image has one stray pixel: a NaN, or the highest value."""
    suffix, kind, top = _CAMERAS[camera]
    pixels, labels = (
        np.frombuffer(gzip.decompress((_SAMPLE / f"train-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    for number, image in enumerate(pixels.reshape(-1, 28, 28)[:_COUNT]):
        values = (image.astype(float) * top / 255).astype(kind)
        if kind is not np.uint8:
            values[0, 0] = np.nan if kind is np.float32 else 65_535
        (path := folder / "images" / f"{number}{suffix}").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(path)
    rows = (f"{number}{suffix},{label}\n" for number, label in enumerate(labels[:_COUNT]))
    (folder / "labels.csv").write_text("id,label\n" + "".join(rows))
    run = lookback.run(
        data=folder / "images", labels=folder / "labels.csv", out=folder / "run", order="recorded", delay="none",
        batch=8, budget=4, holdout=0, model={"range": range_}, log_level="error",
    )  # fmt: skip
    return 100 * run.summary()["online_accuracy"]


def main() -> None:
    print("| Pixels | `model.range=auto` | `full` |\n| --- | --- | --- |")
    scores = []
    for camera in _CAMERAS:
        with tempfile.TemporaryDirectory() as scratch:
            auto, full = (accuracy(Path(scratch, range_), camera, range_) for range_ in ("auto", "full"))
        print(f"| {camera} | {auto:.1f}% | {full:.1f}% |", flush=True)
        scores.append(auto)
    sys.exit(max(scores) - min(scores) > 2)


if __name__ == "__main__":
    main()
