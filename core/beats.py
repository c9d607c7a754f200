"""What a stage says of itself once a second."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from lookback.core.times import SECOND

SILENCE = 5 * SECOND
"""A stage that has not been heard from for longer counts as stopped."""

Stage = Literal["producer", "server", "injector", "join", "learner"]
State = Literal["starting", "running", "stalled", "cut off", "stopped", "finished", "failed"]
ENDED: tuple[State, ...] = ("stopped", "finished", "failed")


class Beat(BaseModel):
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
    time: int
    started: int
    """Both by the stage's wall clock."""
    counts: dict[str, int]
    """Since it started."""
    rates: dict[str, float]
    """Of images and of labels, per second."""
    gauges: dict[str, float]
    positions: list[tuple[str, int, int]]
    """Each topic and partition that it reads, with the first offset that it has not dealt with."""
    lag: int | None
    """The records from there on."""

    @property
    def key(self) -> str:
        """A restarted stage takes the place of the old one. Only the join has several processes."""
        return f"join {self.process}" if self.stage == "join" else self.stage
