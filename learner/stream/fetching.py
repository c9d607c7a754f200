"""Replaces references to object storage with their bytes, so that the learner and the encoder see only files."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from lookback.core.errors import BadRecordError
from lookback.core.events import Image, Labeled, Rejection, digest
from lookback.core.image_bytes import ABSENT, ImageBytes, Reference
from lookback.core.objects import Objects
from lookback.core.settings.schema import Settings
from lookback.learner.reporting.rejections import STAGE
from lookback.learner.storage.ledger import Ledger
from lookback.learner.stream.spill import Spill

_AT_ONCE = 8
_MOST_BYTES_IN_MEMORY = 32 << 20
_UNLEARNABLE = "So its label is scored, but cannot be learned. Keep each object unchanged until its label has come."


class Fetcher:
    """A method that `waits` sits out an outage of the store, as `Objects.fetch` does. Else it raises `StoreError`."""

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._objects, self._threads = Objects(settings, stop), ThreadPoolExecutor(_AT_ONCE)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def problems(self) -> list[str]:
        return [problem] if (problem := self._objects.problem) else []

    def files(self, given: Sequence[ImageBytes], waits: bool = True) -> list[ImageBytes | BadRecordError]:
        files: list[ImageBytes | BadRecordError] = list(given)
        named = [(at, data) for at, data in enumerate(given) if isinstance(data, Reference)]
        spill = Spill(_MOST_BYTES_IN_MEMORY)
        for start in range(0, len(named), _AT_ONCE):
            places, references = zip(*named[start : start + _AT_ONCE], strict=True)
            for at, file in zip(places, self._threads.map(partial(self._fetch, waits), references), strict=True):
                files[at] = file if isinstance(file, BadRecordError) else spill.hold(file)
        return files

    def images(self, given: list[Image], waits: bool) -> tuple[list[Image], list[Rejection]]:
        images, rejections = [], []
        for image, file in zip(given, self.files([image.data for image in given], waits), strict=True):
            if isinstance(file, BadRecordError):
                rejections.append(Rejection(image.id, "image", STAGE, file.reason, str(file), image.time, image.origin))
            else:
                images.append(image if file is image.data else image._replace(data=file))
        return images, rejections

    def labeled(self, given: list[Labeled], ledger: Ledger, waits: bool) -> tuple[list[Labeled], list[Rejection]]:
        """A label is kept even if its object has gone or changed since it was predicted."""
        named = {at: pair for at, pair in enumerate(given) if isinstance(pair.data, Reference)}
        pairs, rejections, entries = list(given), [], ledger.find(pair.id for pair in named.values())
        files = self.files([pair.data for pair in named.values()], waits)
        for (at, pair), file in zip(named.items(), files, strict=True):
            predicted = entry.digest if (entry := entries.get(pair.id)) and entry.scores else None
            if not isinstance(file, BadRecordError) and predicted is not None and digest(bytes(file)) != predicted:
                assert isinstance(pair.data, Reference)
                file = BadRecordError("changed", f"{pair.data.uri} has changed since it was predicted.")
            if isinstance(file, BadRecordError) and predicted is not None:  # Else the image's own rejection says it.
                rejections.append(Rejection(pair.id, "image", STAGE, file.reason, f"{file} {_UNLEARNABLE}", pair.time))
            pairs[at] = pair._replace(data=ABSENT if isinstance(file, BadRecordError) else file)
        return pairs, rejections

    def _fetch(self, waits: bool, reference: Reference) -> bytes | BadRecordError:
        try:
            return self._objects.fetch(reference, waits)
        except BadRecordError as error:
            return error
