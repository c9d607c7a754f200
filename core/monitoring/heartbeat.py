"""What a stage says of itself once a second."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from lookback.core.times import SECOND

SILENCE = 5 * SECOND
"""A stage that has not been heard from for longer counts as stopped."""

Stage = Literal["producer", "server", "injector", "join", "learner"]
State = Literal["starting", "running", "stalled", "cut off", "stopped", "finished", "failed"]
ENDED: tuple[State, ...] = ("stopped", "finished", "failed")

# Another producer's record must not overflow Kafka's client or a JSON writer.
_Int32 = Annotated[int, Field(ge=0, lt=2**31)]
_Int64 = Annotated[int, Field(gt=-(2**62), lt=2**62)]


class Heartbeat(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format: Literal[1] = 1
    stage: Stage
    process: str
    """The host's name and the process id."""
    state: State
    error: str = ""
    is_restart: bool = False
    """Whether `lookback run` started it in place of one that died."""
    live: bool
    on_kafka: bool
    time: _Int64
    started: _Int64
    """Both by the stage's wall clock."""
    counts: dict[str, _Int64]
    """Since it started."""
    rates: dict[str, float]
    """Of images and of labels, per second."""
    gauges: dict[str, float]
    positions: list[tuple[str, _Int32, _Int64]]
    """Each topic and partition that it reads, with the first offset that it has not dealt with."""
    lag: _Int64 | None
    """The records from there on."""

    @property
    def key(self) -> str:
        """A restarted stage takes the place of the old one. Only the join has several processes."""
        return f"join {self.process}" if self.stage == "join" else self.stage
