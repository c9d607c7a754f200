"""Starts and stops the HTTP intake."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from lookback.core.errors import LookbackError
from lookback.core.identity import run_path
from lookback.core.settings import Settings
from lookback.producers.intake import image_index, studio_store
from lookback.producers.intake.guard import require_token_off_loopback
from lookback.producers.intake.link import Link
from lookback.producers.intake.routes import Intake, Prepare
from lookback.producers.intake.state import open_state

logger = logging.getLogger(__name__)

STATE = ".serve"
"""Within the run folder. It is hidden so that the learner still takes a new folder for empty."""
_CATCH_UP_S = 0.5


def run_server(settings: Settings, prepare: Prepare, stop: threading.Event) -> None:
    require_token_off_loopback(settings.serve)
    folder = run_path(settings) / STATE
    with (
        open_state(folder / "annotations.sqlite", studio_store.SCHEMA, durable=True) as annotations,
        open_state(folder / "images.sqlite", image_index.SCHEMA, durable=False) as images,
    ):
        index = image_index.ImageIndex(images, keep=settings.duration(settings.wait))
        studio = studio_store.StudioStore(annotations, index.with_file_name)
        index.on_images = studio.notice
        unlink = threading.Event()  # Set after `stop`, once the requests under way have their answers.
        link = Link(settings, unlink)
        asyncio.run(_serve(settings, Intake(settings, link, index, studio, prepare), link, index, stop, unlink))


async def _serve(
    settings: Settings,
    intake: Intake,
    link: Link,
    index: image_index.ImageIndex,
    stop: threading.Event,
    unlink: threading.Event,
) -> None:
    host, port = settings.serve.host, settings.serve.port
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(8))  # The link keeps three busy.
    grace_s = settings.seconds(settings.serve.timeout) + 1
    runner = web.AppRunner(intake.application(), access_log=None, auto_decompress=False, shutdown_timeout=grace_s)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        raise LookbackError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from None
    logger.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    linked = asyncio.create_task(link.run(index))
    try:
        while not stop.is_set() and not (await asyncio.wait([linked], timeout=_CATCH_UP_S))[0]:
            await intake.catch_up()
    finally:
        index.wake()
        await runner.cleanup()
        unlink.set()
    await linked
