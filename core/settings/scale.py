"""The settings for more images than one learner can take: encoder workers, and skipping."""

from pydantic import Field

from lookback.core.settings.section import Duration, Section


class EncoderSettings(Section):
    count: int = Field(default=0, ge=0, le=64)
    """Workers that `run` and `serve` start. Above 0, the learner waits for a worker, and does not stand in for one."""
    picture: int = Field(default=320, ge=0, le=1024)
    """The side of the copy that a worker makes of each photo, for the dashboard and the review page. 0 makes none."""


class OverloadSettings(Section):
    skip_after: Duration | None = None
    """A live run on Kafka skips to the newest images once one has waited this long. Default: it skips none."""
