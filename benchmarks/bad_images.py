"""Time the rejection of bad image files, and the memory that it takes, beside the decoding of a good photo."""

import io
import resource
import struct
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from PIL import Image

from lookback.core.errors import BadRecordError
from lookback.learner.pixels import Decoder, PixelCache, Shape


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
        "a good JPEG of 12 megapixels": photo,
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


def measure(name: str, data: bytes) -> str:
    started, outcome = time.perf_counter(), "decoded"
    try:
        Decoder(Shape(32, 32, 3), PixelCache()).pixels(data, 0)
    except BadRecordError as error:
        outcome = error.reason
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return f"{name:<36}{outcome:<13}{time.perf_counter() - started:6.3f} s {peak_mb:5.0f} MB at most"


def main() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as apart:
        made = apart.submit(files).result()  # A child's peak memory starts from its parent's.
        print(*apart.map(measure, made, made.values()), sep="\n")


if __name__ == "__main__":
    main()
