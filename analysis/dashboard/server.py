"""Serves the live page of one run folder. It only reads, and needs neither Kafka nor the learner."""

import asyncio
import ipaddress
import logging
import socket
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from lookback.analysis.dashboard.health import folder_health
from lookback.analysis.dashboard.overview import Overview
from lookback.analysis.dashboard.series import figures, findings
from lookback.analysis.runs.advice import learns_from_archive
from lookback.core import times
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import RUN_FILE, read_run_file
from lookback.core.formats.view_files import GALLERY_FILE, OVERVIEW_FILE, read_view
from lookback.core.sockets import is_loopback, listen

logger = logging.getLogger(__name__)

_ASSETS = Path(__file__).with_name("assets")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Run:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._overview, self._version = Overview(), ""
        self._lock = threading.Lock()

    def status(self) -> dict[str, Any]:
        if not (self._folder / RUN_FILE).exists():
            return {"run": self._folder.name, "waiting": True}
        run = read_run_file(self._folder)
        settings = run["settings"]
        about = {"live": settings["live"], "strategy": settings["strategy"], "budget": settings["budget"]}
        return {"run": self._folder.name, "version": self._overview_version(), **about, **folder_health(self._folder)}

    def figures(self, width_s: int | None) -> dict[str, Any]:
        settings = (run := read_run_file(self._folder))["settings"]
        window = times.parse_duration(settings["output"]["window"], tick := times.parse_duration(settings["tick"], 0))
        with self._lock:
            if (version := self._overview_version()) != self._version:
                saved = Overview.read(self._folder)
                if not (saved.is_behind and self._version):  # Otherwise the one in memory covers more.
                    self._overview = saved
                if saved.is_behind or not self._version:  # Only then are the parts listed.
                    self._overview.catch_up()
                self._version = version
            now_s = times.now() / times.SECOND if settings["live"] else None
            found = figures(self._overview, max(window, tick) / times.SECOND, width_s, now_s)
            found |= {"findings": findings(self._overview, run), "keeps_evicted": learns_from_archive(settings)}
        return found | {"gallery": read_view(self._folder / GALLERY_FILE) or {"images": [], "mistakes": []}}

    def _overview_version(self) -> str:
        try:
            return str((self._folder / OVERVIEW_FILE).stat().st_mtime_ns)
        except FileNotFoundError:
            return "none"


def serve(folder: Path, host: str, port: int, names: Collection[str], wait: bool, stop: threading.Event) -> None:
    """Serve until `stop` is set. `names` are the host names to accept, besides localhost and any IP address."""
    run = _Run(folder.resolve())
    with listen(host, port) as listener:
        if not wait or (folder / RUN_FILE).exists():
            read_run_file(folder)  # Check this path first, so that an error names the folder as the user gave it.
            run.figures(None)
        shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
        logger.info("The dashboard of %s is at http://%s:%d", folder, shown, port)
        if not is_loopback(host):
            logger.info("It listens on %s and has no login: whoever reaches it sees the images and labels", host)
        asyncio.run(_serve(_application(run, {"localhost", host.lower(), *map(str.lower, names)}), listener, stop))


async def _serve(application: web.Application, listener: socket.socket, stop: threading.Event) -> None:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await asyncio.to_thread(stop.wait)
    await runner.cleanup()


def _application(run: _Run, names: Collection[str]) -> web.Application:
    async def page(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(_ASSETS / "index.html")

    async def get_status(_: web.Request) -> web.Response:
        return _json(run.status())

    async def get_figures(request: web.Request) -> web.Response:
        width = request.query.get("width", "")
        return _json(await asyncio.to_thread(run.figures, int(width[:9]) if width.isdecimal() else None))

    async def get_health(_: web.Request) -> web.Response:
        return _json({"stage": "dashboard", "state": "running"})

    application = web.Application(middlewares=[_guard(names)])
    routes = {"/": page, "/status": get_status, "/figures": get_figures, "/health": get_health}
    application.add_routes([*(web.get(path, get) for path, get in routes.items()), web.static("/assets", _ASSETS)])
    return application


def _guard(names: Collection[str]) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_allowed_host(request, names):
            raise web.HTTPForbidden(text="This dashboard does not answer to that name. Add it with --allow-host.\n")
        try:
            response = await handler(request)
        except LookbackError as error:
            response = _json({"error": str(error)}, 500)
        response.headers.update(_HEADERS)
        return response

    return guarded


def _is_allowed_host(request: web.Request, names: Collection[str]) -> bool:
    """Guard against DNS rebinding, in which another site points its name here so that its script can read the page."""
    try:
        host = request.url.host or ""
        return host in names or bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _json(fields: dict[str, Any], status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(fields), status=status, content_type="application/json")
