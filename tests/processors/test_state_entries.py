"""The changelog's records."""

import msgpack
import pytest

from lookback.processors.join import JoinState, Seen
from lookback.processors.state_entries import changes, read_change, to_entries

SEEN = Seen(1, 2, "origin")


def test_every_kind_of_entry_reads_back_and_only_a_tombstone_needs_format_2():
    entries = to_entries(JoinState(SEEN, b"file", {(3, None): SEEN}, {(4, "cat"): "origin"}, SEEN))
    added = changes("a", {}, entries)
    assert {key: value for _, key, value in (read_change(one.key, one.value) for one in added)} == entries
    assert [dict(one.headers)["format"] for one in added] == [
        b"2" if key == ("tombstone",) else b"1" for key in entries
    ]
    assert {read_change(one.key, one.value)[1] for one in changes("a", entries, {})} >= entries.keys()


@pytest.mark.parametrize(
    ("key", "value"), [(("a", "other"), SEEN), (("a", "image"), SEEN), (("a", "sent", 1), (*SEEN, "")), ("a", None)]
)
def test_a_foreign_record_is_no_entry(key, value):
    with pytest.raises(ValueError, match="not a changelog entry"):
        read_change(msgpack.packb(key), msgpack.packb(value))
