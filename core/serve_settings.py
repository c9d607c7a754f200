"""The settings of `lookback serve`."""

from pydantic import SecretStr

from lookback.core.section import Section


class ServeSettings(Section):
    token: SecretStr | None = None
    """Callers must show this bearer token. Required on any address but loopback. A secret."""
