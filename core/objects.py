"""Reads and writes objects in S3-compatible storage, through pyarrow's file system layer."""

import contextlib
import functools
import hashlib
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeVar

from lookback.core.errors import BadRecordError, LookbackError, StoppedError, first_line
from lookback.core.image_bytes import Reference
from lookback.core.object_names import SCHEME, is_plain, is_under, shown
from lookback.core.settings.schema import Settings
from lookback.core.times import SECOND

logger = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2.0
_WARN_EVERY_S = 30
_CHUNK_BYTES = 16 << 20
_REFUSAL = re.compile(r"AWS Error (ACCESS_DENIED|UNKNOWN \(HTTP status 4(?!08|29))")


class StoreError(LookbackError):
    """The store does not answer, or refuses the keys. No one object is at fault, so a later try may work."""


class MissingObjectError(BadRecordError):
    def __init__(self, uri: str) -> None:
        super().__init__("unreadable", f"There is no object {shown(uri)}. Keep each one until its label has come.")


class StoredObject(NamedTuple):
    uri: str
    size: int
    modified: int
    """When it was last written, in microseconds, cut to the whole second."""


def reference_to(uri: str, data: bytes) -> Reference:
    """A reference that only these bytes satisfy."""
    return Reference(uri, len(data), hashlib.sha256(data).hexdigest())


class Objects:
    """Any thread may call any method. Nothing is loaded or contacted until an allowed object is asked for.

    All but `fetch` and `patiently` try once. They raise `BadRecordError` if an object is at fault, and `StoreError`
    if the store is.
    """

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop, self._allowed = settings, stop, settings.allowed_prefixes
        self._lock = threading.Lock()
        self._warned = 0.0
        self._passed_over: set[str] = set()
        self.problem: str | None = None
        """What `patiently` is waiting out now, with its remedy."""

    def fetch(self, reference: Reference, waits: bool = True) -> bytes:
        """The bytes that a record names. Raises `BadRecordError`, and treats an outage as `patiently` does."""
        return self.patiently(lambda: self.read(reference, self._settings.objects.max_bytes), waits)

    def patiently(self, ask: Callable[[], T], waits: bool = True) -> T:
        """Ask until the store answers. Raises `StoppedError` if a stop is asked for meanwhile.

        Without `waits`, a failure is logged likewise and raised, for a caller that asks again by itself.
        """
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                answer = ask()
            except StoreError as error:
                self._note(str(error))
                if not waits:
                    raise
                if self._stop.wait(pause_s):
                    raise StoppedError from None
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            else:
                self._note(None)
                return answer

    def read(self, reference: Reference, max_bytes: int) -> bytes:
        """The bytes that a reference names, if it still fits them."""
        uri = reference.uri
        with self._reading(uri), self._files.open_input_file(_path(uri)) as file:
            if (size := file.size()) > max_bytes:
                raise BadRecordError("too_large", f"{shown(uri)} has {size:,} bytes; the limit is {max_bytes:,}.")
            if reference.size not in (None, size):
                raise _changed(uri, f"it has {size:,} bytes, not {reference.size:,}")
            data: bytes = file.read(size)
        if reference.sha256 and reference.sha256 != hashlib.sha256(data).hexdigest():
            raise _changed(uri, "its SHA-256 is another")
        return data

    def download(self, uri: str, file: IO[bytes]) -> None:
        """Replace a local file's content by an object of any size."""
        file.seek(0)
        file.truncate()
        with self._reading(uri):
            source = self._files.open_input_file(_path(uri))
        for start in range(0, source.size(), _CHUNK_BYTES):
            with self._reading(uri):
                chunk = source.read(min(_CHUNK_BYTES, source.size() - start))
            file.write(chunk)

    def find(self, uri: str) -> StoredObject | None:
        with self._asking(uri):
            found = self._files.get_file_info(_path(uri))
        return _listed(found) if found.is_file else None

    def walk(self, prefix: str, is_skipped: Callable[[str], bool] = lambda name: False) -> Iterator[StoredObject]:
        """The objects under a prefix, but for folders and files with a skipped name. One folder is held at a time."""
        from pyarrow import fs

        with self._asking(prefix):
            found = self._files.get_file_info(fs.FileSelector(_path(prefix), allow_not_found=True))
        if not found and self._lacks_bucket(bucket := _path(prefix).partition("/")[0]):
            raise self._failure(FileNotFoundError(f"There is no bucket {bucket}"))
        for one in found:
            if is_skipped(one.base_name) or self._stop.is_set():
                continue
            if not is_plain(uri := SCHEME + one.path):
                self._pass_over(uri)
            elif one.is_file:
                yield _listed(one)
            else:
                yield from self.walk(uri, is_skipped)
        if self._stop.is_set():
            raise StoppedError

    def write(self, uri: str, data: bytes) -> None:
        with self._asking(uri), self._files.open_output_stream(_path(uri), compression=None) as file:
            file.write(data)

    def delete(self, uri: str) -> None:
        with self._asking(uri):
            self._files.delete_file(_path(uri))

    @contextlib.contextmanager
    def _asking(self, uri: str) -> Iterator[None]:
        self._prefix_of(uri)
        try:
            yield
        except OSError as error:
            raise self._failure(error) from None

    @contextlib.contextmanager
    def _reading(self, uri: str) -> Iterator[None]:
        """As `_asking`, but a failure may be that of this one object."""
        prefix = self._prefix_of(uri)
        if "/" not in _path(uri):
            raise MissingObjectError(uri)
        try:
            yield
        except FileNotFoundError:
            raise MissingObjectError(uri) from None
        except OSError as error:
            if _REFUSAL.search(str(error)) and self._takes_keys(prefix):
                raise BadRecordError("unreadable", f"The store refuses {shown(uri)}: {first_line(error)}.") from None
            raise self._failure(error) from None

    def _lacks_bucket(self, bucket: str) -> bool:
        try:
            return bool(self._files.get_file_info(bucket).type.name == "NotFound")
        except OSError:  # Keys that are good for one prefix may not ask about its bucket.
            return False

    def _pass_over(self, uri: str) -> None:
        if uri not in self._passed_over:
            self._passed_over.add(uri)
            logger.warning("Passing over %s, whose name servers read in different ways. Rename it.", shown(uri))

    def _prefix_of(self, uri: str) -> str:
        for prefix in self._allowed:
            if is_under(uri, prefix):
                return prefix
        raise BadRecordError(
            "not_allowed", f"{shown(uri)} is not a plain name under a prefix in objects.allow, so it was not fetched."
        )

    def _takes_keys(self, prefix: str) -> bool:
        """Whether the store answers for the prefix as a whole. If not, a refusal says nothing about one object."""
        try:
            self._files.get_file_info(_path(prefix))
        except OSError:
            return False
        return True

    def _failure(self, error: OSError) -> StoreError:
        place = self._settings.objects.endpoint or f"Amazon S3 in {self._settings.objects.region}"
        return StoreError(
            f"The object storage at {place} has failed: {first_line(error)}. Check it, and the `objects` settings."
        )

    def _note(self, problem: str | None) -> None:
        with self._lock:
            if problem and (not self.problem or time.monotonic() - self._warned > _WARN_EVERY_S):
                self._warned = time.monotonic()
                logger.warning("%s Waiting for it.", problem)
            elif self.problem and not problem:
                logger.info("The object storage answers again")
            self.problem = problem

    @functools.cached_property
    def _files(self) -> Any:
        from pyarrow import fs

        given, timeout_s = self._settings.objects, self._settings.seconds(self._settings.objects.timeout)
        scheme, _, server = (given.endpoint or "https://").partition("://")
        return fs.S3FileSystem(
            access_key=given.access_key.get_secret_value() if given.access_key else None,
            secret_key=given.secret_key.get_secret_value() if given.secret_key else None,
            region=given.region,
            scheme=scheme,
            endpoint_override=server or None,
            connect_timeout=timeout_s,
            request_timeout=max(timeout_s, 1),  # The SDK counts whole seconds, and takes 0 for no limit.
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
            background_writes=False,
            allow_delayed_open=True,
        )


def _path(uri: str) -> str:
    return uri.removeprefix(SCHEME)


def _listed(found: Any) -> StoredObject:
    return StoredObject(SCHEME + found.path, found.size, found.mtime_ns // 1000 // SECOND * SECOND)


def _changed(uri: str, how: str) -> BadRecordError:
    return BadRecordError("changed", f"{shown(uri)} has changed since it was named: {how}. Give each image a new name.")
