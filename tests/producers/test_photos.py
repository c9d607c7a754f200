import io

import numpy as np
from PIL import ExifTags, Image

from lookback.producers.photos import shrunk
from tests.support import encoded, picture


def test_a_shrunk_photo_is_upright_and_keeps_its_depth():
    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[:, :200] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    small = Image.open(io.BytesIO(shrunk(encoded(pixels, "JPEG", exif=exif), 40)))
    assert (small.size, small.getexif(), small.getpixel((10, 5))) == ((20, 40), {}, (255, 255, 255))
    deep = Image.open(io.BytesIO(shrunk(encoded(np.full((80, 80), 30_000, np.uint16)), 40)))
    assert (deep.size, deep.getpixel((5, 5))) == ((40, 40), 30_000)
    assert shrunk(picture(0), 40) == picture(0)
