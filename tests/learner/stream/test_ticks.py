from lookback.core.events import Image, Labeled, Watermark
from lookback.core.image_bytes import memory_used
from lookback.core.times import Ticks
from lookback.learner.stream.ticks import ReplayTicks


def test_a_tick_closes_only_when_every_partition_has_passed_it():
    ticks = ReplayTicks(Ticks(0, 10), "ab", next_tick=0)
    late, early = Image("1", 5, b""), Image("2", 3, b"")
    assert all(ticks.add(*sent) for sent in (("a", late), ("b", early), ("a", late._replace(origin="again"))))
    ticks.add_watermark("a", Watermark(50))
    ticks.add_watermark("b", Watermark(9))
    assert (ticks.close(None), ticks.is_ahead("a"), ticks.is_ahead("b")) == (None, True, False)
    assert not ticks.add("a", Image("3", 49, b""))
    ticks.add_watermark("b", Watermark(10))
    assert ticks.close(None).images == [early, late]


def test_idle_ticks_are_skipped_and_learning_stops_with_the_images():
    ticks = ReplayTicks(Ticks(0, 10), "a", next_tick=0)
    ticks.add("a", Labeled("1", 0, 10**12, "cat", b""))
    ticks.add_watermark("a", Watermark(100, end=True))
    closed = [ticks.close(wake) for wake in (7, 10)]
    assert [(tick.index, tick.learn) for tick in closed] == [(7, True), (10**11, False)]
    assert ticks.is_over


def test_the_files_of_a_burst_wait_on_disk(monkeypatch):
    monkeypatch.setattr("lookback.learner.stream.ticks._MOST_BYTES_A_TICK", 250)
    ticks, files = ReplayTicks(Ticks(0, 10), "a", next_tick=0), {str(n): bytes([n]) * 100 for n in range(5)}
    for id_, data in [*files.items()] * 2:
        ticks.add("a", Labeled(id_, 0, 5, "cat", data))
    ticks.add_watermark("a", Watermark(10))
    tick = ticks.close(None)
    assert sum(memory_used(pair.data) for pair in tick.labeled) <= 250
    assert {pair.id: bytes(pair.data) for pair in tick.labeled} == files
