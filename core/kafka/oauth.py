"""Tokens for SASL OAUTHBEARER. A process holds one for all of its clients, and renews it in the background."""

import base64
import contextlib
import http.client
import logging
import math
import re
import threading
import time
import urllib.error
import urllib.request
import weakref
from collections.abc import Callable
from functools import partial
from urllib.parse import quote_plus, urlencode

import orjson
from pydantic import SecretStr

from lookback.core.errors import LookbackError, first_line
from lookback.core.kafka.tls import client_context
from lookback.core.plugins.loading import load_attribute
from lookback.core.settings.kafka import KafkaSettings

logger = logging.getLogger(__name__)

_REQUEST_S = 10
_LOOK_S = 0.5
_LONGEST_RETRY_S = 10
_WARN_EVERY_S = 30
_UNSTATED_LIFE_S = 300
_LONGEST_LIFE_S = 10 * 365 * 86_400
_ASK_AGAIN_S = 2


class TokenUnavailableError(LookbackError):
    """No token came this time, but another try may bring one."""


class Tokens:
    def __init__(self, kafka: KafkaSettings) -> None:
        """Fetch the first token."""
        self.extensions = kafka.oauth_extensions
        self._fetch = _own_function(kafka.oauth_function) if kafka.oauth_function else partial(_ask_server, kafka)
        self._failures, self._warned = 0, -math.inf
        self._tried = self._due = 0.0
        self._renew()
        threading.Thread(target=_keep_fresh, args=[weakref.ref(self)], name="tokens", daemon=True).start()

    def current(self) -> tuple[str, float]:
        """The newest token, and the Unix time by which to ask again. This never waits or raises.

        While renewal fails the token may have expired. The broker then refuses it, and clients retry as in an outage.
        """
        token, expiry = self._held
        return token.get_secret_value(), max(expiry, time.time() + _ASK_AGAIN_S)

    def renew_if_due(self) -> None:
        if self._tried <= time.time() < self._due:  # A clock that is set back makes a renewal due too.
            return
        try:
            self._renew()
        except LookbackError as error:
            self._failures += 1
            self._tried = time.time()
            self._due = self._tried + min(self._failures, _LONGEST_RETRY_S)
            if time.monotonic() - self._warned > _WARN_EVERY_S:
                self._warned = time.monotonic()
                logger.warning("Cannot renew the token for Kafka, and will keep trying. %s", error)
        else:
            if self._failures:
                logger.info("The token for Kafka is renewed")
            self._failures = 0

    def _renew(self) -> None:
        token, expiry = self._fetch()
        self._held = SecretStr(token), expiry
        self._tried = time.time()
        self._due = (self._tried + expiry) / 2


_shared: weakref.WeakValueDictionary[object, Tokens] = weakref.WeakValueDictionary()
_sharing = threading.Lock()


def tokens_for(kafka: KafkaSettings) -> Tokens | None:
    """The tokens of this login, which are renewed for as long as anything holds them. None for other mechanisms."""
    if kafka.mechanism != "OAUTHBEARER":
        return None
    source = kafka.oauth_function, kafka.oauth_url, kafka.oauth_scope, kafka.ca_file
    login = *source, kafka.username, kafka.password, *kafka.oauth_extensions.items()
    with _sharing:
        tokens = _shared[login] = _shared.get(login) or Tokens(kafka)
    return tokens


def _keep_fresh(reference: weakref.ref[Tokens]) -> None:
    while tokens := reference():
        tokens.renew_if_due()
        del tokens
        time.sleep(_LOOK_S)


def _own_function(path: str) -> Callable[[], tuple[str, float]]:
    function = load_attribute("token function", path)
    if not callable(function):
        raise LookbackError(f"{path} is not a function. Check kafka.oauth_function.")

    def fetch() -> tuple[str, float]:
        try:
            answer = function()
        except Exception as error:
            raise TokenUnavailableError(
                f"{path} failed with {type(error).__name__}: {first_line(error)}. Check kafka.oauth_function."
            ) from None
        match answer:
            case (str(token), int(expiry) | float(expiry)) if _is_token(token):
                if 0 < expiry - time.time() < _LONGEST_LIFE_S:
                    return token, expiry
                raise LookbackError(
                    f"{path} returned the expiry {expiry:.0f}, and the time is {time.time():.0f}. "
                    "Return a time in the future, in seconds since 1970."
                )
        raise LookbackError(f"{path} must return the token as text without spaces, and its expiry as a number.")

    return fetch


def _ask_server(kafka: KafkaSettings) -> tuple[str, float]:
    """The client credentials grant of RFC 6749, section 4.4."""
    assert kafka.oauth_url and kafka.username and kafka.password
    url, asked = kafka.oauth_url, time.time()
    form = {"grant_type": "client_credentials"} | ({"scope": kafka.oauth_scope} if kafka.oauth_scope else {})
    request = urllib.request.Request(url, urlencode(form).encode(), {"Accept": "application/json"})
    login = f"{quote_plus(kafka.username)}:{quote_plus(kafka.password.get_secret_value())}"
    request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
    context = client_context(None)
    if kafka.ca_file:  # A company's login server is often signed by the same authority as its brokers.
        try:
            context.load_verify_locations(kafka.ca_file)
        except OSError as error:
            raise LookbackError(f"Cannot read {kafka.ca_file}: {first_line(error)}. Check kafka.ca_file.") from None
    try:
        with urllib.request.urlopen(request, timeout=_REQUEST_S, context=context) as response:
            body = response.read()
    except urllib.error.HTTPError as error:
        raise _refusal(url, error) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise TokenUnavailableError(
            f"Cannot reach the token server at {url}: {first_line(error)}. Check kafka.oauth_url."
        ) from None
    with contextlib.suppress(ValueError, TypeError, KeyError):
        fields = orjson.loads(body)
        token, life_s = fields["access_token"], float(fields.get("expires_in") or _UNSTATED_LIFE_S)
        if _is_token(token) and life_s > 0:
            return token, asked + min(life_s, _LONGEST_LIFE_S)
    raise LookbackError(f"The answer of {url} holds no usable access_token. Set kafka.oauth_url to the token endpoint.")


def _refusal(url: str, error: urllib.error.HTTPError) -> LookbackError:
    """Only the answer's standard error code is shown, since the rest may quote the secret."""
    said = f"The token server at {url} answered {error.code}"
    with error, contextlib.suppress(OSError, http.client.HTTPException):
        if code := re.search(rb'"error"\s*:\s*"((?:invalid|unauthorized|unsupported|access)_[a-z_]+)"', error.read()):
            said += f" ({code[1].decode()})"
    if error.code >= 500 or error.code in (408, 429):
        return TokenUnavailableError(f"{said}. Try again when it is back.")
    return LookbackError(f"{said}. Check kafka.oauth_url, kafka.username, kafka.password and kafka.oauth_scope.")


def _is_token(text: str) -> bool:
    return bool(re.fullmatch("[!-~]+", text))
