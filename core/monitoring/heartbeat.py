"""The heartbeat that each stage publishes once a second."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from lookback.core.times import SECOND

SILENCE = 5 * SECOND
"""A stage that has not been heard from for longer counts as stopped."""

MOST_ALERTS = 100

Stage = Literal["producer", "server", "injector", "join", "encoder", "learner"]
SHARED: tuple[Stage, ...] = ("join", "encoder")
"""The stages that several processes may share."""
State = Literal["starting", "running", "stalled", "cut off", "stopped", "finished", "failed"]
ENDED: tuple[State, ...] = ("stopped", "finished", "failed")

# Another producer's record must not overflow Kafka's client or a JSON writer.
_Int32 = Annotated[int, Field(ge=0, lt=2**31)]
_Int64 = Annotated[int, Field(gt=-(2**62), lt=2**62)]


class OpenAlert(BaseModel):
    """An alert that has not ended. The fields are as in the table `alerts`."""

    number: _Int64
    time: _Int64
    source: str | None
    kind: str
    detail: str


class Order(BaseModel):
    """What the learner wants of the encoder workers."""

    id: str
    """The learner takes only results that carry it. It is empty while the learner wants none."""
    recipe: str
    """Identifies the learner's encoder. A worker must build one with the same recipe."""
    model: dict[str, Any]
    """The model's settings."""
    is_promoted: bool
    shape: tuple[int, int, int]
    picture: int
    """The side, in pixels, of the small copy of each image that is shown to people."""
    positions: dict[_Int32, _Int64]
    """For each partition of `images`, the first offset that the learner lacks."""


class Heartbeat(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format: Literal[1] = 1
    stage: Stage
    process: str
    """The host's name and the process id."""
    state: State
    error: str = ""
    is_restart: bool = False
    """Whether `lookback run` started this process in place of one that died."""
    live: bool
    on_kafka: bool
    time: _Int64
    started: _Int64
    """`time` and `started` are readings of the stage's wall clock."""
    counts: dict[str, _Int64]
    """Totals since the process started."""
    rates: dict[str, float]
    """Images per second and labels per second."""
    gauges: dict[str, float]
    positions: list[tuple[str, _Int32, _Int64]]
    """Each topic and partition that the stage reads, with the first offset that it has not dealt with."""
    lag: _Int64 | None
    """How many records lie past those positions."""
    problems: list[str] = []
    """What keeps a running stage from doing all of its work, each with its cause and remedy."""
    alerts: list[OpenAlert] = []
    """The learner's open alerts, up to `MOST_ALERTS` of them. The gauge `open_alerts` counts them all."""
    estimate_doubt: str = ""
    """Why the learner's accuracy estimate cannot be trusted now. Empty if it can."""
    order: Order | None = None
    recipe: str = ""
    """In an encoder worker, the recipe of the encoder that it has loaded."""

    @property
    def key(self) -> str:
        """The record's key, which a restarted stage shares with the old one. Workers each have their own."""
        return f"{self.stage} {self.process}" if self.stage in SHARED else self.stage
