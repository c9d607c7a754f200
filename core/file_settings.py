"""How the user's own files are read."""

from pydantic import Field

from lookback.core.section import Section


class ColumnSettings(Section):
    id: str | None = None
    """The column that names the image. Default: found by its usual names."""
    label: str | None = None
    """The column that holds the class. Default: found by its usual names."""
    time: str | None = None
    """The column that holds the label's time. Default: found by its usual names."""


class FileSettings(Section):
    shrink: int | None = Field(default=None, ge=8, le=8192)
    """Shrink each image at its source, to at most this many pixels a side. Default: send the file as it is."""
