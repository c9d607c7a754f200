from lookback.core.events import Image, Label, Watermark
from lookback.processors.memory_join import MemoryJoin

IMAGE = Image("a", 100, b"pixels", origin="images:0:0")


def test_with_final_labels_only_images_that_wait_are_held_and_they_still_expire():
    join = MemoryJoin(wait=10, labels_are_final=True)
    ids = [str(number) for number in range(3000)]
    pairs = join.join([IMAGE._replace(id=id_) for id_ in ids], [Label(id_, 101, "cat") for id_ in ids[1:]])
    assert [pair.id for pair in pairs] == ids[1:]
    assert (len(join._states), len(join._images_by_time)) == (1, 1)
    expired, _ = join.advance(Watermark(200), Watermark(200))
    assert [(rejection.id, rejection.reason) for rejection in expired] == [("0", "expired")]
