import contextlib
import sqlite3
import tracemalloc

from hypothesis import given, settings
from hypothesis import strategies as st

from lookback.producers.label_formats.matching import Matcher
from lookback.producers.watch.names import StoredMatcher
from lookback.producers.watch.notes import Notes

PARTS = st.sampled_from(["a", "A", "a0", "0a", "a.jpg", "A.JPG", "é (2).png", "é_2.png", "e\u0301", "ａ／a"])  # noqa: RUF001
PATHS = st.lists(PARTS, min_size=1, max_size=3).map("/".join)
IDS = st.sets(st.tuples(PATHS, st.sampled_from([".jpg", ".JPG", ".png"])).map("".join), max_size=8)


def stored(database, ids):
    return StoredMatcher(database, Notes(database), lambda: ids, ids.__contains__)


@settings(max_examples=60)
@given(IDS, IDS, st.lists(PATHS, max_size=6), st.booleans())
def test_names_on_disk_match_as_names_in_memory_do(first, later, names, from_studio):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        ids = set(first)
        stored(database, ids).candidates("builds every index", True)
        on_disk, in_memory = stored(database, ids), Matcher()
        for id_ in later:
            ids.add(id_)
            on_disk.add(id_)
        ids -= set(sorted(first)[:1])
        for id_ in ids:
            in_memory.add(id_)
        for name in [*names, "half\ud800"]:
            assert sorted(on_disk.candidates(name, from_studio)) == sorted(in_memory.candidates(name, from_studio))


def test_the_names_take_no_memory():
    ids = {f"cam/{number}.jpg" for number in range(3000)}
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        tracemalloc.start()
        matcher = stored(database, ids)
        assert matcher.match("7") == "cam/7.jpg"
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert held < 10 * len(ids)
