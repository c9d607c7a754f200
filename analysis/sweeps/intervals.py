"""The interval of a mean over seeds."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def margin_95(sd: ArrayLike, count: ArrayLike) -> NDArray[np.float64]:
    """Half the width of Student's 95% interval. NaN for fewer than two values.

    >>> margin_95([1, 1], [4, 1]).round(3).tolist()
    [1.591, nan]
    """
    from scipy.special import stdtrit  # This import takes 0.3 s, and a sweep's workers never need it.

    return np.asarray(stdtrit(np.subtract(count, 1), 0.975) * np.asarray(sd) / np.sqrt(np.maximum(count, 1)))
