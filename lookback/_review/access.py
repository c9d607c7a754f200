"""Who may use the labeling page: this machine, or whoever has the token, and never another site's page."""

import hmac
from urllib.parse import urlsplit

from aiohttp import web

from lookback.core.sockets import is_loopback

PAGE, LOGIN, ASSETS = "/", "/review/login", "/review/assets"
_WITHOUT_TOKEN = (PAGE, LOGIN, "/health")
_REMEMBERED_S = 30 * 86_400


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Access:
    def __init__(self, token: str | None, port: int) -> None:
        self._token, self._cookie = token, f"lookback-review-{port}"
        # A browser sends a cookie to every port of its host, so the cookie must not be the token of `serve`.
        self._proof = hmac.new(token.encode(), b"review", "sha256").hexdigest() if token else ""

    def check(self, request: web.Request) -> None:
        if _is_from_another_site(request):
            raise RefusedError(403, "This server answers only its own page.")
        if not self._token and not is_loopback(_host(request)):  # After DNS rebinding, `Host` names the other site.
            raise RefusedError(
                403,
                "Without a token this server answers no name but localhost or a loopback address. "
                "Open it at 127.0.0.1, or start it with LOOKBACK_SERVE__TOKEN.",
            )
        is_public = request.path in _WITHOUT_TOKEN or request.path.startswith(f"{ASSETS}/")
        if self._token and not is_public and not self._is_known(request, self._token):
            raise RefusedError(401, "This needs the token. Enter it on the labeling page, at /.")
        if request.method == "POST" and request.content_type != "application/json":  # No form can send this type.
            raise RefusedError(415, "Send the body as application/json.")

    def log_in(self, token: str, response: web.Response) -> None:
        if not (self._token and _equal(token.strip(), self._token)):
            raise RefusedError(401, "That is not the token. It is the value of LOOKBACK_SERVE__TOKEN on the server.")
        response.set_cookie(self._cookie, self._proof, max_age=_REMEMBERED_S, httponly=True, samesite="Strict")

    def _is_known(self, request: web.Request, token: str) -> bool:
        scheme, _, shown = request.headers.get("Authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and _equal(shown.strip(), token)
        return has_token or _equal(request.cookies.get(self._cookie, ""), self._proof)


def _is_from_another_site(request: web.Request) -> bool:
    """Browsers send `Sec-Fetch-Site` only to loopback and over TLS. Elsewhere, `Origin` marks whatever can write."""
    if request.method == "GET" and request.path == PAGE:
        return False  # A link may lead here. The page itself holds nothing of the run, and cannot be framed.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers.get("Host", "").lower()


def _host(request: web.Request) -> str:
    try:
        return urlsplit(f"//{request.headers.get('Host', 'localhost')}").hostname or ""
    except ValueError:
        return ""


def _equal(shown: str, secret: str) -> bool:
    return hmac.compare_digest(shown.encode(errors="replace"), secret.encode())
