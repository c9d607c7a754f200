"""Notices when one source's picture turns blank, frozen, dark or blurred. This is a rule with no I/O.

Pictures are taken in blocks, and each block counts by its medians. A trouble must show in three blocks in a row.
"""

import math
from collections.abc import Callable, Container
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any, NamedTuple, Self

from lookback.core.settings.alerts import AlertKind
from lookback.core.times import SECOND
from lookback.learner.alerts.looks import Look

_BLOCK, _BLOCKS = 7, 3
PICTURES = _BLOCK * _BLOCKS
_MEMORY = 300
"""About how many blocks the usual levels remember."""
_BLANK_CONTRAST = 2.0
_DARK, _SURELY_DARK = 0.65, 0.35
"""The share of its brightness to which a picture must fall at once: if it hardly varies, and however much it does."""
_BLURRED, _SURELY_BLURRED = 0.88, 0.55
_PLAINLY_BLURRED, _LEAST_NOVELTY = 0.7, 0.6
"""A smaller loss of sharpness must also make images less familiar, since some kinds of object have softer edges."""
_DUSK = 0.7
"""Below this share of its daylight, a source counts as darker than usual, and its sharpness is not judged."""
_HOUR = 3600 * SECOND
_DAY = 24 * _HOUR
_NIGHT, _SAME_HOUR, _SPELLS_LAST = (4 * _HOUR, 20 * _HOUR), 1.5 * _HOUR, 4 * _DAY
GIVEN_UP_AFTER = 7 * _DAY


class Block(NamedTuple):
    brightness: float
    contrast: float
    sharpness: float
    novelty: float
    """1 while images have no novelty."""
    still: list[float] | None
    """The look that all of the block's pictures share, if they do."""


class Change(NamedTuple):
    kind: AlertKind
    begins: bool
    detail: str


@dataclass
class Usual:
    """A running mean and spread of a level's logarithm."""

    count: int = 0
    mean: float = 0
    variance: float = 0
    step: float = 0
    """The mean squared change from one block to the next. Bursts keep it below twice the variance."""
    last: float = 0

    def add(self, level: float) -> None:
        value, self.count = math.log(max(level, 1e-3)), self.count + 1
        rate, off = 1 / min(self.count, _MEMORY), value - self.mean
        self.mean += rate * off
        self.variance += rate * (off * (value - self.mean) - self.variance)
        if self.count > 1:
            self.step += ((value - self.last) ** 2 - self.step) / min(self.count - 1, _MEMORY)
        self.last = value

    def unusual_share(self, least: float, most: float) -> float:
        """The share of the level below which three blocks in a row are no accident, kept between the two limits."""
        persistence = max(1 - self.step / (2 * self.variance), 0) if self.variance else 0
        deviations = 2.5 + 3 * persistence + 16 / max(self.count, 1)
        return min(max(math.exp(-deviations * math.sqrt(self.variance)), least), most)


@dataclass
class Picture:
    looks: list[tuple[float, float, float, float]] = field(default_factory=list)
    """The open block: each picture's look and novelty."""
    blocks: list[Block] = field(default_factory=list)
    """The blocks that are being judged, after as many that came before them."""
    brightness: Usual = field(default_factory=Usual)
    sharpness: Usual = field(default_factory=Usual)
    daylight: float = 0
    """The brightness of the brightest recent blocks."""
    trouble: AlertKind | None = None
    since: int = 0
    recovers_at: float = 0
    """The brightness or sharpness at which the trouble is over."""
    spells: list[tuple[int, int]] = field(default_factory=list)
    """When the last few dark or blank spells began and ended."""

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        usual = {name: Usual(**state[name]) for name in ("brightness", "sharpness")}
        parts: dict[str, Any] = {**usual, "blocks": list(map(Block._make, state["blocks"]))}
        return cls(**state | parts)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def is_dim(self) -> bool:
        latest = [look[0] for look in self.looks[-3:]] or [block.brightness for block in self.blocks[-1:]]
        return bool(latest) and median(latest) < _DUSK * self.daylight

    def add(self, look: Look, novelty: float | None) -> bool:
        """Returns whether a block is full, and must be judged."""
        self.looks.append((*look, 1 if novelty is None else novelty))
        return len(self.looks) == _BLOCK

    def judge(self, time: int, kinds: Container[str], are_others_dim: Callable[[], bool]) -> Change | None:
        columns, self.looks = [sorted(column) for column in zip(*self.looks, strict=True)], []
        medians = [column[_BLOCK // 2] for column in columns]
        is_still = all(column[0] == column[-1] for column in columns[:3])
        block = Block._make([*medians, medians[:3] if is_still else None])
        self.blocks = [*self.blocks[1 - 2 * _BLOCKS :], block]
        if self.trouble and self.trouble not in kinds:
            self.trouble = None
        if self.trouble:
            return self._recovery(self.trouble, time)
        if len(self.blocks) < _BLOCKS:
            return None
        if found := self._find_trouble(time, kinds, are_others_dim):
            self.trouble, self.since = found.kind, time
        else:
            self._learn(self.blocks[-_BLOCKS])
        return found

    def _find_trouble(self, time: int, kinds: Container[str], are_others_dim: Callable[[], bool]) -> Change | None:
        earlier, latest = self.blocks[:-_BLOCKS], self.blocks[-_BLOCKS:]
        brightness, contrast, sharpness = (max(column) for column in zip(*(block[:3] for block in latest), strict=True))
        of = f"Most of the last {PICTURES} pictures"

        def is_night() -> bool:
            return are_others_dim() or self._has_spells_at(time)

        if "blank" in kinds and contrast < _BLANK_CONTRAST:
            if brightness < _DUSK * self.daylight and is_night():
                return None
            detail = f"{of} show nothing but an even level of {brightness:.0f} out of 255."
            return Change("blank", True, f"{detail} Check the lens, the light and the cable.")
        if "frozen" in kinds and latest[0].still and all(block.still == latest[0].still for block in latest):
            return Change(
                "frozen", True, f"The last {PICTURES} pictures are the same. Check the camera and its sender."
            )
        if len(earlier) < _BLOCKS:
            return None
        before = median(block.brightness for block in earlier)
        if brightness < _DARK * before and brightness < self.brightness.unusual_share(_SURELY_DARK, _DARK) * before:
            if "dark" not in kinds or is_night():
                return None
            self.recovers_at = math.sqrt(_DARK) * before
            detail = f"{of} have at most {brightness / before:.0%} of the brightness of those just before."
            return Change("dark", True, f"{detail} Check the light and the exposure.")
        usual = math.exp(self.sharpness.mean)
        if "blurred" not in kinds or sharpness >= _BLURRED * usual or self.sharpness.count < _BLOCKS:
            return None
        limit = self.sharpness.unusual_share(_SURELY_BLURRED, _BLURRED)
        if sum(block.novelty for block in latest) < _LEAST_NOVELTY * _BLOCKS:
            limit = min(limit, _PLAINLY_BLURRED)
        least_light = _DUSK**2 if sharpness < _SURELY_BLURRED * usual else _DUSK  # A strong blur dims highlights too.
        if sharpness >= limit * usual or min(block.brightness for block in latest) < least_light * self.daylight:
            return None
        self.recovers_at = math.sqrt(limit) * usual
        detail = f"{of} have at most {sharpness / usual:.0%} of the usual sharpness."
        return Change("blurred", True, f"{detail} Check the focus, and clean the lens.")

    def _learn(self, block: Block) -> None:
        self.daylight = max(block.brightness, self.daylight * (1 - 0.1 / _MEMORY))
        if block.brightness >= _DUSK * self.daylight and block.contrast >= _BLANK_CONTRAST:
            self.brightness.add(block.brightness)
            self.sharpness.add(block.sharpness)

    def _recovery(self, kind: AlertKind, time: int) -> Change | None:
        def is_sound(block: Block) -> bool:
            return {
                "blank": block.contrast >= _BLANK_CONTRAST,
                "frozen": not block.still,
                "dark": block.brightness >= self.recovers_at,
                "blurred": block.sharpness >= self.recovers_at,
            }[kind]

        if all(map(is_sound, self.blocks[-2:])):
            detail = f"The picture is no longer {kind}."
            if kind in ("dark", "blank"):
                self.spells = [*self.spells[-7:], (self.since, time)]
        elif kind in ("dark", "blurred") and time - self.since > GIVEN_UP_AFTER:
            detail = f"The picture has been {kind} for a week, and now counts as usual."
            self.brightness, self.sharpness, self.daylight = Usual(), Usual(), 0
        else:
            return None
        self.trouble, self.blocks = None, self.blocks[-2:]
        return Change(kind, False, detail)

    def _has_spells_at(self, time: int) -> bool:
        """Whether the source was lately dark at this time of day: for a night's length, or twice."""
        lengths = [
            end - start
            for start, end in self.spells
            if time - start < _SPELLS_LAST and (time - start + _SAME_HOUR) % _DAY < end - start + 2 * _SAME_HOUR
        ]
        if len(lengths) < 2 and not any(_NIGHT[0] <= length <= _NIGHT[1] for length in lengths):
            return False
        # Nights that raise no alert leave no spell, so the old ones are moved up by whole days.
        self.spells = [(start + (days := (time - start) // _DAY * _DAY), end + days) for start, end in self.spells]
        return True
