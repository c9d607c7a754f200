"""Reads request bodies. It limits the size of each, and the total size of those in memory."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from lookback.producers.http.errors import RefusedError

_MOST_HELD_BYTES = 256 << 20
_UPLOAD_S = 120
_FORM_SLACK_BYTES = 64 << 10
_MOST_PARTS = 8
# aiohttp's multipart reader fails an assertion on a truncated form, and raises several types for bad part headers.
_MALFORMED = (
    ValueError,
    AssertionError,
    LookupError,
    RuntimeError,
    ConnectionError,
    HttpProcessingError,
    web.RequestPayloadError,
)


class Body(NamedTuple):
    data: bytes
    fields: dict[str, str]
    """A form's fields, other than its file."""
    file_name: str | None = None


class Bodies:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[object, int] = {}
        self._total = 0

    @contextlib.asynccontextmanager
    async def holding(self, request: web.Request) -> AsyncIterator[Body]:
        """Yield the body, or a form's one file. Its size counts against the total until the block ends."""
        is_form = request.content_type == "multipart/form-data"
        if (request.content_length or 0) > self._max_bytes + is_form * _FORM_SLACK_BYTES:
            raise self._too_large()
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise RefusedError(415, "compressed", "The body has a Content-Encoding. Send it uncompressed.")
        holder = object()
        try:
            yield await self._read(request, is_form, holder)
        finally:
            self._total -= self._held.pop(holder, 0)

    async def _read(self, request: web.Request, is_form: bool, holder: object) -> Body:
        try:
            async with asyncio.timeout(_UPLOAD_S):
                if is_form:
                    return await self._read_form(request, holder)
                return Body(await self._gather(request.content.readany, self._max_bytes, holder), {})
        except TimeoutError:
            raise RefusedError(408, "too_slow", f"The body took over {_UPLOAD_S} s. Send it again.") from None
        except _MALFORMED as error:
            raise RefusedError(
                400, "malformed", f"The body is cut off or malformed ({error}). Send it again."
            ) from None

    async def _read_form(self, request: web.Request, holder: object) -> Body:
        wrong = RefusedError(400, "malformed", "A form must hold one file, as with `curl -F image=@photo.jpg`.")
        form, fields, file = await request.multipart(), dict[str, str](), None
        for _ in range(_MOST_PARTS):
            part = await form.next()
            if part is None and file:
                return file
            if not isinstance(part, BodyPartReader) or (file and part.filename is not None):
                break
            if part.filename is None:
                fields[part.name or ""] = (await self._gather(_chunks(part), _FORM_SLACK_BYTES, holder)).decode()
            else:
                file = Body(await self._gather(_chunks(part), self._max_bytes, holder), fields, part.filename)
        raise wrong

    async def _gather(self, read: Callable[[], Awaitable[bytes]], limit: int, holder: object) -> bytes:
        chunks, size = [], 0
        while chunk := await read():
            size += len(chunk)
            if size > limit:
                raise self._too_large()
            if self._total + len(chunk) > _MOST_HELD_BYTES:
                raise RefusedError(503, "busy", "Too many large requests are under way. Send this one again later.")
            self._total += len(chunk)
            self._held[holder] = self._held.get(holder, 0) + len(chunk)
            chunks.append(chunk)
        return b"".join(chunks)

    def _too_large(self) -> RefusedError:
        return RefusedError(
            413,
            "too_large",
            f"The body is over the limit of {self._max_bytes:,} bytes. Shrink the image, or send labels in parts.",
        )


def _chunks(part: BodyPartReader) -> Callable[[], Awaitable[bytes]]:
    async def read() -> bytes:
        while not part.at_eof():
            if chunk := await part.read_chunk(64 << 10):
                return chunk
        return b""

    return read
