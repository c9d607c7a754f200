"""The changelog's records."""

import msgpack
import pytest

from lookback.core.image_bytes import Reference
from lookback.processors.join import JoinState, Seen
from lookback.processors.state_entries import changes, from_entries, read_change, to_entries

SEEN = Seen(1, 2, "origin")


def test_every_kind_of_entry_reads_back_and_only_a_tombstone_needs_format_2():
    entries = to_entries(JoinState(SEEN, b"file", {(3, None): SEEN}, {(4, "cat"): "origin"}, SEEN))
    added = changes("a", {}, entries)
    assert {key: value for _, key, value in (read_change(one.key, one.value) for one in added)} == entries
    assert [dict(one.headers)["format"] for one in added] == [
        b"2" if key == ("tombstone",) else b"1" for key in entries
    ]
    assert {read_change(one.key, one.value)[1] for one in changes("a", entries, {})} >= entries.keys()


@pytest.mark.parametrize("reference", [Reference("s3://b/a.jpg"), Reference("s3://b/a.jpg", 3, "ab" * 32)])
def test_a_reference_is_an_entry_of_its_own_format(reference):
    (added,) = changes("a", {}, to_entries(state := JoinState(SEEN, reference)))
    _, key, value = read_change(added.key, added.value)
    assert (from_entries({key: value}), dict(added.headers)["format"]) == (state, b"3")


@pytest.mark.parametrize(
    ("key", "value"), [(("a", "other"), SEEN), (("a", "image"), SEEN), (("a", "sent", 1), (*SEEN, "")), ("a", None)]
)
def test_a_foreign_record_is_no_entry(key, value):
    with pytest.raises(ValueError, match="not a changelog entry"):
        read_change(msgpack.packb(key), msgpack.packb(value))
