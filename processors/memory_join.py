"""The join's rule over state in memory, for the embedded replay."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from lookback.core.events import Image, Label, Watermark
from lookback.processors.join import JoinState, Output, ReplayJoin


class MemoryJoin:
    def __init__(self, wait: int, labels_are_final: bool = False) -> None:
        """`labels_are_final` says that no id comes again after its label. Such an id is then forgotten at once."""
        self._rule, self._labels_are_final = ReplayJoin(wait), labels_are_final
        self._states: defaultdict[str, JoinState] = defaultdict(JoinState)
        self._images_by_time: list[tuple[int, str]] = []
        self._labels_by_time: list[tuple[int, str]] = []

    def join(self, images: Iterable[Image], labels: Iterable[Label]) -> list[Output]:
        outputs: list[Output] = []
        for image in images:
            outputs += self._rule.on_image(self._states[image.id], image, image.time)
            heapq.heappush(self._images_by_time, (image.time, image.id))
        for label in labels:
            state = self._states[label.id]
            outputs += self._rule.on_label(state, label, label.time)
            if state.waiting:
                heapq.heappush(self._labels_by_time, (label.time, label.id))
            elif self._labels_are_final and state.sent:
                del self._states[label.id]
        if len(self._images_by_time) > 2 * len(self._states) + 1000:
            self._images_by_time = sorted(entry for entry in self._images_by_time if entry[1] in self._states)
        return outputs

    def advance(self, images: Watermark, labels: Watermark) -> tuple[list[Output], Watermark]:
        """What expires once the inputs have reached these watermarks, and the watermark to pass on."""
        watermark, horizon = self._rule.progress(images, labels)
        outputs: list[Output] = []
        for index, before in zip((self._images_by_time, self._labels_by_time), horizon[:2], strict=True):
            while index and index[0][0] < before:
                _, id_ = heapq.heappop(index)
                outputs += self._rule.expire(id_, self._states[id_], horizon)
                if self._states[id_] == JoinState():
                    del self._states[id_]
        return outputs, watermark
