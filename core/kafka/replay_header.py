"""A replay's header, which is sent with the first watermark of each partition."""

from typing import NamedTuple

from lookback.core.settings.identity import Identity, identity_hash
from lookback.core.times import parse_time

REPLAY_ORIGIN = parse_time("2024-01-01T00:00:00Z")
"""The event time at which a replay starts, unless it keeps recorded times."""


class ReplayHeader(NamedTuple):
    identity: Identity
    second_task_tick: int
    """Where the first task ends, which the paper's delay regimes need. 0 if there is only one task."""
    origin: int = REPLAY_ORIGIN
    """The start of tick 0."""

    @property
    def hash(self) -> str:
        return identity_hash(self.identity)
