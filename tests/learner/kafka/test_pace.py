"""How much a live tick may take, from how long earlier ones took."""

import pytest

from lookback.core.times import SECOND
from lookback.learner.stream.pace import TickPace
from tests.support.clocks import FakeClock


def rooms(image_s, update_s, offered=10**6):
    """The room for images in each tick. `update_s` has the time that each spends on updates."""
    pace, found = TickPace(clock := FakeClock(), SECOND // 10), []
    for seconds in update_s:
        pace.begin()
        found.append(pace.room["images"])
        clock.sleep(round((count := min(found[-1], offered)) * image_s * SECOND))
        pace.lap("images", count)
        clock.sleep(round(seconds * SECOND))
    return found


@pytest.mark.parametrize(("image_s", "room"), [(0.0001, 2500), (0.025, 10), (1, 4)])
def test_the_room_settles_at_a_quarter_of_a_second(image_s, room):
    assert rooms(image_s, [0.1] * 6)[-1] == room


def test_slow_updates_leave_half_the_time_to_images_but_one_pause_changes_nothing():
    assert rooms(0.025, [2] * 6)[-1] == 80
    assert rooms(0.025, [0.1, 0.1, 9, 0.1, 0.1])[1:] == [10] * 4


def test_the_room_stays_near_what_has_been_measured():
    assert rooms(0.0001, [0.1] * 6, offered=50)[-1] == 200
