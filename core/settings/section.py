"""What all sections of the settings share."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, WrapValidator

from lookback.core.times import SECOND, parse_duration


def _positive_duration(text: str) -> str:
    if parse_duration(text, SECOND) == 0:
        raise ValueError("must be longer than zero")
    return text


def _or_auto(value: object, check: Callable[[object], str]) -> str:
    return "auto" if value == "auto" else check(value)


_IS_DURATION = AfterValidator(_positive_duration)
Duration = Annotated[str, _IS_DURATION]
DurationOrAuto = Annotated[Duration, WrapValidator(_or_auto)]
UserPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111  # Never raises.


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    def _durations(self) -> Iterator[str]:
        """The durations in this section and those under it."""
        for name, field in type(self).model_fields.items():
            if isinstance(value := getattr(self, name), Section):
                yield from value._durations()
            elif (_IS_DURATION in field.metadata or field.annotation == Duration | None) and value not in (
                "auto",
                None,
            ):
                yield value
