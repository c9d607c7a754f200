"""How long one source usually pauses between images, and so when it counts as silent. This is a rule with no I/O."""

from dataclasses import dataclass

from lookback.core.times import FOREVER, SECOND

_LEAST_SILENCE, _USUAL_PAUSES = 30 * SECOND, 4
_LEAST_IMAGES, _LEAST_ARRIVALS = 20, 5
_MEMORY = 14 * 86_400 * SECOND
"""A pause is remembered for between one and two of these."""


@dataclass
class Rhythm:
    """Times are on the scale of the ticks, so the time for which the learner was stopped does not count."""

    first: int
    last: int
    arrivals: int = 1
    """How many ticks had an image of this source."""
    images: int = 0
    period: int = 0
    longest: int = 0
    longest_before: int = 0
    """The longest usual pause in this period, and in the one before."""
    outage: int = 0
    """The last pause that counted as silence. When a second comes, the shorter of the two is usual, as nights are."""

    def arrive(self, now: int) -> None:
        if (pause := now - self.last) <= 0:
            return
        if pause > self.limit():
            pause, self.outage = min(pause, self.outage), pause
        if (period := (now - self.first) // _MEMORY) != self.period:
            self.period, self.longest_before, self.longest = period, self.longest, 0
        self.longest, self.last, self.arrivals = max(self.longest, pause), now, self.arrivals + 1

    def usual_pause(self) -> int:
        return max(self.longest, self.longest_before)

    def limit(self) -> int:
        """The pause after which the source is silent."""
        is_known = self.images >= _LEAST_IMAGES and self.arrivals >= _LEAST_ARRIVALS
        return max(_USUAL_PAUSES * self.usual_pause(), _LEAST_SILENCE) if is_known else FOREVER
