"""What all sections of the settings share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from lookback.core.times import SECOND, parse_duration


def _positive_duration(text: str) -> str:
    if parse_duration(text, SECOND) == 0:
        raise ValueError("must be longer than zero")
    return text


Duration = Annotated[str, AfterValidator(_positive_duration)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )
