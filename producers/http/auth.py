"""Checks who may call the HTTP intake, and turns every refusal into the same JSON."""

import hmac
import logging
from urllib.parse import urlsplit

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from lookback.core.errors import BadRecordError
from lookback.core.settings.serve import ServeSettings
from lookback.core.sockets import is_loopback
from lookback.producers.http.errors import RefusedError
from lookback.producers.tables.cells import encodable

logger = logging.getLogger(__name__)

_PATHS_WITHOUT_TOKEN = ("/health", "/openapi.json")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def reply(fields: object, status: int = 200) -> web.Response:
    body = orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
    return web.Response(body=body, status=status, content_type="application/json", headers=_HEADERS.get(status))


def guard(settings: ServeSettings) -> Middleware:
    token = settings.token.get_secret_value().encode() if settings.token else None

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if not token:
                _refuse_web_pages(request)
            elif request.path not in _PATHS_WITHOUT_TOKEN:
                _require_token(request, token)
            return await handler(request)
        except RefusedError as error:
            refusal = error
        except BadRecordError as error:
            refusal = RefusedError(400, error.reason, str(error))
        except web.HTTPNotFound:
            refusal = RefusedError(404, "no_route", "There is no such route. GET /openapi.json lists them.")
        except web.HTTPMethodNotAllowed as error:
            allowed = ", ".join(sorted(error.allowed_methods))
            response = reply({"reason": "wrong_method", "error": f"This route takes {allowed}."}, 405)
            response.headers["Allow"] = allowed
            return response
        # Label Studio does not show a webhook's response, so the log is the only place to see the refusal.
        level = logging.WARNING if request.path.startswith("/label-studio/") else logging.DEBUG
        logger.log(level, "%s %r got %d: %s", request.method, request.path, refusal.status, refusal)
        return reply({"reason": refusal.reason, "error": encodable(str(refusal))}, refusal.status)

    return guarded


def _require_token(request: web.Request, token: bytes) -> None:
    scheme, _, shown = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(shown.strip().encode(errors="replace"), token):
        raise RefusedError(401, "unauthorized", "The token is missing or wrong. Send `Authorization: Bearer TOKEN`.")


def _refuse_web_pages(request: web.Request) -> None:
    """Guard against cross-site requests and DNS rebinding.

    A browser marks a page's request with `Origin` or `Sec-Fetch-Site`. After rebinding, `Host` names the page's site.
    """
    try:
        host = urlsplit(f"//{request.headers.get('Host', 'localhost')}").hostname or ""
    except ValueError:
        host = ""
    if "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none" or not is_loopback(host):
        raise RefusedError(
            403,
            "forbidden",
            "Without a token this server answers no web page, and no name but localhost or a loopback address. "
            "Call it from a program at 127.0.0.1, or start it with LOOKBACK_SERVE__TOKEN.",
        )
