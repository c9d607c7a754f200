"""Delay models: how long each label takes to come. Each delay is a pure function of the seed and the label."""

import math
import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from lookback.core.errors import LookbackError
from lookback.core.events import Label
from lookback.core.plugins.loading import build, parse_spec
from lookback.core.settings.schema import Settings
from lookback.core.times import LONGEST, SECOND, Ticks, parse_duration

_MOST_SCALE = 1000


class TrueLabel(NamedTuple):
    """What a delay model knows of the label that it delays."""

    id: str
    label: str | None
    task: int | None
    tick: int
    time_s: float
    """The image's time: seconds since the start of a replay, or since 1970 in a live run."""


class DelayModel(ABC):
    """Subclass this to plug in a delay model. Its parameters are the arguments of `__init__`."""

    @abstractmethod
    def delay_s(self, label: TrueLabel, rng: random.Random) -> float | None:
        """Seconds until the label comes, or None if it never does.

        `rng` is seeded by the run's seed and the label's id. Use no other randomness and keep no state
        between calls: labels are asked about in any order, and again after a restart.
        """


class _KeyedRandom(random.Random):
    """A generator that is cheap to start afresh for each key."""

    def __init__(self, seed: int, purpose: str) -> None:
        super().__init__(0)
        self._seed = xxh3_64_intdigest(purpose.encode(), seed)
        self._key, self._draws = b"", 0

    def keyed(self, key: str) -> "_KeyedRandom":
        self._key, self._draws, self.gauss_next = key.encode(), 0, None
        return self

    def random(self) -> float:
        self._draws += 1
        return (xxh3_64_intdigest(self._key, self._seed ^ self._draws) >> 11) / 2**53

    def getrandbits(self, k: int) -> int:
        return random.Random(self.random()).getrandbits(k)


class _Drawn(DelayModel):
    def __init__(self, draw: Callable[[TrueLabel, random.Random], float | None]) -> None:
        self._draw = draw

    def delay_s(self, label: TrueLabel, rng: random.Random) -> float | None:
        return self._draw(label, rng)


class _ByTime(_Drawn):
    """A model whose delay depends on the label's time alone. It is asked once for labels that share a time."""


class _BuiltIn:
    """The built-in models, each a method whose arguments are its parameters."""

    def __init__(self, settings: Settings, second_task_tick: int) -> None:
        self._tick_length = settings.tick_length
        self._live = settings.live
        self._second_task_tick = second_task_tick
        self._coins = _KeyedRandom(settings.seed, "tick")

    def none(self) -> DelayModel:
        return self.fixed(0)

    def fixed(self, delay: object) -> DelayModel:
        delay_s = self._seconds(delay)
        return _ByTime(lambda label, rng: delay_s)

    def uniform(self, low: object, high: object) -> DelayModel:
        low_s, high_s = self._seconds(low), self._seconds(high)
        if low_s > high_s:
            raise ValueError("low must not exceed high")
        return _Drawn(lambda label, rng: rng.uniform(low_s, high_s))

    def exponential(self, mean: object) -> DelayModel:
        mean_s = self._seconds(mean)
        return _Drawn(lambda label, rng: mean_s * rng.expovariate(1))

    def lognormal(self, median: object, sigma: object = 1) -> DelayModel:
        median_s, spread = self._seconds(median), _number("sigma", sigma, most=10)
        return _Drawn(lambda label, rng: median_s * rng.lognormvariate(0, spread))

    def burst(self, every: object) -> DelayModel:
        """Labels come in dumps: each at the first multiple of `every` after its image."""
        period = round(self._seconds(every) * SECOND)
        if not period:
            raise ValueError("every must be longer than zero")
        return _ByTime(lambda label, rng: (period - round(label.time_s * SECOND) % period) / SECOND)

    def paper(self, p: object = 0.4, d: object = 100) -> DelayModel:
        """The paper's text: after the first task a batch is labeled at once with chance p, else d later."""
        chance, late_s = _number("p", p, most=1), self._seconds(d)

        def draw(label: TrueLabel, rng: random.Random) -> float:
            return 0 if label.tick < self._second_task_tick or self._coin(label.tick) < chance else late_s

        return _ByTime(draw)

    def queue(self, p: object = 0.4, d: object = 100) -> DelayModel:
        """The authors' code, which produced the paper's Table 1: batches wait in a queue of about d."""
        if self._live:
            raise ValueError("it counts the batches of a replay, so choose another model or drop --live")
        chance, longest = _number("p", p, most=1), round(self._seconds(d) * SECOND / self._tick_length)
        waiting: deque[int] = deque()
        released: list[int | None] = []  # For each tick's batch, the tick of its labels.

        def advance() -> None:
            tick = len(released)
            released.append(None)
            if tick >= self._second_task_tick and self._coin(tick) < chance:
                released[tick], leaving = tick, 1
            elif len(waiting) > longest:
                leaving = 2  # The new batch is then never labeled.
            else:
                waiting.append(tick)
                leaving = 0
            for _ in range(min(leaving, len(waiting))):
                released[waiting.popleft()] = tick

        def draw(label: TrueLabel, rng: random.Random) -> float | None:
            while len(released) <= label.tick or (waiting and waiting[0] <= label.tick):
                advance()
            tick = released[label.tick]
            return None if tick is None else (tick - label.tick) * self._tick_length / SECOND

        return _ByTime(draw)

    def recorded(self, scale: object = 1) -> DelayModel:
        """The plan has given each true label its recorded delay already, times `scale`."""
        _number("scale", scale, most=_MOST_SCALE)
        return self.fixed(0)

    def _coin(self, tick: int) -> float:
        return self._coins.keyed(str(tick)).random()

    def _seconds(self, duration: object) -> float:
        return parse_duration(str(duration), self._tick_length) / SECOND


DELAY_MODELS = tuple(name for name in vars(_BuiltIn) if not name.startswith("_"))


def is_recorded(settings: Settings) -> bool:
    return parse_spec(settings.delay, {}).name == "recorded"


def recorded_scale(settings: Settings) -> float:
    """What `--delay recorded` multiplies each delay by."""
    Delays(settings, Ticks(0, settings.tick_length))  # Building the model checks its parameters.
    spec = parse_spec(settings.delay, settings.delay_options)
    return float(spec.options.get("scale", spec.args[0] if spec.args else 1))


class Delays:
    """The run's delay model, with its share of labels that never come."""

    def __init__(self, settings: Settings, ticks: Ticks, second_task_tick: int = 0) -> None:
        spec = parse_spec(settings.delay, settings.delay_options)
        try:
            self._never = _number("never", spec.options.pop("never", 0), most=1)
        except ValueError as error:
            raise LookbackError(f"The delay model {spec.name!r} cannot use its parameters: {error}.") from None
        built_in = _BuiltIn(settings, second_task_tick)
        self._model = build("delay model", spec, {n: getattr(built_in, n) for n in DELAY_MODELS}, DelayModel)
        self._ticks = ticks
        self._rng = _KeyedRandom(settings.seed, "delay")
        self._losses = _KeyedRandom(settings.seed, "never")
        self._is_by_time = isinstance(self._model, _ByTime)
        self._last_time: int | None = None
        self._last_due: int | None = None

    def due(self, truth: Label) -> int | None:
        """When this label comes, or None if it never does."""
        if self._never and self._losses.keyed(truth.id).random() < self._never:
            return None
        if not (self._is_by_time and truth.time == self._last_time):
            self._last_time, self._last_due = truth.time, self._ask_model(truth)
        return self._last_due

    def _ask_model(self, truth: Label) -> int | None:
        elapsed_s = (truth.time - self._ticks.origin) / SECOND
        label = TrueLabel(truth.id, truth.label, truth.task, self._ticks.at(truth.time), elapsed_s)
        delay_s = self._model.delay_s(label, self._rng.keyed(truth.id))
        if delay_s is None or delay_s == math.inf:
            return None
        is_number = isinstance(delay_s, (float, Real))  # The test for `Real` is slow, so `float` goes first.
        if not (is_number and delay_s >= 0):
            raise LookbackError(
                f"The delay model gave {delay_s!r} for {truth.id}. It must return seconds, 0 or more, or None."
            )
        return truth.time + min(round(delay_s * SECOND), LONGEST)


def _number(name: str, value: object, most: float) -> float:
    if not isinstance(value, int | float | str) or not 0 <= float(value) <= most:
        raise ValueError(f"{name} must be a number from 0 to {most}")
    return float(value)
