"""Made-up images that any model learns quickly."""

import numpy as np


def pattern(label, rng, side=8):
    """Noise with one bright row, whose position gives the class away."""
    pixels = rng.integers(0, 160, (side, side), dtype=np.uint8)
    pixels[label % side] = 255
    return pixels
