"""What photos cost beyond the network, and beside decoding them whole."""

import io
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import measure
from benchmarks.races.camera import photo
from benchmarks.races.race import Finding, Track, against, ratios, require
from lookback._launch.process_setup import prepare_process
from lookback.core.settings.loading import PRESETS, load_settings
from lookback.learner.model.encoders.pixels import Decoder, PixelCache, Shape

_MODEL = PRESETS["photos"]["model"]
_SIZE = (_MODEL["side"], _MODEL["side"])
_PHOTOS, _BATCH = 960, 32
_TINTS = {"red": (1, 0.5, 0.5), "green": (0.5, 1, 0.5), "blue": (0.5, 0.5, 1)}


def backbone(track: Track) -> Iterator[Finding]:
    """Importing PyTorch is left out of both. Lookback's time has all else: loading, reading, learning, writing."""
    folder = write_photos(track.folder())
    ours, bare = track.in_turns(
        lambda: measure.apart(_preset_rate, folder, track.folder()), lambda: measure.apart(_bare_rate, folder)
    )
    detail = against(ours, bare, "photos a second")
    yield Finding("`photos`: rate over its bare network's", ratios(ours, bare), detail, least=0.8)


def jpegs(track: Track) -> Iterator[Finding]:
    rng = np.random.default_rng(0)
    files, decoded = [photo((4000, 3000), rng) for _ in range(5)], {}

    def ours(file: bytes) -> bytes:
        return Decoder(Shape(*_SIZE, 3), PixelCache(), bicubic=True).pixels(file, 0)

    def pillow(file: bytes) -> bytes:
        return Image.open(io.BytesIO(file)).resize(_SIZE, Image.Resampling.BICUBIC).tobytes()

    def ms_each(decode: Callable[[bytes], bytes]) -> float:
        started = time.perf_counter()
        decoded[decode] = b"".join(map(decode, files))
        return 1000 * (time.perf_counter() - started) / len(files)

    own_ms, whole_ms = track.in_turns(partial(ms_each, ours), partial(ms_each, pillow))
    one, other = (np.frombuffer(pixels, np.uint8).astype(int) for pixels in decoded.values())
    require(np.abs(one - other).mean() < 1, "the two decoders differ by more than one level in 255")
    detail = f"{against(own_ms, whole_ms, 'ms', 0)}, on files of {len(files[0]) / 1e6:.1f} MB"
    yield Finding("12-megapixel JPEGs: speed over a whole decode's", ratios(whole_ms, own_ms), detail, least=3)


def write_photos(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for number in range(_PHOTOS):
        (path := folder / (tint := list(_TINTS)[number % 3]) / f"{number}.jpg").parent.mkdir(exist_ok=True)
        path.write_bytes(photo((640, 480), rng, _TINTS[tint]))
    return folder


def _preset_rate(photos: Path, out: Path) -> float:
    import lookback
    from lookback._pipeline.run_learner import learn

    prepare_process()
    given = {"preset": "photos", "data": photos, "out": out, "delay": "fixed:2", "batch": _BATCH}
    started = time.perf_counter()
    learn(load_settings(given, variables=False), threading.Event())
    rate, summary = _PHOTOS / (time.perf_counter() - started), lookback.open_run(out).summary()
    require(summary["images"] == _PHOTOS and summary["online_accuracy"] > 0.7, "`photos` did not learn the tints")
    return rate


def _bare_rate(photos: Path) -> float:
    import torch
    import transformers

    prepare_process()
    transformers.logging.disable_progress_bar()
    network = transformers.AutoModel.from_pretrained(_MODEL["backbone"]).eval()
    pixels = np.stack([Image.open(path).resize(_SIZE) for path in photos.glob("*/*.jpg")])
    batches = (torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255).split(_BATCH)
    with torch.inference_mode():
        network(batches[0])
        started = time.perf_counter()
        features = torch.cat([network(batch).pooler_output for batch in batches])
    require(len(features) == _PHOTOS and features.isfinite().all(), "the bare network gave no features")
    return _PHOTOS / (time.perf_counter() - started)
