"""The settings of the alerts that need no labels."""

from typing import Literal, get_args
from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator

from lookback.core.settings.section import Duration, Section

AlertKind = Literal["unfamiliar", "dark", "blurred", "frozen", "blank", "silent"]


class AlertSettings(Section):
    kinds: list[AlertKind] = list(get_args(AlertKind))
    """The alerts to raise. Without `unfamiliar`, the accuracy estimate ignores novelty too."""
    silent_after: Duration | None = None
    """A source is silent after this long without an image. Default: four times its longest usual pause, or 30 s."""
    webhook: SecretStr | None = None
    """An address that gets a POST with JSON when an alert begins or ends. A secret."""

    @field_validator("webhook")
    @classmethod
    def _is_a_web_address(cls, webhook: SecretStr | None) -> SecretStr | None:
        if webhook is not None:
            try:
                parts = urlsplit(text := webhook.get_secret_value())
                is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            except ValueError:
                is_valid = False
            if not is_valid or not all("!" <= character <= "~" for character in text):
                raise ValueError("must be an address with no spaces, as in https://example.com/hooks/lookback")
        return webhook
