"""The join's rule over state in memory, for the embedded replay."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from lookback.core.events import Image, Label, Mark
from lookback.processors.join import Case, Join, Output


class MemoryJoin:
    def __init__(self, wait: int, labels_are_final: bool = False) -> None:
        """If no id can come again once it has had a label, it is forgotten then, and not at the end of its wait."""
        self._rule, self._labels_are_final = Join(wait), labels_are_final
        self._cases: defaultdict[str, Case] = defaultdict(Case)
        self._images_by_time: list[tuple[int, str]] = []
        self._labels_by_time: list[tuple[int, str]] = []

    def join(self, images: Iterable[Image], labels: Iterable[Label]) -> list[Output]:
        outputs: list[Output] = []
        for image in images:
            outputs += self._rule.on_image(self._cases[image.id], image)
            heapq.heappush(self._images_by_time, (image.time, image.id))
        for label in labels:
            case = self._cases[label.id]
            outputs += self._rule.on_label(case, label)
            if case.waiting:
                heapq.heappush(self._labels_by_time, (label.time, label.id))
            elif self._labels_are_final and case.sent:
                del self._cases[label.id]
        if len(self._images_by_time) > 2 * len(self._cases) + 1000:
            self._images_by_time = sorted(entry for entry in self._images_by_time if entry[1] in self._cases)
        return outputs

    def advance(self, images: Mark, labels: Mark) -> tuple[list[Output], Mark]:
        """What expires once the inputs have reached these marks, and the mark to pass on."""
        mark, horizon = self._rule.replay_progress(images, labels)
        outputs: list[Output] = []
        for index, before in zip((self._images_by_time, self._labels_by_time), horizon[:2], strict=True):
            while index and index[0][0] < before:
                _, id_ = heapq.heappop(index)
                outputs += self._rule.expire(id_, self._cases[id_], horizon)
                if self._cases[id_] == Case():
                    del self._cases[id_]
        return outputs, mark
