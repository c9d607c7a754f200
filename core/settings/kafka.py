"""The settings under `kafka`: how to connect, and what to call and ask of the topics."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_cache_path
from pydantic import Field, SecretStr, field_validator, model_validator

from lookback.core.events import MAX_IMAGE_BYTES
from lookback.core.settings.section import Duration, Section, UserPath

MAX_MESSAGE_BYTES = MAX_IMAGE_BYTES + (1 << 20)

SECRETS = ("password", "key_password", "properties", "join_properties")
"""The settings under `kafka` that are never written or logged."""

KafkaName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Topic = Literal[
    "images", "labels", "truth", "labeled", "predictions", "rejected", "rerouted", "changelog", "status", "encoded"
]
Group = Literal["injector", "join", "learner", "start", "encoder"]


class KafkaSettings(Section):
    protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """How every stage connects."""
    ca_file: UserPath | None = None
    """PEM certificates that sign the brokers'. Default: the system's."""
    cert_file: UserPath | None = None
    """A PEM client certificate."""
    key_file: UserPath | None = None
    """The client certificate's PEM key."""
    key_password: SecretStr | None = None
    """The key's password. A secret."""
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    """The SASL mechanism."""
    username: str | None = None
    """The SASL user, or the OAuth client's id."""
    password: SecretStr | None = None
    """The SASL password, or the OAuth client's secret. A secret."""
    oauth_url: str | None = None
    """The OIDC token endpoint that gives OAUTHBEARER tokens for `username` and `password`."""
    oauth_scope: str | None = None
    """The scope to ask `oauth_url` for."""
    oauth_function: str | None = None
    """Instead of `oauth_url`: a `module:function` or `file.py:function` that returns a token and its Unix expiry."""
    oauth_extensions: dict[str, str] = {}
    """SASL extensions to send with each token."""
    properties: dict[str, SecretStr] = {}
    """Extra librdkafka properties, for every client but the join's reader. Treated as secrets."""
    join_properties: dict[str, Any] = Field(default={}, repr=False)
    """Extra `AIOKafkaConsumer` arguments, for the join's reader. Treated as secrets."""
    topics: dict[Topic, KafkaName] = {}
    """Topic names that replace `<name>.<topic>`."""
    groups: dict[Group, KafkaName] = {}
    """Group names that replace `<name>.<group>`."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where a new live run starts to read its inputs."""
    replication: int | None = Field(default=None, ge=1)
    """Copies of each topic that Lookback creates. Default: the cluster's default."""
    retention: Duration | None = None
    """Retention of each topic that Lookback creates. Default: the wait and 14 days more."""
    max_message_bytes: int = Field(default=MAX_MESSAGE_BYTES, ge=64 << 10, le=MAX_MESSAGE_BYTES)
    """The message size that Lookback asks for on topics with images, and assumes if it may not read a topic's own."""
    connect_timeout: Duration = "8s"
    """How long a starting stage waits for the broker. A running stage waits out any outage."""
    session_timeout: Duration = "10s"
    """How long a silent join worker keeps its partitions."""
    state: UserPath | None = None
    """Where join workers and the injector keep local copies of their state. Default: the user's cache."""

    @property
    def state_folder(self) -> Path:
        return self.state or user_cache_path("lookback") / "state"

    @field_validator("properties", mode="before")
    @classmethod
    def _as_text(cls, properties: Any) -> Any:
        if not isinstance(properties, dict):
            return properties
        return {k: str(v).lower() if isinstance(v, int | float) else v for k, v in properties.items()}

    @field_validator("oauth_url")
    @classmethod
    def _is_plain_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("write the token endpoint's whole address, as in https://login.example.com/token")
            if "@" in parts.netloc:  # The address is logged and saved.
                raise ValueError("give the client's id and secret as kafka.username and kafka.password")
        return url

    @field_validator("oauth_function")
    @classmethod
    def _is_import_path(cls, path: str | None) -> str | None:
        if path is not None and not re.fullmatch(r".+:[A-Za-z_]\w*", path):
            raise ValueError("write module:function or file.py:function")
        return path

    @field_validator("oauth_extensions")
    @classmethod
    def _fit_sasl(cls, extensions: dict[str, str]) -> dict[str, str]:
        for name, value in extensions.items():
            if name == "auth" or not re.fullmatch("[A-Za-z]+", name) or not re.fullmatch("[ -~]+", value):
                raise ValueError(f"{name!r} needs a name of letters, other than 'auth', and a value in plain ASCII")
        return extensions

    @model_validator(mode="after")
    def _check_oauth(self) -> Self:
        if self.mechanism != "OAUTHBEARER":
            if self.oauth_url or self.oauth_function or self.oauth_scope or self.oauth_extensions:
                raise ValueError("the oauth settings need kafka.mechanism OAUTHBEARER")
        elif not self.protocol.startswith("SASL"):
            raise ValueError("OAUTHBEARER needs kafka.protocol SASL_SSL or SASL_PLAINTEXT")
        elif bool(self.oauth_url) == bool(self.oauth_function):
            raise ValueError("OAUTHBEARER needs either kafka.oauth_url or kafka.oauth_function")
        elif self.oauth_function and (self.username or self.password or self.oauth_scope):
            raise ValueError("kafka.oauth_function takes no kafka.username, kafka.password or kafka.oauth_scope")
        return self

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        sasl, tls = self.protocol.startswith("SASL"), self.protocol.endswith("SSL")
        if sasl and not self.oauth_function and not (self.username and self.password):
            raise ValueError(f"{self.protocol} needs kafka.username and kafka.password")
        if not sasl and (self.username or self.password):
            raise ValueError("a user name or password needs kafka.protocol SASL_SSL or SASL_PLAINTEXT")
        if not tls and (self.ca_file or self.cert_file):
            raise ValueError("certificates need kafka.protocol SSL or SASL_SSL")
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("give kafka.cert_file and kafka.key_file together")
        return self
