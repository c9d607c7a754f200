"""The settings for monitoring a running pipeline, and for the snapshots that undo bad labels."""

from pydantic import Field

from lookback.core.settings.section import Duration, DurationOrAuto, Section


class MonitorSettings(Section):
    port: int | None = Field(default=None, ge=1, le=65_535)
    """Serve `/metrics` and `/health` on this port. Under `lookback run --broker`, other stages take the next ones."""
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address on which `monitor.port` listens. Anyone who reaches it can read the counts."""
    stalled_after: Duration = "1m"
    """A stage that spends longer on one step is unhealthy."""
    dry_after: Duration | None = None
    """Labels have dried up after this long without one. Default: three times their longest gap, or at first 7 days."""


class SnapshotSettings(Section):
    every: DurationOrAuto = "auto"
    """The least time between a live run's snapshots. `auto` is 10 s, and longer as they near 500 MB a day."""
    keep: int = Field(default=24, ge=0, le=1000)
    """How many snapshots are kept. The older they are, the further apart. 0 takes none."""
