"""The settings under `objects`: S3-compatible storage, for images that travel by name."""

from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from lookback.core.events import MAX_IMAGE_BYTES
from lookback.core.object_names import as_prefix
from lookback.core.settings.section import Duration, Section

Prefix = Annotated[str, AfterValidator(as_prefix)]


class ObjectSettings(Section):
    allow: list[Prefix] | None = None
    """The prefixes that a record may name, as in `s3://photos/line-1`. `data` and `objects.uploads` count too."""
    uploads: Prefix | None = None
    """The prefix under which `lookback serve` stores each image, to send only its name. Default: send the bytes."""
    endpoint: str | None = None
    """The server, as in `http://127.0.0.1:8333`. Default: Amazon S3."""
    region: str = Field(default="us-east-1", pattern=r"^[A-Za-z0-9._-]+$")
    """The buckets' region."""
    access_key: SecretStr | None = None
    """The key's id. Default: as the AWS SDK finds it, in variables, files or the machine's role. A secret."""
    secret_key: SecretStr | None = None
    """The key itself. A secret."""
    max_bytes: int = Field(default=MAX_IMAGE_BYTES, ge=1, le=MAX_IMAGE_BYTES)
    """The largest object that a record may name. A larger one is rejected unread."""
    timeout: Duration = "4s"
    """How long the server may stay silent before a request counts as failed."""

    @field_validator("allow", mode="before")
    @classmethod
    def _one_is_a_list(cls, allow: Any) -> Any:
        return [allow] if isinstance(allow, str) else allow

    @field_validator("endpoint")
    @classmethod
    def _is_plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if "@" in url:  # The address is logged and saved.
            raise ValueError("give the keys as objects.access_key and objects.secret_key")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or parts.query:
            raise ValueError("write the server's address alone, as in https://s3.example.com")
        return f"{parts.scheme}://{parts.netloc}"

    @model_validator(mode="after")
    def _has_both_keys(self) -> Self:
        if bool(self.access_key) != bool(self.secret_key):
            raise ValueError("give objects.access_key and objects.secret_key together")
        return self
