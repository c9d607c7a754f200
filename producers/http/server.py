"""Starts and stops the HTTP intake."""

import asyncio
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from aiohttp.http import HttpProcessingError

from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.monitoring.monitor import Monitor, monitoring
from lookback.core.settings.identity import run_path
from lookback.core.settings.schema import Settings
from lookback.core.settings.serve import ServeSettings
from lookback.core.sockets import is_loopback, listen
from lookback.producers.http import image_index, studio_store
from lookback.producers.http.kafka_bridge import KafkaBridge
from lookback.producers.http.routes import Intake
from lookback.producers.state_files import open_state

logger = logging.getLogger(__name__)

_STATE = ".serve"
"""The server's folder within the run folder. It is hidden, so that the learner still sees a new run's as empty."""
_CATCH_UP_S = 0.5


def check_address(settings: ServeSettings) -> None:
    """Refuse an address that may not or cannot be used, before anything slow starts."""
    _listen(settings).close()


def run_server(settings: Settings, stop: threading.Event) -> None:
    folder = run_path(settings) / _STATE
    logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
    with (
        _listen(settings.serve) as listener,
        monitoring(settings, "server", stop) as monitor,
        open_state(folder / "annotations.sqlite", studio_store.SCHEMA, durable=True) as annotations,
        open_state(folder / "images.sqlite", image_index.SCHEMA, durable=False) as images,
    ):
        index = image_index.ImageIndex(images, settings.wait_length, Clock())
        asyncio.run(_serve(settings, listener, index, studio_store.StudioStore(annotations, index), monitor, stop))


async def _serve(
    settings: Settings,
    listener: socket.socket,
    index: image_index.ImageIndex,
    studio: studio_store.StudioStore,
    monitor: Monitor,
    stop: threading.Event,
) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(8))  # The bridge occupies three threads.
    disconnect = threading.Event()  # Set after `stop`, once the requests under way have their answers.
    bridge = KafkaBridge(settings, monitor, disconnect)
    intake = Intake(settings, bridge, index, studio)
    grace_s = settings.seconds(settings.serve.timeout) + 1
    runner = web.AppRunner(intake.application(), access_log=None, auto_decompress=False, shutdown_timeout=grace_s)
    await runner.setup()
    site = web.SockSite(runner, listener, backlog=1024)
    await site.start()
    logger.info("Listening on %s", site.name)
    bridging = asyncio.create_task(bridge.run(index, studio))
    try:
        while not stop.is_set() and not (await asyncio.wait([bridging], timeout=_CATCH_UP_S))[0]:
            await intake.catch_up()
            if bridge.is_up:
                monitor.pulse()
    finally:
        index.end_waits()
        await runner.cleanup()
        disconnect.set()
    await bridging


def _listen(settings: ServeSettings) -> socket.socket:
    host, port = settings.host, settings.port
    if not settings.token and not is_loopback(host):
        raise LookbackError(
            f"Others can reach {host}, so it requires a token. Set LOOKBACK_SERVE__TOKEN, or serve.token "
            "in the --config file, to a long random text; or drop --host to listen on loopback."
        )
    return listen(host, port)


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp logs any line of a request that it cannot parse, and that line may hold the token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
