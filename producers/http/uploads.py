"""Stores posted images in object storage, so that only their names go to Kafka."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

from lookback.core.image_bytes import Reference
from lookback.core.objects import Objects, StoreError, reference_to
from lookback.core.settings.schema import Settings
from lookback.core.uploads import upload_name
from lookback.producers.http.errors import RefusedError

logger = logging.getLogger(__name__)

_THREADS = 8


class Uploads:
    """Other stages wait for an outage to end; here a request gets 503 instead."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._objects = settings, Objects(settings, threading.Event())
        self._threads = ThreadPoolExecutor(_THREADS)
        self._is_down = False

    async def store(self, id_: str, data: bytes) -> Reference:
        if len(data) > (limit := self._settings.objects.max_bytes):
            detail = f"{id_} is rejected. It has {len(data):,} bytes, and objects.max_bytes is {limit:,}. Shrink it."
            raise RefusedError(413, "too_large", detail)
        try:
            async with asyncio.timeout(2 * self._settings.seconds(self._settings.objects.timeout)):
                reference = await asyncio.get_running_loop().run_in_executor(self._threads, self._write, id_, data)
        except (StoreError, TimeoutError) as error:
            if not self._is_down:
                self._is_down = True
                logger.warning("%s Images get 503 meanwhile.", str(error) or "The object storage is too slow.")
            detail = f"The object storage has not confirmed {id_}. Send it again later; the server's log says why."
            raise RefusedError(503, "store_unavailable", detail) from None
        if self._is_down:
            self._is_down = False
            logger.info("The object storage answers again")
        return reference

    def _write(self, id_: str, data: bytes) -> Reference:
        self._objects.write(uri := upload_name(self._settings, id_, data), data)
        return reference_to(uri, data)
