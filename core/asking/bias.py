"""Says when the queue's choosing has made the labeled images a poor sample of the stream."""

BIASED_ESTIMATE = "It learns from the hard images that the queue chose, so it may be far too low."
_NOTABLE = 0.05


def is_biased(chosen: int, labeled: int, images: int) -> bool:
    """Whether a notable share of the labels was `chosen`, while a notable share of the images has no label.

    >>> is_biased(80, 100, 1000), is_biased(4, 100, 1000), is_biased(80, 990, 1000), is_biased(20, 0, 1000)
    (True, False, False, False)
    """
    return 0 < _NOTABLE * labeled <= chosen and labeled < (1 - _NOTABLE) * images
