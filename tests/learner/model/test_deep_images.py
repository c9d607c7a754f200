"""Images of more than 8 bits a channel, and the formats of phones."""

import io
import struct
import sys
import zlib
from pathlib import Path, PurePath

import numpy as np
import pytest
from PIL import Image

import lookback
from lookback.core import image_files
from lookback.core.asking.pictures import run_picture
from lookback.core.deep_images import deep_values, fixing_ranges, open_image
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.pixel_ranges import Ranges
from lookback.learner.model.encoders.pixels import PixelCache
from lookback.learner.model.loading import open_model
from lookback.learner.model.model import Model
from lookback.learner.rebuilding.candidate import Candidate
from lookback.producers.photos import is_photo, shrunk
from tests.support import encoded, run_embedded, settings_of

IMAGES = Path(__file__).parents[2] / "fixtures" / "images"
RAMP = np.tile(np.linspace(0, 255, 32).round(), (32, 1))


def grey(values):
    return encoded(values.astype(np.uint16))


def floats(values):
    return encoded(values.astype(np.float32), "TIFF")


def unsigned(values):
    """Pillow writes 32 bits only as signed, so the tag that says so is changed."""
    signed, plain = (struct.pack("<2H2I", 339, 3, 1, kind) for kind in (2, 1))
    return encoded(values.astype(np.uint32).view(np.int32), "TIFF").replace(signed, plain)


def color(values, *alpha):
    """A PNG of 16 bits a channel, which Pillow cannot write."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.dstack([values] * 3 + list(alpha)))
    header = b"IHDR" + struct.pack(">2I5B", *values.shape[::-1], 16, 6 if alpha else 2, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


CAMERAS = {
    "8 in 16": grey,
    "10 in 16": lambda levels: grey(levels * 4),
    "12 in 16": lambda levels: grey(levels * 16),
    "14 in 16": lambda levels: grey(levels * 64),
    "16": lambda levels: grey(levels * 257),
    "12 in a PGM": lambda levels: encoded((levels * 16).astype(np.uint16), "PPM"),
    "12 in color": lambda levels: color(levels * 16),
    "20 in 32": lambda levels: encoded((levels * 4096).astype(np.int32), "TIFF"),
    "12 in color with alpha": lambda levels: color(levels * 16, np.full_like(levels, 65_535)),
    "32 unsigned": lambda levels: unsigned(levels * 2**24),
    "floats to 1": lambda levels: floats(levels / 255),
    "floats about 0": lambda levels: floats(levels / 127.5 - 1),
    "float counts": lambda levels: floats(levels * 16),
}


def seen(files, ranges=None):
    ranges = ranges or Ranges()
    return [np.asarray(open_image(file, None, ranges).convert("L"), int) for file in fixing_ranges(files, ranges)]


def inputs(model, *files):
    return model.encoder.encode([decode() for _, decode in model.encoder.decode_each(files)])


@pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)
def test_a_camera_keeps_its_picture_and_its_brightness_also_when_shrunk(camera):
    dim, bright = seen([camera(RAMP // 8), camera(RAMP)], ranges := Ranges())
    assert np.abs(bright - RAMP).max() <= 1 and np.abs(dim - RAMP // 8).max() <= 1
    (small,), (plain,) = (
        seen([shrunk(make(RAMP // 8), 16)], ranges) for make in (camera, lambda levels: encoded(levels.astype("u1")))
    )
    assert np.abs(small - plain).max() <= 1


@pytest.mark.parametrize(
    ("make", "stray"), [(grey, 65_535), *((floats, one) for one in (np.nan, np.inf, -np.inf, 3e38, -9999))]
)
def test_one_stray_pixel_changes_nothing_else(make, stray):
    (spoiled := RAMP * 16)[5, 20] = stray
    assert (seen([make(spoiled)])[0] != seen([make(RAMP * 16)])[0]).sum() == 1


@pytest.mark.parametrize(("make", "fill"), [(grey, 65_535), (floats, -9999), (floats, np.finfo("f4").min)])
def test_a_border_of_no_data_changes_nothing_else(make, fill, caplog):
    (spoiled := RAMP * 4)[:4] = fill
    assert (seen([make(spoiled)])[0][4:] == seen([make(RAMP * 4)])[0][4:]).all()
    assert np.ptp(seen([shrunk(make(spoiled), 16)])[0][-1]) > 200
    assert "clipped" not in caplog.text


def test_a_nan_does_not_spread_in_a_shrunk_copy_and_an_image_of_them_is_rejected():
    (spoiled := RAMP.copy())[5, 20] = np.nan
    assert np.isfinite(deep_values(shrunk(floats(spoiled), 8))).all()
    with pytest.raises(BadRecordError, match="NaN"):
        seen([floats(RAMP * np.nan)])


def test_a_narrow_band_far_from_zero_stays_visible():
    assert np.ptp(seen([grey(29_000 + RAMP * 2)])[0]) > 80


def test_a_later_image_that_does_not_fit_is_warned_of_once_with_a_remedy(caplog):
    seen([grey(RAMP * 0)], ranges := Ranges())
    seen([grey(RAMP * 4)], ranges)
    assert "model.range=[0,4095]" not in caplog.text
    seen([grey(RAMP * 16)] * 2 + [grey(RAMP / 16)], ranges)
    assert caplog.text.count("clipped in the range [0,1023]") == caplog.text.count("nearly blank") == 1
    assert "model.range=[0,4095]" in caplog.text


def test_a_camera_with_fewer_bits_beside_another_is_warned_of_once(caplog):
    seen([grey(RAMP * 16)] * 16 + [grey(RAMP * 4)], ranges := Ranges())
    assert "dark" not in caplog.text
    seen([grey(RAMP * 16), grey(RAMP * 4)] * 16, ranges)
    assert caplog.text.count("are dark") == 1 and "its own run" in caplog.text


def test_transparent_parts_of_deep_color_become_white():
    assert np.abs(seen([color(RAMP * 0, RAMP * 257)])[0] - (255 - RAMP)).max() <= 1


def test_the_setting_fixes_the_range_so_that_any_process_can_decode():
    auto, fixed, full = (
        Model(settings_of(model__classifier="lda", model__side=32, model__color=False, model__range=one), cache)
        for cache in [PixelCache()]
        for one in ("auto", [0, 8160], "full")
    )
    file = grey(RAMP * 16)
    assert [max(inputs(model, file)[0]) for model in (auto, fixed, full)] == [254, 128, 15]
    assert [model.encoder.needs_learner(file) for model in (auto, fixed, full)] == [True, False, False]
    assert not auto.encoder.needs_learner(encoded(RAMP.astype(np.uint8)))
    assert len({model.encoder.recipe for model in (auto, fixed, full)}) == 3
    for wrong in ([5, 5], [1], "12"):
        with pytest.raises(LookbackError, match=r"^Setting model.range: must be auto.*\[0,4095\]\.$"):
            settings_of(model__range=wrong)


def test_a_run_keeps_its_range_for_predict_rebuild_and_pictures(tmp_path):
    for number in range(8):
        (path := tmp_path / "photos" / "ab"[number % 2] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(grey((RAMP.T if number % 2 else RAMP) * 16 + number))
    run_embedded(out := tmp_path / "run", data=str(tmp_path / "photos"), delay="none", model__classifier="lda")
    assert lookback.open_run(out).summary()["images"] == 8
    model, settings = open_model(out, "cpu")
    dim = grey(RAMP * 4)  # Alone, it would pass for 10 bits.
    rebuilt = Candidate(settings, model, model.settings.model_dump(mode="json") | {"classifier": "mlp"}).model
    assert [max(inputs(one, dim)[0]) for one in (model, rebuilt)] == [64, 64]
    assert np.asarray(Image.open(io.BytesIO(run_picture(out, dim, 32)))).max() == pytest.approx(64, abs=2)


def test_a_promoted_model_from_before_the_setting_keeps_its_scale():
    kind = settings_of().model.model_dump(mode="json", exclude={"range"})
    assert Model(settings_of(), kind=kind).settings.range == "full"


def test_one_grey_or_tiny_image_at_the_start_does_not_fix_the_model():
    model = Model(settings_of(model__classifier="lda"))
    inputs(model, encoded(Image.new("L", (1, 1))), encoded(Image.new("RGB", (8, 6), "red")))
    assert model.encoder.pixel_shape == (6, 8, 3)


def test_the_formats_of_phones_are_read_upright():
    assert all(is_photo(PurePath(path.name)) for path in IMAGES.iterdir())
    assert [open_image((IMAGES / name).read_bytes(), None).size for name in ("n02.avif", "n03.mpo")] == [(16, 16)] * 2
    pytest.importorskip("pi_heif")
    for file in (heic := (IMAGES / "turned.heic").read_bytes(), shrunk(heic, 16)):
        image = open_image(file, None)
        assert image.height == 2 * image.width and image.getpixel((2, 2)) == pytest.approx((200, 30, 30), abs=6)


def test_heic_without_its_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    monkeypatch.setattr(image_files, "_heic_formats", image_files._heic_formats.__wrapped__)
    with pytest.raises(BadRecordError, match=r"HEIC.*pip install '\.\[heic\]'"):
        open_image((IMAGES / "turned.heic").read_bytes(), None)
