"""What is remembered of each source, for a bounded number of them."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from lookback.learner.alerts.picture import Picture
from lookback.learner.alerts.rhythm import Rhythm

logger = logging.getLogger(__name__)

MOST_SOURCES = 1000


@dataclass
class Source:
    name: str | None
    number: int
    rhythm: Rhythm
    picture: Picture = field(default_factory=Picture)
    images: int = 0
    latest: int = 0
    """The number, in the run, of its latest image."""
    unfamiliar: int = 0
    """A bit for each of its latest images, set if that was unfamiliar. The lowest is the newest."""
    strangers: list[tuple[int, float]] = field(default_factory=list)
    """Its recent strangers, each as its number in this source and its weight."""


class Sources:
    def __init__(self, on_dropped: Callable[[Source], None]) -> None:
        self._by_name: dict[str | None, Source] = {}
        self._on_dropped, self._count, self._has_warned = on_dropped, 0, False

    def __len__(self) -> int:
        return len(self._by_name)

    def __iter__(self) -> Iterator[Source]:
        return iter(self._by_name.values())

    def get(self, name: str | None) -> Source | None:
        return self._by_name.get(name)

    def add(self, name: str | None, now: int) -> Source:
        if len(self._by_name) >= MOST_SOURCES:
            self._drop_stalest()
        self._count += 1
        source = self._by_name[name] = Source(name, self._count, Rhythm(now, now))
        return source

    def _drop_stalest(self) -> None:
        """A tenth goes at once, so that a stream in which every image has its own source stays fast."""
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "There are more than %s sources, so alerts cannot cover them all: those that were heard from longest "
                "ago are dropped. A source should name a camera, and not an image.",
                f"{MOST_SOURCES:,}",
            )
        for source in sorted(self, key=lambda source: source.latest)[: MOST_SOURCES // 10]:
            self._on_dropped(self._by_name.pop(source.name))

    def state_dict(self) -> dict[str, Any]:
        sources = [vars(one) | {"rhythm": vars(one.rhythm).copy(), "picture": one.picture.state_dict()} for one in self]
        return {"count": self._count, "sources": sources}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count = state["count"]
        self._by_name = {
            one["name"]: Source(
                **one | {"rhythm": Rhythm(**one["rhythm"]), "picture": Picture.restored(one["picture"])}
            )
            for one in state["sources"]
        }
