"""The server's way to the queue of images to label, through the run folder that it shares with the learner."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from lookback.core.asking.desk import Desk
from lookback.core.asking.listing import Listing
from lookback.core.asking.pictures import queued_picture
from lookback.core.asking.public import public_fields
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file
from lookback.producers.http.errors import RefusedError
from lookback.producers.http.messages import QueueQuery

_SIDE = 1024

T = TypeVar("T")


class SharedQueue:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._threads = ThreadPoolExecutor(2)
        """Its own, so that a desk which is locked delays no image and no label."""

    async def hand_out(self, query: QueueQuery) -> dict[str, Any]:
        return await self._off_the_loop(lambda: self._hand_out(query))

    async def picture(self, id_: str) -> bytes:
        return await self._off_the_loop(lambda: self._picture(id_))

    async def _off_the_loop(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except LookbackError as error:
            raise RefusedError(503, "no_queue", str(error)) from None

    def _hand_out(self, query: QueueQuery) -> dict[str, Any]:
        listing = self._listing()
        listing = listing.only(query.reason) if query.reason else listing
        with contextlib.closing(Desk(self._folder)) as desk:
            offers = desk.peek(listing, query.n) if query.peek else desk.hand_out(listing, query.n, query.person)
        return {"images": list(map(public_fields, offers)), "classes": list(listing.classes)}

    def _picture(self, id_: str) -> bytes:
        """A caller who may only send images must not be able to read the whole archive."""
        listing = self._listing()
        if not any(offer.id == id_ for offer in (*listing.chosen, *listing.audits, *listing.suspects)):
            with contextlib.closing(Desk(self._folder)) as desk:
                if id_ not in desk.leased():
                    detail = f"{id_} is neither in the queue nor handed out. Take an id from POST /queue."
                    raise RefusedError(404, "unknown_image", detail)
        if picture := queued_picture(self._folder, id_, _SIDE):
            return picture
        raise RefusedError(404, "no_picture", f"The run keeps no picture of {id_}. Look it up by its id.")

    def _listing(self) -> Listing:
        if not (listing := Listing.read(self._folder)):
            raise LookbackError(
                f"No learner has left a queue in {self._folder}. If the run is starting, ask again in a moment. "
                "Otherwise start its learner, and give the server the learner's own folder as --out."
            )
        if not read_run_file(self._folder)["settings"].get("ask", {}).get("size", 1):
            raise RefusedError(404, "queue_off", "This run keeps no queue, as its ask.size is 0. Raise that.")
        return listing
