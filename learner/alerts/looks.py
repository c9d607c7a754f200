"""Three numbers that describe a picture's quality, and that depend little on what it shows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_GRID = 16
_HIGHLIGHT = 0.98
_NOISE = 0.5
"""About what rounding to 8 bits adds to a squared slope."""


class Look(NamedTuple):
    brightness: float
    """The level of the highlights, from 0 to 255. The mean would follow the size of a bright object."""
    contrast: float
    """The standard deviation of the levels."""
    sharpness: float
    """How abruptly slopes change, relative to how steep they are. Photos have about 1.2."""


def looks_of(pictures: NDArray[np.uint8]) -> list[Look]:
    """`pictures` has the axes image, row, column and channel.

    >>> edge, ramp = [0, 0, 0, 200, 200, 200], [0, 40, 80, 120, 160, 200]
    >>> [round(look.sharpness, 1) for look in looks_of(np.uint8([[edge] * 6, [ramp] * 6])[..., None])]
    [1.4, 0.0]
    """
    count, height, width, channels = pictures.shape
    levels = pictures[..., 0]
    for channel in range(1, channels):  # The brightest channel, so that colored light is not taken for darkness.
        levels = np.maximum(levels, pictures[..., channel])
    grey = levels.astype(np.float32)
    sample = np.sort(grey[:, :: -(-height // _GRID), :: -(-width // _GRID)].reshape(count, -1))
    slopes, bends = np.full(count, _NOISE * height * width), np.zeros(count)
    for axis in (1, 2):
        slope = np.diff(grey, axis=axis)
        slopes += _energy(slope)
        bends += _energy(np.diff(slope, axis=axis))
    grey -= grey.mean(axis=(1, 2), keepdims=True)
    columns = sample[:, int(_HIGHLIGHT * sample.shape[1])], np.sqrt(_energy(grey) / (height * width))
    return list(map(Look, *(column.tolist() for column in (*columns, np.sqrt(bends / slopes)))))


def _energy(values: NDArray[np.float32]) -> NDArray[np.float32]:
    flat = values.reshape(len(values), -1)
    energy: NDArray[np.float32] = np.vecdot(flat, flat)
    return energy
