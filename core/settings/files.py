"""How the user's own files are read."""

import codecs
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from lookback.core.settings.section import Duration, Section

FolderRole = Literal["class", "stream", "holdout", "unlabeled", "ignore"]


class ColumnSettings(Section):
    id: str | None = None
    """The column that names the image, or several as in `folder,file`. Default: found by its usual names."""
    label: str | None = None
    """The column that holds the class, or one for each class as in `cat,dog`. Default: found by its usual names."""
    time: str | None = None
    """The column that holds the label's time, or `none`. Default: found by its usual names."""
    image: str | None = None
    """A manifest's column of paths or bytes. Default: found by its usual names."""
    image_time: str | None = None
    """A manifest's column for the image's time, or `none`. Default: found by its usual names."""
    source: str | None = None
    """A manifest's column for the camera, or `none`. Default: found by its usual names."""
    holdout: str | None = None
    """The rows that are the holdout set, by a column and its values, as in `split=test,val`. Default: none."""

    @field_validator("holdout")
    @classmethod
    def _has_values(cls, given: str | None) -> str | None:
        if given is not None and not all(given.rpartition("=")):
            raise ValueError("must name a column and its value, as in split=test")
        return given


class FileSettings(Section):
    shrink: int | None = Field(default=None, ge=8, le=8192)
    """Shrink each image at its source, to at most this many pixels a side. Default: send the file as it is."""
    source_folders: bool = False
    """Take each photo's source from its top subfolder, so that `cam-1/2026/a.jpg` comes from `cam-1`."""
    folders: dict[str, FolderRole] = {}
    """A subfolder's role, by name or path: `class`, `stream`, `holdout`, `unlabeled` or `ignore` (also for photos)."""
    dates: Literal["day-first", "month-first"] | None = None
    """How to read a date such as 01/02/2025. Default: as the other dates in its column show."""
    timezone: str = "UTC"
    """The zone of times that state none, as in `Europe/Paris`."""
    photo_time: Literal["taken", "modified"] | None = None
    """A photo's recorded time: from its EXIF data, or its file's. Default: EXIF if all photos have it."""
    encoding: str = "utf-8"
    """The encoding of a label file or manifest that is text, as in `cp1252` or `utf-16`."""
    sheet: str | None = None
    """The sheet of a workbook to read. Default: the one that has the columns."""
    settle: Duration = "1s"
    """A watched file is read once it has not changed for this long."""
    patience: Duration = "10s"
    """A watched file that looks unfinished is read once it has not changed for this long."""

    @field_validator("encoding")
    @classmethod
    def _is_for_text(cls, name: str) -> str:
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ValueError("must name a text encoding, as in utf-8, cp1252 or utf-16") from None
        return codecs.lookup(name).name

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("must name a time zone, as in Europe/Paris or UTC") from None
        return name
