"""The settings of `lookback serve`."""

from pydantic import Field, SecretStr, field_validator

from lookback.core.events import MAX_IMAGE_BYTES
from lookback.core.settings.section import Duration, Section


class ServeSettings(Section):
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address to listen on. Any but loopback requires a token."""
    port: int = Field(default=8000, ge=1, le=65_535)
    """The port to listen on."""
    token: SecretStr | None = None
    """Callers must show this bearer token. Required on any address but loopback. A secret."""
    max_bytes: int = Field(default=MAX_IMAGE_BYTES, ge=1024, le=MAX_IMAGE_BYTES)
    """The largest image or JSON body. A larger one gets 413."""
    timeout: Duration = "3s"
    """How long a request waits for the broker before it gets 503."""

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not (token and all("!" <= c <= "~" for c in token.get_secret_value())):
            raise ValueError("must be printable ASCII with no spaces, such as the output of `openssl rand -hex 24`")
        return token
