"""The routes of the HTTP intake. docs/guides/http.md is the contract."""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn
from urllib.parse import parse_qsl
from weakref import WeakValueDictionary

import orjson
from aiohttp import web

from lookback.core import times
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import REPEATED, Image, Label, digest
from lookback.core.image_files import OtherFormatError, opened
from lookback.core.kafka import wire
from lookback.core.settings.files import ColumnSettings
from lookback.core.settings.identity import run_path
from lookback.core.settings.schema import Settings
from lookback.producers import photos
from lookback.producers.http.auth import guard, reply
from lookback.producers.http.bodies import Bodies
from lookback.producers.http.errors import RefusedError
from lookback.producers.http.image_index import ImageIndex, KnownImage
from lookback.producers.http.kafka_bridge import KafkaBridge
from lookback.producers.http.messages import (
    MAX_LABELS,
    ImageQuery,
    NewLabel,
    PageQuery,
    QueueQuery,
    WaitQuery,
    checked,
    parse_json,
)
from lookback.producers.http.openapi import describe
from lookback.producers.http.queue import SharedQueue
from lookback.producers.http.studio_store import Applied, Changes, StudioStore
from lookback.producers.http.studio_webhooks import read_export, read_webhook
from lookback.producers.http.uploads import Uploads
from lookback.producers.tables.cells import encodable

logger = logging.getLogger(__name__)

StudioReader = Callable[[object, ColumnSettings, int], tuple[Changes, list[str]]]

_DECODERS = 2
_TINY_BYTES, _TINY_PIXELS = 8192, 128 * 128
_MOST_LISTED = 5


class Intake:
    def __init__(self, settings: Settings, bridge: KafkaBridge, index: ImageIndex, studio: StudioStore) -> None:
        self._settings, self._bridge, self._index, self._studio = settings, bridge, index, studio
        self._bodies = Bodies(settings.serve.max_bytes)
        self._queue = SharedQueue(run_path(settings))
        self._uploads = Uploads(settings) if settings.objects.uploads else None
        self._decoders = ThreadPoolExecutor(_DECODERS)
        self._sending_outbox = asyncio.Lock()
        self._id_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """Images that share an id must reach Kafka in the order in which the index saw them."""

    def application(self) -> web.Application:
        application = web.Application(middlewares=[guard(self._settings.serve)])
        application.add_routes(
            [
                web.post("/images", self._post_image),
                web.get("/predictions", self._get_page),
                web.get(r"/predictions/{id:[\s\S]+}", self._get_prediction),
                web.post("/labels", self._post_labels),
                web.post("/queue", self._post_queue),
                web.get(r"/pictures/{id:[\s\S]+}", self._get_picture),
                web.post("/label-studio/webhook", self._post_webhook),
                web.post("/label-studio/export", self._post_export),
                web.get("/health", self._get_health),
                web.get("/openapi.json", self._get_description),
            ]
        )
        return application

    async def catch_up(self) -> None:
        """Send Label Studio's labels that an outage held back, or whose image has come since."""
        if ambiguous := self._studio.rematch(times.now()):
            logger.warning("Labels of Label Studio are not used. %s", _first_few(ambiguous, " "))
            self._studio.reject("ambiguous", ambiguous, times.now())
        with contextlib.suppress(RefusedError):
            await self._send_outbox()

    async def _post_image(self, request: web.Request) -> web.Response:
        id_, wait_s = await self._take_image(request)
        return self._image_answer(id_, await self._index.outcome(id_, wait_s) if wait_s else None)

    async def _take_image(self, request: web.Request) -> tuple[str, float]:
        async with self._bodies.holding(request) as body:
            query = checked(ImageQuery, {**body.fields, **_query(request)}, "The request")
            try:
                data = await self._prepared(body.data)
            except BadRecordError as error:
                name = query.id or body.file_name or "The body"
                logger.info("Rejected %r: %s", name, error)
                raise _bad_image(name, error) from None
            await self._bridge.ready()
            time = times.parse_time(query.time) if query.time else times.now()
            image = Image(query.id or uuid.uuid4().hex, time, data, query.source)
            async with self._id_locks.setdefault(image.id, asyncio.Lock()):
                await self._send_image(image, may_come_again=bool(query.id))
        return image.id, query.wait

    async def _send_image(self, image: Image, may_come_again: bool) -> None:
        """An id belongs to the first image posted under it. A repeat of that image keeps the first post's time."""
        hashed = digest(bytes(image.data))
        if self._uploads:
            image = image._replace(data=await self._uploads.store(image.id, bytes(image.data)))
        ends_reuse = False
        if not (known := self._index.find(image.id)):
            self._index.add(image.id, hashed, image.time)
        elif known.posted is None or known.lost_to_other_source:
            await self._refuse_reused(image, _taken_elsewhere(image.id))
        elif known.digest != hashed:
            self._index.set_reused(image.id, True)
            await self._refuse_reused(image, _reused(image.id))
        elif self._index.is_reused(image.id):
            image, ends_reuse = self._among_labels(image), True
        else:
            image = image._replace(time=known.posted)
        try:
            await self._bridge.send("images", [wire.write_image(image)])
        except RefusedError as error:
            if error.status != 503 or not may_come_again:  # After a 503, the broker may have the image.
                self._index.remove(image.id)
            raise
        if ends_reuse:  # A retry after a failed send must get a new date too, so the flag stays until here.
            self._index.set_reused(image.id, False)

    async def _refuse_reused(self, image: Image, refusal: RefusedError) -> NoReturn:
        """Send the image before refusing it: the learner must know that this id's labels are now ambiguous."""
        await self._bridge.send("images", [wire.write_image(self._among_labels(image))])
        raise refusal

    def _among_labels(self, image: Image) -> Image:
        """Date the image between its id's earlier and later labels, since the learner tells them apart by date."""
        return image._replace(time=self._index.label_times([image.id])[0])

    async def _prepared(self, data: bytes) -> bytes:
        """The bytes to send. Decoding here tells the sender at once what the learner would reject later."""
        side = self._settings.files.shrink
        if len(data) <= _TINY_BYTES:  # Handing a tiny image to a thread costs more than decoding it.
            with opened(data) as image:
                if image.width * image.height <= _TINY_PIXELS:
                    return photos.ready_to_send(data, side)
        return await asyncio.get_running_loop().run_in_executor(self._decoders, photos.ready_to_send, data, side)

    async def _get_page(self, request: web.Request) -> web.Response:
        query = checked(PageQuery, _query(request), "The request")
        if not self._index.knows_topic:  # A cursor names its topic.
            await self._bridge.ready()
        page = await self._index.page(query.cursor, query.limit, query.source, query.wait)
        return reply(page._asdict() | {"predictions": list(map(orjson.Fragment, page.predictions))})

    async def _get_prediction(self, request: web.Request) -> web.Response:
        id_, query = _id_in_path(request), checked(WaitQuery, _query(request), "The request")
        if not (known := await self._index.outcome(id_, query.wait)):
            raise RefusedError(404, "unknown_image", f"No image {id_} is known here. Check the id, or add ?wait=5.")
        return self._image_answer(id_, known)

    def _image_answer(self, id_: str, known: KnownImage | None) -> web.Response:
        if known and known.lost_to_other_source:
            raise _taken_elsewhere(id_)
        if known and known.prediction:
            return reply({"id": id_, "prediction": orjson.Fragment(known.prediction)})
        if known and known.reason == "conflict":
            raise _reused(id_)
        if known and known.reason == REPEATED:
            detail = f"{id_} came before, and its prediction is no longer kept here. The run folder has it."
            raise RefusedError(409, "conflict", detail)
        if known and known.reason:
            raise RefusedError(422, known.reason, f"The learner rejected {id_}. {known.detail}")
        return reply({"id": id_, "prediction": None}, 202)

    async def _post_labels(self, request: web.Request) -> web.Response:
        async with self._bodies.holding(request) as body:
            given = parse_json(body.data)
            listed = given if isinstance(given, list) else [given]
            if len(listed) > MAX_LABELS:
                raise RefusedError(413, "too_large", f"A request takes {MAX_LABELS:,} labels. Send them in parts.")
            labels = [checked(NewLabel, one, f"Label {number}") for number, one in enumerate(listed, 1)]
            default_times = iter(self._index.label_times([one.id for one in labels if not one.time]))
            records = [
                wire.write_label(
                    Label(one.id, times.parse_time(one.time) if one.time else next(default_times), one.label)
                )
                for one in labels
            ]
            await self._bridge.send("labels", records)
        ids = dict.fromkeys(one.id for one in labels)
        answer = {"accepted": len(records), "unmatched": [id_ for id_ in ids if not self._index.find(id_)]}
        ambiguous = list(filter(self._index.is_reused, ids))
        return reply(answer | {"ambiguous": ambiguous} if ambiguous else answer)

    async def _post_queue(self, request: web.Request) -> web.Response:
        async with self._bodies.holding(request) as body:
            given = parse_json(body.data) if body.data else {}
        if not isinstance(given, dict):
            raise RefusedError(400, "malformed", 'The body must be empty, or a JSON object such as {"n": 20}.')
        query = checked(QueueQuery, given | _query(request), "The request")
        return reply(await self._queue.hand_out(query))

    async def _get_picture(self, request: web.Request) -> web.Response:
        picture = await self._queue.picture(_id_in_path(request))
        return web.Response(body=picture, content_type="image/jpeg", headers={"Cache-Control": "no-store"})

    async def _post_webhook(self, request: web.Request) -> web.Response:
        """A stored webhook always succeeds, since Label Studio switches off a webhook that keeps failing."""
        changes, applied, unusable = await self._store_annotations(request, parse_json, read_webhook)
        self._studio.reject("malformed", unusable, times.now())
        self._studio.reject("ambiguous", applied.ambiguous, times.now())
        if rejected := unusable + applied.ambiguous:
            logger.warning("Labels of Label Studio are not used. %s", _first_few(rejected, " "))
        status = 202
        if self._bridge.is_up:
            with contextlib.suppress(RefusedError):
                await self._send_outbox()
                status = 200
        return reply(_studio_answer(changes, applied) | {"rejected": rejected}, status)

    async def _post_export(self, request: web.Request) -> web.Response:
        changes, applied, unusable = await self._store_annotations(request, _parse_export, read_export)
        await self._send_outbox()
        if problems := unusable + applied.ambiguous:
            raise RefusedError(422, "unusable_annotation", f"{_first_few(problems, ' ')} Any others were taken.")
        return reply(_studio_answer(changes, applied))

    async def _store_annotations(
        self, request: web.Request, parse: Callable[[bytes], object], read: StudioReader
    ) -> tuple[Changes, Applied, list[str]]:
        """Returns the body's changes, the result of storing them, and a message for each unusable annotation."""
        async with self._bodies.holding(request) as body:
            try:
                changes, problems = read(parse(body.data), self._settings.columns, times.now())
            except LookbackError as error:
                raise RefusedError(400, "malformed", str(error)) from None
            applied = self._studio.apply(changes, times.now())
        if applied.unmatched:
            text = "No image is known here for %s. Each label waits for one, or corrects an old image with that id."
            logger.warning(text, _first_few(applied.unmatched, ", "))
        if applied.unknown:
            logger.warning("Deleted annotations that never came here: %s", _first_few(applied.unknown, ", "))
        return changes, applied, problems

    async def _send_outbox(self) -> None:
        """Send the stored labels and rejections. A lock keeps them from going twice, and the wait for it is limited."""
        if not self._studio.outbox(1) and not self._studio.unsent_rejections(1):
            return
        try:
            async with asyncio.timeout(self._settings.seconds(self._settings.serve.timeout)) as limit:
                async with self._sending_outbox:
                    limit.reschedule(None)
                    await self._bridge.ready()  # Connecting may empty the outbox.
                    while labels := self._studio.outbox(MAX_LABELS):
                        await self._bridge.send("labels", [wire.write_label(label) for label in labels])
                        self._studio.mark_sent(labels)
                    while rejections := self._studio.unsent_rejections(MAX_LABELS):
                        await self._bridge.send(
                            "rejected", [wire.write_rejection(rejection) for rejection in rejections]
                        )
                        self._studio.mark_rejections_sent(rejections)
        except (TimeoutError, RefusedError):
            detail = "Kafka has not confirmed the labels. They are stored here, and will be sent when it answers."
            raise RefusedError(503, "broker_unavailable", detail) from None

    async def _get_health(self, _: web.Request) -> web.Response:
        if not self._bridge.is_up:
            raise RefusedError(503, "broker_unavailable", "Kafka does not answer. Start it, or check --broker.")
        return reply({"ready": True})

    async def _get_description(self, _: web.Request) -> web.Response:
        return reply(describe(self._settings.serve))


def _studio_answer(changes: Changes, applied: Applied) -> dict[str, object]:
    counts = {"annotations": len(changes.annotations), "deleted": len(changes.deleted)}
    return {**counts, "unmatched": applied.unmatched, "unknown": applied.unknown}


def _bad_image(name: str, error: BadRecordError) -> RefusedError:
    if error.reason == "too_large":
        status, remedy = 413, "Shrink it."
    elif isinstance(error, OtherFormatError):
        status, remedy = 422, "Convert it to one of these. With curl, a file's name needs an @ before it."
    else:
        status, remedy = 422, "Send the whole file, as with `curl -F image=@photo.jpg`."
    return RefusedError(status, error.reason, f"{name} is rejected. {error} {remedy}")


def _reused(id_: str) -> RefusedError:
    return RefusedError(
        409,
        "conflict",
        f"{id_} came before, with other bytes. Give each image its own id. Labels for {id_} are now rejected as "
        "ambiguous, until the first image is sent again.",
    )


def _taken_elsewhere(id_: str) -> RefusedError:
    return RefusedError(
        409,
        "conflict",
        f"The run already had an image {id_}, whose bytes this server cannot compare with those posted. "
        "If yours is another image, give it its own id.",
    )


def _parse_export(data: bytes) -> object:
    try:
        return parse_json(data)
    except BadRecordError as error:
        raise LookbackError(f"{error} Export as JSON, not as CSV or another format.") from None


def _id_in_path(request: web.Request) -> str:
    if (id_ := request.match_info["id"]) != encodable(id_):
        raise RefusedError(400, "bad_id", "The id is not UTF-8. Write é as %C3%A9.")
    return id_


def _query(request: web.Request) -> dict[str, str]:
    """aiohttp's own parser replaces bytes that are not UTF-8, which would merge different ids."""
    try:
        return dict(parse_qsl(request.rel_url.raw_query_string, keep_blank_values=True, errors="strict"))
    except UnicodeError:
        raise RefusedError(400, "malformed", "The URL's query is not UTF-8. Write é as %C3%A9.") from None


def _first_few(items: list[str], separator: str) -> str:
    more = f" ({len(items) - _MOST_LISTED:,} more)" if len(items) > _MOST_LISTED else ""
    return separator.join(items[:_MOST_LISTED]) + more
