from lookback.core.events import Label
from lookback.core.times import FOREVER, Ticks
from lookback.producers.injector.delays import Delays
from lookback.producers.injector.rule import Injector, PendingInMemory
from tests.support import settings_of

TICK = 100_000


def labels(count, per_tick=1):
    return [Label(f"id{n}", n // per_tick * TICK, "cat", 0) for n in range(count)]


def test_the_injector_releases_in_order_and_hides_the_task():
    injector = Injector(Delays(settings_of(delay="fixed:2"), Ticks(0, TICK)), PendingInMemory())
    for truth in reversed(labels(4)):
        injector.hold(truth)
    assert injector.release(2 * TICK) == ([], 2 * TICK)
    assert injector.release(FOREVER, most=1) == ([Label("id0", 2 * TICK, "cat")], 3 * TICK)
    rest, released = injector.release(FOREVER)
    assert ([label.id for label in rest], released) == (["id1", "id2", "id3"], FOREVER)


def test_labels_that_are_due_together_leave_in_the_order_in_which_they_came():
    injector = Injector(Delays(settings_of(delay="none"), Ticks(0, TICK)), PendingInMemory())
    for truth in labels(6, per_tick=3):
        injector.hold(truth)
    releases = [injector.release(FOREVER, most=2) for _ in range(3)]
    assert [([label.id for label in some], released) for some, released in releases] == [
        (["id0", "id1"], 0),
        (["id2", "id3"], TICK),
        (["id4", "id5"], FOREVER),
    ]
