"""Serves the live page of one run folder. It only reads, and needs neither Kafka nor the learner."""

import asyncio
import ipaddress
import logging
import socket
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from lookback.analysis.dashboard.run_view import RunView
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import RUN_FILE, read_run_file
from lookback.core.sockets import is_loopback, listen

logger = logging.getLogger(__name__)

_ASSETS = Path(__file__).with_name("assets")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def serve(folder: Path, host: str, port: int, names: Collection[str], wait: bool, stop: threading.Event) -> None:
    """Serve until `stop` is set. `names` are the host names to accept, besides localhost and any IP address."""
    run = RunView(folder.resolve())
    with listen(host, port) as listener:
        if not wait or (folder / RUN_FILE).exists():
            read_run_file(folder)  # Check this path first, so that an error names the folder as the user gave it.
            run.figures(None)
        logger.info("The dashboard of %s is at %s", folder, address(host, port))
        if not is_loopback(host):
            logger.info("It listens on %s and has no login: whoever reaches it sees the images and labels", host)
        application = web.Application(middlewares=[_guard({"localhost", host.lower(), *map(str.lower, names)})])
        application.add_routes(routes(run))
        asyncio.run(run_until(application, listener, stop))


def address(host: str, port: int) -> str:
    shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    return f"http://{shown}:{port}"


async def run_until(application: web.Application, listener: socket.socket, stop: threading.Event) -> None:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await asyncio.to_thread(stop.wait)
    await runner.cleanup()


def routes(
    run: RunView, path: str = "/", censor: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> list[web.AbstractRouteDef]:
    """The page, at `path`, and all that it asks for. Each body that can name an image goes through `censor`."""

    def censored(read: Callable[[web.Request], dict[str, Any]]) -> Handler:
        return in_thread(lambda request: censor(read(request)))

    async def page(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(_ASSETS / "index.html")

    async def get_status(_: web.Request) -> web.Response:
        return as_json(run.status())

    async def get_picture(request: web.Request) -> web.Response:
        if jpeg := await asyncio.to_thread(run.picture, request.query.get("id", ""), "large" in request.query):
            return web.Response(body=jpeg, content_type="image/jpeg")
        return as_json({"error": "The run folder holds no picture of this image."}, 404)

    def get_rejections(request: web.Request) -> dict[str, Any]:
        reason = (request.query.get("kind", ""), request.query["reason"]) if "reason" in request.query else None
        return run.rejections(reason, number(request, "end"))

    async def get_health(_: web.Request) -> web.Response:
        return as_json({"stage": "dashboard", "state": "running"})

    handlers: dict[str, Handler] = {
        path: page,
        "/status": get_status,
        "/health": get_health,
        "/picture": get_picture,
        "/figures": censored(lambda request: run.figures(number(request, "width"))),
        "/sources": censored(lambda request: run.sources(number(request, "end"))),
        "/alerts": censored(lambda request: run.alerts(number(request, "end"))),
        "/mistakes": censored(lambda request: run.mistakes(request.query.get("label"), number(request, "end"))),
        "/rejections": in_thread(get_rejections),
        "/image": censored(lambda request: run.image(request.query.get("id", ""))),
    }
    return [*(web.get(route, get) for route, get in handlers.items()), web.static("/assets", _ASSETS)]


def in_thread(read: Callable[[web.Request], dict[str, Any]]) -> Handler:
    async def get(request: web.Request) -> web.Response:
        return as_json(await asyncio.to_thread(read, request))

    return get


def number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name, "")
    return int(text[:18]) if text.isdecimal() else None


def _guard(names: Collection[str]) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_allowed_host(request, names):
            raise web.HTTPForbidden(text="This dashboard does not answer to that name. Add it with --allow-host.\n")
        try:
            response = await handler(request)
        except LookbackError as error:
            response = as_json({"error": str(error)}, 500)
        response.headers.update(HEADERS)
        return response

    return guarded


def _is_allowed_host(request: web.Request, names: Collection[str]) -> bool:
    """Guard against DNS rebinding, in which another site points its name here so that its script can read the page."""
    try:
        host = request.url.host or ""
        return host in names or bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def as_json(fields: dict[str, Any], status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(fields), status=status, content_type="application/json")
