import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from lookback.core.errors import BadRecordError
from lookback.core.events import digest
from lookback.learner.model.encoders.pixels import Decoder, PixelCache, Shape, choose_shape
from tests.support import encoded

RED = Image.new("RGB", (60, 40), (200, 30, 30))
WHITE_IS_0, BLACK_IS_0 = (struct.pack("<HHIH", 262, 3, 1, value) for value in (0, 1))  # A TIFF tag.


def decoded(data, shape=(4, 4, 3)):
    return np.frombuffer(Decoder(Shape(*shape), PixelCache()).pixels(data, digest(data)), np.uint8).reshape(shape)


@pytest.mark.parametrize(
    ("data", "color"),
    [
        *((encoded(RED, kind), (200, 30, 30)) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF", "AVIF")),
        (encoded(RED.convert("CMYK"), "JPEG"), (200, 30, 30)),
        (encoded(RED.quantize()), (200, 30, 30)),
        (encoded(Image.new("RGBA", (9, 9), (0, 0, 0, 0))), (255, 255, 255)),
        (encoded(np.full((9, 9), 0x8000, np.uint16)), (128, 128, 128)),
        (encoded(Image.new("1", (9, 9), 1)), (255, 255, 255)),
        (encoded(RED, "JPEG", progressive=True), (200, 30, 30)),
        (encoded(RED.convert("CMYK"), "TIFF"), (200, 30, 30)),
        (encoded(RED.quantize(), "BMP"), (200, 30, 30)),
        (encoded(RED.quantize(), transparency=0), (255, 255, 255)),
        (encoded(Image.new("RGBA", (9, 9), (255, 0, 0, 128)), "WEBP", lossless=True), (255, 127, 127)),
        (encoded(Image.new("LA", (9, 9), (0, 64))), (191, 191, 191)),
        (encoded(np.full((9, 9), 0x8000, ">u2"), "TIFF"), (128, 128, 128)),
        (encoded(np.full((9, 9), 0x4000, "<u2"), "TIFF").replace(BLACK_IS_0, WHITE_IS_0), (191, 191, 191)),
        (encoded(np.full((9, 9), 0.25, np.float32), "TIFF"), (64, 64, 64)),
        (encoded(RED, exif=b"Exif\0\0damaged"), (200, 30, 30)),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_an_image_comes_out_as_a_person_sees_it(data, color):
    assert np.abs(decoded(data).astype(int) - color).max() <= 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied(kind):
    upright = np.kron([[0, 80], [160, 240]], np.ones((32, 48))).astype(np.uint8)
    mirrored = np.fliplr(upright)
    stored = [upright, mirrored, np.rot90(upright, 2), np.rot90(mirrored, 2)]
    stored += [np.rot90(mirrored), np.rot90(upright), np.rot90(mirrored, 3), np.rot90(upright, 3)]
    for orientation, pixels in enumerate(stored, 1):
        (exif := Image.Exif())[0x0112] = orientation
        corners = decoded(encoded(pixels, kind, exif=exif), (8, 8, 1))[::7, ::7].ravel()
        assert corners.tolist() == pytest.approx([0, 80, 160, 240], abs=4), orientation


@pytest.mark.parametrize("shape", [(3, 5, 1), (3, 5, 3)])
def test_the_shortcut_for_raw_pixels_agrees_with_a_full_decode(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.array_equal(decoded(encoded(pixels.squeeze(), "PPM"), shape), pixels)
    assert np.array_equal(decoded(encoded(pixels.squeeze()), shape), pixels)


def test_the_first_image_sets_what_the_settings_leave_open():
    small = encoded(np.zeros((28, 20), np.uint8))
    assert choose_shape([small], None, None) == (28, 20, 1)
    assert choose_shape([small], 16, True) == (16, 16, 3)
    assert choose_shape([encoded(RED.resize((800, 600)), "JPEG")], None, None) == (32, 32, 3)


def claiming(side):
    data, header = encoded(RED), b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "undecodable"),
        (b"<html>", "undecodable"),
        (encoded(Image.effect_noise((64, 64), 50), "JPEG")[:900], "undecodable"),
        (encoded(Image.effect_noise((64, 64), 50), "JPEG", progressive=True)[:900], "undecodable"),
        (b"P6\n4 4\n255\nshort", "undecodable"),
        (claiming(9000), "too_large"),
        (claiming(40_000), "too_large"),
    ],
    ids=range(7),
)
def test_a_bad_file_has_a_reason(data, reason):
    with pytest.raises(BadRecordError) as error:
        decoded(data)
    assert error.value.reason == reason


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_damage_gets_past_as_another_kind_of_error():
    rng, outcomes = np.random.default_rng(0), set()
    for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF") * 60:
        data = np.frombuffer(encoded(RED, kind), np.uint8).copy()
        data[rng.integers(min(len(data), 200), size=3)] = rng.integers(256, size=3)
        try:
            outcomes.add(decoded(data.tobytes()).shape)
        except BadRecordError as error:
            outcomes.add(error.reason)
    assert {(4, 4, 3), "undecodable"} <= outcomes


def test_the_cache_drops_its_oldest_when_full():
    cache, shape = PixelCache(max_bytes=10_000), Shape(1, 800, 1)
    for n in range(100):
        cache.put_all(shape, {n: bytes(800)})
    assert [n for n in range(100) if cache.get(shape, n)][-5:] == [95, 96, 97, 98, 99]
    assert sum(bool(cache.get(shape, n)) for n in range(100)) <= 10


def test_whatever_pillow_raises_is_a_rejection(monkeypatch):
    def overflow(*_, **__):
        raise OverflowError("a damaged TIFF palette does this")

    data = encoded(RED)
    monkeypatch.setattr(ImageFile.ImageFile, "load", overflow)
    with pytest.raises(BadRecordError, match="damaged"):
        decoded(data)
