"""Posts messages to a webhook, in order, from a thread of its own, so that a slow receiver holds nothing up."""

import contextlib
import http.client
import logging
import threading
import time
import urllib.error
import urllib.request
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

import orjson

logger = logging.getLogger(__name__)

_TIMEOUT_S = 5
_LOOK_S, _FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 1, 60
_WORTH_RETRYING = (401, 403, 404, 408, 429)
"""These may be mended at the receiver, as may any 5xx. Another 4xx refuses the message itself."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow a redirect with a GET, and the message would be lost without a word."""

    def redirect_request(self, *_: object) -> None:
        return None


@contextlib.contextmanager
def posting(url: str, unsent: deque[dict[str, Any]], about: dict[str, str]) -> Iterator[None]:
    """Take each message from `unsent` once it is delivered, with `about` added. On leaving, try the rest once more."""
    done = threading.Event()

    def deliver_all() -> str | None:
        while unsent:
            if failure := _post(url, about | (message := unsent[0])):
                return failure
            if unsent[0] is message:  # A full queue may have dropped it.
                unsent.popleft()
        return None

    def keep_posting() -> None:
        pause_s, retry_at = 0.0, 0.0
        while not done.wait(_LOOK_S):
            if unsent and time.monotonic() >= retry_at:
                if (failure := deliver_all()) and not pause_s:
                    logger.warning("The webhook %s. Check alerts.webhook. The alert will be sent again.", failure)
                pause_s = min(max(2 * pause_s, _FIRST_RETRY_S), _LAST_RETRY_S) if failure else 0
                retry_at = time.monotonic() + pause_s
        deliver_all()

    (thread := threading.Thread(target=keep_posting, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join(_TIMEOUT_S)
        if unsent:
            logger.warning("The webhook has not had %d messages. A run that resumes sends them.", len(unsent))


def _post(url: str, message: dict[str, Any]) -> str | None:
    """Returns what went wrong, if another try may help. That never holds the address, which is a secret."""
    parts, headers = urlsplit(url), {"Content-Type": "application/json", "User-Agent": "Lookback"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {b64encode(unquote(login).encode()).decode()}"
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), orjson.dumps(message), headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_S).close()
    except urllib.error.HTTPError as error:
        error.close()
        if not 400 <= error.code < 500 or error.code in _WORTH_RETRYING:
            return f"answered {error.code}"
        logger.warning("The webhook refused a message with %d, so that one is dropped. Check its log.", error.code)
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        return f"cannot be reached ({getattr(cause, 'strerror', None) or type(cause).__name__})"
    return None
