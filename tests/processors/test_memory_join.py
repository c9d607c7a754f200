from hypothesis import given
from hypothesis import strategies as st

from lookback.core.events import Image, Label, Watermark
from lookback.processors.join import JoinState, ReplayJoin
from lookback.processors.memory_join import MemoryJoin

IMAGE = Image("a", 100, b"pixels", origin="images:0:0")


def test_with_final_labels_only_images_that_wait_are_held_and_they_still_expire():
    join = MemoryJoin(wait=10, labels_are_final=True)
    ids = [str(number) for number in range(3000)]
    pairs = join.join([IMAGE._replace(id=id_) for id_ in ids], [Label(id_, 101, "cat") for id_ in ids[1:]])
    assert [pair.id for pair in pairs] == ids[1:]
    assert (len(join._states) + len(join._lone_images), len(join._images_by_time)) == (1, 1)
    expired, _ = join.advance(Watermark(200), Watermark(200))
    assert [(rejection.id, rejection.reason) for rejection in expired] == [("0", "expired")]


@given(st.integers(88, 112), st.sampled_from(["cat", None]), st.booleans(), st.booleans())
def test_the_shortcut_for_final_labels_sends_what_the_rule_sends(time, text, is_final, image_first):
    rule, state, label = ReplayJoin(wait=10), JoinState(), Label("a", time, text)
    expected = rule.on_image(state, IMAGE, IMAGE.time) + rule.on_label(state, label, time)
    join = MemoryJoin(wait=10, labels_are_final=is_final)
    steps = [([IMAGE], []), ([], [label])]
    assert [output for step in (steps if image_first else steps[::-1]) for output in join.join(*step)] == expected
