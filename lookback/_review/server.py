"""Serves the labeling page at `/`, and the dashboard beside it at `/dashboard`."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware
from pydantic import BaseModel, ValidationError

from lookback._review import messages
from lookback._review.access import ASSETS, LOGIN, PAGE, Access, RefusedError
from lookback._review.folder import Folder
from lookback._review.review import Body, Review
from lookback.analysis.dashboard import server as dashboard
from lookback.analysis.dashboard.run_view import RunView
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.sockets import is_loopback, listen

logger = logging.getLogger(__name__)

Message = TypeVar("Message", bound=BaseModel)
FromPerson = TypeVar("FromPerson", bound=messages.FromPerson)
_ASSETS = Path(__file__).with_name("assets")
_HEADERS = dashboard.HEADERS | {"Cross-Origin-Resource-Policy": "same-origin"}
_MOST_BYTES = 8 << 20


def listen_for_people(host: str, port: int, token: str | None) -> socket.socket:
    if not token and not is_loopback(host):
        raise LookbackError(
            f"Others can reach {host}, and this page can change labels, so it requires a token. Set "
            "LOOKBACK_SERVE__TOKEN to a long random text, or drop --host to listen on loopback."
        )
    return listen(host, port)


def serve(folder: Folder, listener: socket.socket, token: str | None, stop: threading.Event) -> None:
    """Serve until `stop` is set."""
    host, port = listener.getsockname()[:2]
    logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
    logger.info("Label the images of %s at %s", folder.path, dashboard.address(host, port))
    asyncio.run(dashboard.run_until(_application(Review(folder), Access(token, port)), listener, stop))


def _application(review: Review, access: Access) -> web.Application:
    async def page(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(_ASSETS / "index.html")

    async def log_in(request: web.Request) -> web.Response:
        access.log_in((await _read(request, messages.Login)).token, response := dashboard.as_json({}))
        return response

    async def picture(request: web.Request) -> web.Response:
        if jpeg := await asyncio.to_thread(review.picture, request.query.get("id", ""), "large" in request.query):
            return web.Response(body=jpeg, content_type="image/jpeg")
        raise RefusedError(404, "The run folder holds no picture of this image.")

    def examples(request: web.Request) -> Body:
        return review.examples(request.query.get("label", ""), dashboard.number(request, "before"))

    def posted(path: str, kind: type[FromPerson], work: Callable[[FromPerson], Body]) -> web.RouteDef:
        async def post(request: web.Request) -> web.Response:
            if (message := await _read(request, kind)).run not in (None, review.folder.key):
                raise RefusedError(409, "This address now serves another run. Reload the page.")
            return dashboard.as_json(await asyncio.to_thread(work, message))

        return web.post(path, post)

    application = web.Application(middlewares=[_guard(access)], client_max_size=_MOST_BYTES)
    application.add_routes(dashboard.routes(RunView(review.folder.path.resolve()), "/dashboard", review.censor))
    application.add_routes(
        [
            web.get(PAGE, page),
            web.static(ASSETS, _ASSETS),
            web.post(LOGIN, log_in),
            web.get("/review/picture", picture),
            web.get("/review/examples", dashboard.in_thread(examples)),
            web.get("/review/curve", dashboard.in_thread(lambda _: review.curve())),
            posted("/review/pulse", messages.Pulse, review.pulse),
            posted("/review/take", messages.Take, review.take),
            posted("/review/give-back", messages.GiveBack, review.give_back),
            posted("/review/answers", messages.Answers, review.answer),
            posted("/review/rename", messages.Rename, review.rename),
        ]
    )
    return application


async def _read(request: web.Request, kind: type[Message]) -> Message:
    try:
        return kind.model_validate_json(await request.read())
    except ValidationError as error:
        first = error.errors()[0]
        raise RefusedError(400, f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}.") from None


def _guard(access: Access) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            access.check(request)
            response = await handler(request)
        except RefusedError as error:
            response = dashboard.as_json({"error": str(error)}, error.status)
        except BadRecordError as error:
            response = dashboard.as_json({"error": str(error)}, 400)
        except LookbackError as error:
            response = dashboard.as_json({"error": str(error)}, 503)
        response.headers.update(_HEADERS)
        return response

    return guarded


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp logs any line of a request that it cannot parse, and that line may hold the token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
