"""What all sections of the settings share."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from lookback.core.times import SECOND, parse_duration


def _positive_duration(text: str) -> str:
    if parse_duration(text, SECOND) == 0:
        raise ValueError("must be longer than zero")
    return text


_IS_DURATION = AfterValidator(_positive_duration)
Duration = Annotated[str, _IS_DURATION]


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
            elif _IS_DURATION in field.metadata and value != "auto":
                yield value
