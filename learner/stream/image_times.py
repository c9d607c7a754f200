"""Places an image in a run's own time, so that a wrong date does not make its example look useless."""

import logging

from lookback.core.events import Image
from lookback.core.times import SECOND, format_time
from lookback.learner.stream.ticks import Tick

logger = logging.getLogger(__name__)

_USUAL_SKEW = 3600 * SECOND
_MOST_SOURCES_LOGGED = 20


class ImageTimes:
    """A live run believes a date that is at most `wait` old. It takes any other image to be new."""

    def __init__(self, wait: int) -> None:
        self._wait = wait
        self._sources_logged: set[str | None] = set()

    def place(self, image: Image, tick: Tick) -> int:
        """The image's time on the scale of `tick.time`."""
        age = tick.wall - image.time
        if not -_USUAL_SKEW <= age <= max(self._wait, _USUAL_SKEW):
            self._warn(image, tick)
        return tick.time - age if 0 <= age <= self._wait else tick.time

    def _warn(self, image: Image, tick: Tick) -> None:
        if image.source not in self._sources_logged and len(self._sources_logged) < _MOST_SOURCES_LOGGED:
            self._sources_logged.add(image.source)
            logger.warning(
                "The image %r%s is dated %s, and came at %s. Its labels count as usual. If that date is wrong, set "
                "the sender's clock: the tables keep the date, and measure the label's delay from it.",
                image.id,
                f" from {image.source!r}" if image.source else "",
                format_time(image.time),
                format_time(tick.wall),
            )
