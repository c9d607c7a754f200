"""What accuracy is: among the images whose class is known, the share whose answer was that class.

The answer is the one given when the image came, and no answer counts as wrong. The class is that of the truth or of a
label. The rule is written for Python and for SQL here, side by side, and nowhere else.
"""

from typing import TypeVar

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


def accuracy_sql(answer: str, actual: str) -> str:
    """The same as an aggregate over two columns."""
    return f"count(nullif({answer} = {actual}, false)) / nullif(count({actual}), 0)"
