"""An embedded replay in which only the images that the learner asks for get their labels."""

from collections import defaultdict
from typing import Any

from lookback._pipeline.replay_link import EmbeddedLink
from lookback.core.clock import Clock
from lookback.core.events import EXPIRED, Image, Label, Labeled, Rejection
from lookback.core.settings.schema import Settings
from lookback.core.times import Ticks
from lookback.learner.learner import Outcome
from lookback.learner.stream.ticks import Tick
from lookback.processors.join import JoinState, ReplayJoin
from lookback.producers.replay.plan import Batch, Plan


class AskingLink(EmbeddedLink):
    """A label is as late after the asking as it would have been after its image."""

    def __init__(self, settings: Settings, plan: Plan) -> None:
        super().__init__(settings, plan)
        self._rule = ReplayJoin(settings.wait_length)
        self._unasked: dict[str, tuple[Image, list[Label]]] = {}
        self._joined: set[str] = set()
        """The images that the join would report as expired, since their labels have not passed through it."""
        self._now = 0

    def open(self, ticks: Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        super().open(ticks, next_tick, position, clock)
        self._asked: dict[str, int] = dict(position.get("asked", ()))
        """When each image was asked for."""

    def next(self, wake: int | None) -> Tick | None:
        if tick := super().next(wake):
            self._now, tick.rejections = self._plan.ticks.start(tick.index + 1), self._true(tick.rejections)
        return tick

    def ending(self) -> list[Rejection] | None:
        return None if (rejections := super().ending()) is None else self._true(rejections)

    def send(self, outcome: Outcome) -> None:
        for id_ in outcome.asks:
            self._asked[id_] = self._now
            self._label(id_)

    def position(self) -> dict[str, Any]:
        return super().position() | {"asked": list(self._asked.items())}

    def _hold(self, batch: Batch) -> None:
        truth: defaultdict[str, list[Label]] = defaultdict(list)
        for label in batch.truth:
            truth[label.id].append(label)
        for image in batch.images:
            self._unasked[image.id] = image, truth[image.id]
            if image.id in self._asked:  # The run has resumed.
                self._label(image.id)

    def _label(self, id_: str) -> None:
        image, truth = self._unasked.pop(id_)
        self._rule.on_image(state := JoinState(), image, image.time)
        for label in truth:
            asked = label._replace(time=label.time - image.time + self._asked[id_])
            if (due := self._delays.due(asked)) is None:
                continue
            for output in self._rule.on_label(state, Label(id_, due, label.label), due):
                if isinstance(output, Labeled):
                    self._joined.add(id_)
                self._ticks.hold(output)

    def _true(self, rejections: list[Rejection]) -> list[Rejection]:
        return [
            one for one in rejections if not (one.reason == EXPIRED and one.kind == "image" and one.id in self._joined)
        ]
