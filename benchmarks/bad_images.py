"""Time the rejection of bad image files, and the memory that it takes, beside the decoding of a good photo.

Each goes through a source's check and the learner's decoder. Exits 1 on a wrong outcome, or past 1 s or 200 MB.
"""

import io
import resource
import struct
import sys
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from PIL import Image

from lookback.core.errors import BadRecordError
from lookback.producers.photos import require_whole

MOST_S, MOST_MB = 1, 200
GOOD = "a good JPEG of 12 megapixels"


def saved(size: tuple[int, int], kind: str, **options: object) -> bytes:
    Image.effect_noise(size, 20).convert("RGB").save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def files() -> dict[str, bytes]:
    photo, progressive = saved((4000, 3000), "JPEG"), saved((4000, 3000), "JPEG", progressive=True)
    kinds = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP"
    png, jpeg, bmp, gif, tiff, webp = (saved((64, 64), kind) for kind in kinds)
    side, size_at = 32_000, jpeg.index(b"\xff\xc0") + 5
    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)
    return {
        GOOD: photo,
        "the same, cut off": photo[: len(photo) // 2],
        "a progressive one, cut off": progressive[: len(progressive) // 2],
        "an empty file": b"",
        "a PNG that claims a billion pixels": png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        "a JPEG that does": jpeg[:size_at] + struct.pack(">2H", side, side) + jpeg[size_at + 4 :],
        "a BMP that does": bmp[:18] + struct.pack("<2i", side, side) + bmp[26:],
        "a GIF that does": gif[:6] + struct.pack("<2H", side, side) + gif[10:],
        "a TIFF that does": tiff.replace(struct.pack("<2I", 1, 64), struct.pack("<2I", 1, side)),
        "a WebP that claims its most": webp[:26] + struct.pack("<2H", 16_383, 16_383) + webp[30:],
    }


def measure(stage: str, name: str, data: bytes) -> tuple[str, bool]:
    """A line for the table, and whether the targets are met."""
    read: Callable[[bytes], object] = require_whole
    if stage == "learner":
        from lookback.learner.model.encoders.pixels import (  # A source does without its memory.
            Decoder,
            PixelCache,
            Shape,
        )

        read = partial(Decoder(Shape(32, 32, 3), PixelCache()).pixels, digest=0)
    started, outcome = time.perf_counter(), "decoded"
    try:
        read(data)
    except BadRecordError as error:
        outcome = error.reason
    took_s = time.perf_counter() - started
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    met = (outcome == "decoded") == (name == GOOD) and took_s <= MOST_S and peak_mb <= MOST_MB
    return f"{stage:<9}{name:<36}{outcome:<13}{took_s:6.3f} s {peak_mb:5.0f} MB at most{'' if met else '  MISSED'}", met


def main() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as apart:
        made = apart.submit(files).result()  # A child's peak memory starts from its parent's.
        results = [
            apart.submit(measure, stage, *file).result() for stage in ("source", "learner") for file in made.items()
        ]
    print(*(line for line, _ in results), sep="\n")
    sys.exit(0 if all(met for _, met in results) else 1)


if __name__ == "__main__":
    main()
