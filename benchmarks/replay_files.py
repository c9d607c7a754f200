"""The peak memory of a replay of many large photos, beside that of a tenth as many.

Usage: python -m benchmarks.replay_files [--photos N]. It writes N twelve-megapixel photos to a temporary folder.
Exits 1 if the added photos raise the peak by more than a quarter of their bytes, as holding them would.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import measure


def write_photo(path: Path) -> None:
    noise = np.random.default_rng(0).integers(0, 255, (750, 1000, 3), np.uint8)
    Image.fromarray(noise).resize((4000, 3000)).save(path, quality=70)


def replay_peak_mb(folder: Path, photo: Path, count: int) -> float:
    """Every label comes in one dump, near the end, so that every photo has to wait."""
    for number in range(count):
        (path := folder / "photos" / str(number % 2) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photo.read_bytes() + b"%d\xff\xd9" % number)
    last_tick = max(count // 4 - 1, 1)
    flags = ["--data=photos", "--batch=4", f"--delay=burst:every={last_tick}", "--set=log_level=warning"]
    return measure.run(*measure.LOOKBACK, "run", *flags, cwd=folder).mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=400)
    count = parser.parse_args().photos
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_photo(folder / "good.jpg")
        sizes = count // 10, count
        few, many = (replay_peak_mb(folder / str(size), folder / "good.jpg", size) for size in sizes)
        photo_mb = (folder / "good.jpg").stat().st_size / 1e6
        print(f"Photos of {photo_mb:.1f} MB: {sizes[0]} peak at {few:.0f} MB, {count} at {many:.0f} MB")
        print(f"Ten times the photos take {many / few:.2f} times the memory")
        if many - few > (allowed := (count - sizes[0]) * photo_mb / 4):
            sys.exit(f"Missed: the peak rose by more than {allowed:.0f} MB")


if __name__ == "__main__":
    main()
