"""What accuracy is: among the images whose class is known, the share whose answer was that class.

The answer is the one given when the image came, and no answer counts as wrong. The class is that of the truth or of a
label. The rule is written here for Python, NumPy and SQL, side by side, and nowhere else.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Class = TypeVar("Class")


def is_correct(answer: Class | None, actual: Class | None) -> bool:
    """
    >>> is_correct("cat", "cat"), is_correct(None, "cat"), is_correct(None, None)
    (True, False, False)
    """
    return actual is not None and answer == actual


def accuracy(correct: float, known: float) -> float | None:
    """None if no image's class is known."""
    return correct / known if known else None


def are_correct(answers: NDArray[np.int64], actual: NDArray[np.int64], no_class: int) -> NDArray[np.bool_]:
    """`is_correct` for arrays of class indices, in which the index `no_class` stands for None.

    >>> are_correct(np.array([1, 0, 0]), np.array([1, 1, 0]), no_class=0).tolist()
    [True, False, False]
    """
    return np.asarray((actual != no_class) & (answers == actual))


def accuracies(correct: NDArray[Any], known: NDArray[Any]) -> NDArray[np.float64]:
    """`accuracy` for arrays of counts, with NaN for None.

    >>> accuracies(np.array([1, 0]), np.array([2, 0])).tolist()
    [0.5, nan]
    """
    return np.asarray(correct / np.where(known > 0, known, np.nan))


def correct_sql(answer: str, actual: str) -> str:
    """A SQL aggregate that counts the rows for which `is_correct` holds, given the names of two columns."""
    return f"count(nullif({answer} = {actual}, false))"


def accuracy_sql(answer: str, actual: str) -> str:
    """`accuracy` as a SQL aggregate, given the names of two columns."""
    return f"{correct_sql(answer, actual)} / nullif(count({actual}), 0)"
