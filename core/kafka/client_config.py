"""The connection settings, as each client library wants them."""

import logging
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.kafka.oauth import Tokens, tokens_for
from lookback.core.kafka.tls import client_context
from lookback.core.settings.kafka import MAX_MESSAGE_BYTES
from lookback.core.settings.schema import Settings


def librdkafka_config(settings: Settings, tuning: dict[str, Any], required: dict[str, Any]) -> dict[str, Any]:
    """The user's extra properties may override `tuning`, but not `required`, on which guarantees rest."""
    kafka = settings.kafka
    if clash := sorted(kafka.properties.keys() & required.keys()):
        raise LookbackError(
            f"Lookback's guarantees rest on its own value of {clash[0]}. Drop it from kafka.properties."
        )
    security: dict[str, Any] = {
        "security.protocol": kafka.protocol,
        "ssl.ca.location": kafka.ca_file and str(kafka.ca_file),
        "ssl.certificate.location": kafka.cert_file and str(kafka.cert_file),
        "ssl.key.location": kafka.key_file and str(kafka.key_file),
        "ssl.key.password": kafka.key_password and kafka.key_password.get_secret_value(),
    }
    if tokens := tokens_for(kafka):
        security["sasl.mechanism"] = kafka.mechanism
        security["oauth_cb"] = lambda _: (*tokens.current(), "lookback", tokens.extensions)
    elif kafka.password:
        security |= {
            "sasl.mechanism": kafka.mechanism,
            "sasl.username": kafka.username,
            "sasl.password": kafka.password.get_secret_value(),
        }
    quiet = logging.getLogger("librdkafka")
    quiet.setLevel(logging.DEBUG if settings.log_level == "debug" else logging.CRITICAL + 1)
    return {
        "bootstrap.servers": settings.broker,
        "client.id": "lookback",
        "reconnect.backoff.max.ms": 1000,
        "message.max.bytes": MAX_MESSAGE_BYTES,
        "allow.auto.create.topics": False,
        "logger": quiet,
        **{key: value for key, value in security.items() if value},
        **tuning,
        **{key: value.get_secret_value() for key, value in kafka.properties.items()},
        **required,
    }


def aiokafka_config(settings: Settings) -> dict[str, Any]:
    kafka = settings.kafka
    config: dict[str, Any] = {"bootstrap_servers": str(settings.broker).split(","), "security_protocol": kafka.protocol}
    if kafka.protocol.endswith("SSL"):
        context = config["ssl_context"] = client_context(kafka.ca_file)
        if kafka.cert_file:
            password = kafka.key_password.get_secret_value() if kafka.key_password else ""
            context.load_cert_chain(kafka.cert_file, kafka.key_file, password)
    if tokens := tokens_for(kafka):
        config |= {"sasl_mechanism": kafka.mechanism, "sasl_oauth_token_provider": _token_provider(tokens)}
    elif kafka.password:
        config |= {
            "sasl_mechanism": kafka.mechanism,
            "sasl_plain_username": kafka.username,
            "sasl_plain_password": kafka.password.get_secret_value(),
        }
    return config | kafka.join_properties


def _token_provider(tokens: Tokens) -> object:
    from aiokafka.abc import AbstractTokenProvider  # Only the join should pay for importing aiokafka.

    class Provider(AbstractTokenProvider):  # type: ignore[misc]
        async def token(self) -> str:
            return tokens.current()[0]

        def extensions(self) -> dict[str, str]:
            return tokens.extensions

    return Provider()
