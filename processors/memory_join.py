"""The join's rule over state in memory, for the embedded replay."""

import heapq
from collections.abc import Iterable

from lookback.core.events import Image, Label, Watermark
from lookback.processors.join import JoinState, Output, ReplayJoin


class MemoryJoin:
    def __init__(self, wait: int, labels_are_final: bool = False) -> None:
        """`labels_are_final` says that no id comes again after its label. Such an id is then forgotten at once."""
        self._rule, self._labels_are_final = ReplayJoin(wait), labels_are_final
        self._states: dict[str, JoinState] = {}
        self._lone_images: dict[str, Image] = {}
        """Images whose id has had no other event. Most get one final label, and so never need a `JoinState`."""
        self._images_by_time: list[tuple[int, str]] = []
        self._labels_by_time: list[tuple[int, str]] = []

    def join(self, images: Iterable[Image], labels: Iterable[Label]) -> list[Output]:
        outputs: list[Output] = []
        states, lone_images = self._states, self._lone_images
        for image in images:
            if image.id in states:
                outputs += self._rule.on_image(states[image.id], image, image.time)
            else:
                lone_images.setdefault(image.id, image)
            heapq.heappush(self._images_by_time, (image.time, image.id))
        for label in labels:
            lone = lone_images.get(label.id)
            if self._labels_are_final and lone and (pair := self._rule.pair(lone, label)):
                outputs.append(pair)
                del lone_images[label.id]
                continue
            outputs += self._rule.on_label(state := self._state(label.id), label, label.time)
            if state.waiting:
                heapq.heappush(self._labels_by_time, (label.time, label.id))
            elif self._labels_are_final and state.sent:
                del states[label.id]
        if len(self._images_by_time) > 2 * (len(states) + len(lone_images)) + 1000:
            self._images_by_time = sorted(e for e in self._images_by_time if e[1] in lone_images or e[1] in states)
        return outputs

    def advance(self, images: Watermark, labels: Watermark) -> tuple[list[Output], Watermark]:
        """What expires once the inputs have reached these watermarks, and the watermark to pass on."""
        watermark, horizon = self._rule.progress(images, labels)
        outputs: list[Output] = []
        for index, before in zip((self._images_by_time, self._labels_by_time), horizon[:2], strict=True):
            while index and index[0][0] < before:
                _, id_ = heapq.heappop(index)
                outputs += self._rule.expire(id_, state := self._state(id_), horizon)
                if state == JoinState():
                    del self._states[id_]
        return outputs, watermark

    def _state(self, id_: str) -> JoinState:
        if id_ not in self._states:
            self._states[id_] = JoinState()
            if image := self._lone_images.pop(id_, None):
                self._rule.on_image(self._states[id_], image, image.time)
        return self._states[id_]
