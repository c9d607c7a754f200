"""The settings of the queue of images to label."""

from pydantic import Field

from lookback.core.settings.section import Duration, Section


class AskSettings(Section):
    share: float | None = Field(default=None, gt=0, le=1)
    """In a replay with no Kafka, only this share of the images gets a label: those that the queue asks for."""
    choose: str = "auto"
    """How the queue chooses: `auto`, `random`, or your own `file.py:Class`."""
    audit: float = Field(default=0.2, ge=0, le=1)
    """The share of the queue that is drawn at random, to measure accuracy."""
    lapse: Duration = "1d"
    """How long an image that was handed out is kept from other people, if no label comes."""
    size: int = Field(default=2048, ge=0, le=20_000)
    """How many waiting images the queue chooses from. With 0 there is no queue."""
