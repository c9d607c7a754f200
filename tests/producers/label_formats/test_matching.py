import pytest

from lookback.core.errors import BadRecordError
from lookback.producers.label_formats.matching import Matcher


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("south/1.jpg", "south/1.jpg"),
        ("D:\\photos\\north\\1.jpg", "north/1.jpg"),
        ("https://example.org/north/a%20(2).jpg", "north/a (2).jpg"),
        ("007", "north/007.jpg"),
        ("A (2).JPG", "north/a (2).jpg"),
        ("1.jpg", "ambiguous"),
        ("7", "unmatched"),
        ("east/007.jpg", "unmatched"),
        ("a_2.jpg", "unmatched"),
    ],
)
def test_a_name_fits_one_image_or_says_why_not(name, expected):
    matcher = Matcher()
    for id_ in ("north/1.jpg", "south/1.jpg", "north/007.jpg", "north/a (2).jpg"):
        matcher.add(id_)
    try:
        found = matcher.match(name)
    except BadRecordError as error:
        found = error.reason
    assert found == expected
