"""The note that the join stores beside each offset that it commits."""

import json
from typing import NamedTuple

from lookback.core.events import Watermark


class Note(NamedTuple):
    """A watermark is kept here and not in the changelog, for two reasons.

    It is true only of the offset at which it was read. And Kafka fences a commit, but not a write to the changelog.
    """

    changelog_id: str
    watermark: Watermark | None = None
    clock: int | None = None
    """Live, on the `rerouted` topic: the steady clock of this partition of the join. It moves with the partition."""
    wait: str = ""
    """The run's `wait`, for stages that have no run folder to read it from."""

    def write(self) -> str:
        fields = {"changelog": self.changelog_id, "mark": self.watermark, "clock": self.clock, "wait": self.wait}
        return json.dumps({"format": 1} | fields)

    @classmethod
    def read(cls, text: str) -> "Note | None":
        """Returns None if another tool set the offset."""
        fields = json.loads(text) if text.startswith("{") else None
        if not fields:
            return None
        return cls(fields["changelog"], Watermark(*fields["mark"]) if fields["mark"] else None, fields.get("clock"))
