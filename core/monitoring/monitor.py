"""Publishes a stage's counts as a heartbeat each second: for Prometheus, the health check and the other stages."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from lookback.core.clock import Clock, JumpLog
from lookback.core.errors import LookbackError, StoppedError
from lookback.core.monitoring.heartbeat import Heartbeat, OpenAlert, Order, Stage, State
from lookback.core.settings.schema import Settings

if TYPE_CHECKING:
    from lookback.core.kafka.cluster import Cluster, Partition
    from lookback.core.monitoring.heartbeat_topic import HeartbeatWriter

logger = logging.getLogger(__name__)

RESTARTED = "_LOOKBACK_RESTARTED"
"""A variable that `lookback run` sets for a stage that it starts again."""
_HEARTBEAT_S = 1
_RATE_HEARTBEATS = 6
_CUT_OFF_S = 4
_RESTART_FOR_TOKENS = (
    "The Kafka client renews its token by the host's clock, so the next renewal will be late and a login may fail. "
    "Restart this stage. Nothing is lost."
)


class Monitor:
    """The stage adds to `counts`, replaces the other fields, and calls `pulse` after each step, busy or idle."""

    def __init__(self, settings: Settings, stage: Stage) -> None:
        self.counts: Counter[str] = Counter(images=0, labels=0)
        self.gauges: dict[str, float] = {}
        self.problems: list[str] = []
        self.outages: Callable[[], list[str]] = list
        """Gives the problems that keep the stage inside one step. Another thread calls it."""
        self.unread: int | None = None
        """For a stage that watches files, the photos and rows that it has yet to read."""
        self.alerts: list[OpenAlert] = []
        self.estimate_doubt = self.recipe = ""
        self.order: Order | None = None
        self._settings, self._stage, self._clock = settings, stage, Clock()
        self._started, self._jumps = self._clock.steady(), JumpLog(self._clock)
        self._stalled_after_s = settings.seconds(settings.monitor.stalled_after)
        self._positions: list[tuple[str, int, int]] = []
        self._lag: int | None = None
        self._pulsed: float | None = None
        self._earlier = deque([(time.monotonic(), dict(self.counts))], _RATE_HEARTBEATS)
        self._writer: HeartbeatWriter | None = None
        self._listener: Callable[[Heartbeat], None] | None = None
        self._ending: tuple[State, str] | None = None
        self._lock, self._has_failed = threading.Lock(), False

    def connect(self, cluster: "Cluster") -> None:
        """From now on, send heartbeats to the run's topic, which must exist."""
        from lookback.core.monitoring.heartbeat_topic import HeartbeatWriter

        self._writer = HeartbeatWriter(cluster)

    def listen(self, listener: Callable[[Heartbeat], None] | None) -> None:
        """Call `listener` with each heartbeat, from another thread. An earlier listener is not called again."""
        with self._lock:
            self._listener = listener

    def pulse(self, positions: Mapping["Partition", int] | None = None) -> None:
        self._pulsed = time.monotonic()
        if positions is not None:
            self._positions = [(*partition, offset) for partition, offset in positions.items()]

    def heartbeat(self) -> Heartbeat:
        counts, (then, before) = dict(self.counts), self._earlier[0]
        state, error = self._ending or (self._state(), "")
        seconds = max(time.monotonic() - then, _HEARTBEAT_S)
        return Heartbeat(
            stage=self._stage,
            process=f"{socket.gethostname()}:{os.getpid()}",
            state=state,
            error=error,
            is_restart=RESTARTED in os.environ,
            live=self._settings.live,
            on_kafka=bool(self._settings.broker),
            time=self._clock.wall(),
            started=self._started + self._clock.skew(),
            counts=counts,
            rates={name: (counts[name] - before[name]) / seconds for name in ("images", "labels")},
            gauges=self.gauges,
            positions=self._positions,
            lag=self._lag if self.unread is None else self.unread,
            problems=[*self.problems, *self.outages()],
            alerts=self.alerts,
            estimate_doubt=self.estimate_doubt,
            order=self.order,
            recipe=self.recipe,
        )

    def publish(self) -> None:
        try:
            with self._lock:
                if self._jumps.check() < 0 and self._settings.kafka.mechanism == "OAUTHBEARER":
                    logger.error(_RESTART_FOR_TOKENS)
                if self._writer:
                    self._lag = self._writer.lag(self._positions)
                heartbeat = self.heartbeat()
                self._earlier.append((time.monotonic(), heartbeat.counts))
                if self._writer:
                    self._writer.send(heartbeat)
                if self._listener:
                    self._listener(heartbeat)
        except Exception:  # Unlike any other bug of ours, this one is not worth stopping the work for.
            logger.log(logging.DEBUG if self._has_failed else logging.ERROR, "A heartbeat was lost", exc_info=True)
            self._has_failed = True

    @contextlib.contextmanager
    def until_the_end(self, stop: threading.Event) -> Iterator[None]:
        """Publish a last heartbeat that says how the work inside ended. If uses are nested, the innermost counts."""
        ending: tuple[State, str] = ("failed", "")
        try:
            yield
            ending = ("stopped" if stop.is_set() else "finished", "")
        except (StoppedError, KeyboardInterrupt):
            ending = ("stopped", "")
            raise
        except Exception as error:  # Only our own messages are known to hold no secret.
            ending = ("failed", str(error) if isinstance(error, LookbackError) else "Its log has the error.")
            raise
        finally:
            if not self._ending:
                self._ending = ending
                self.publish()

    def _state(self) -> State:
        now = time.monotonic()
        if self._writer and now - self._writer.answered > _CUT_OFF_S:
            return "cut off"
        if self._pulsed is None:
            return "starting"
        return "stalled" if now - self._pulsed > self._stalled_after_s else "running"


@contextlib.contextmanager
def monitoring(settings: Settings, stage: Stage, stop: threading.Event) -> Iterator[Monitor]:
    monitor, done = Monitor(settings, stage), threading.Event()

    def keep_beating() -> None:
        while not done.wait(_HEARTBEAT_S):
            monitor.publish()

    with contextlib.ExitStack() as stack:
        if settings.monitor.port:
            from lookback.core.monitoring.prometheus import serving

            stack.enter_context(serving(settings.monitor.host, settings.monitor.port, monitor.heartbeat))
        (thread := threading.Thread(target=keep_beating, daemon=True)).start()
        stack.callback(thread.join)
        stack.callback(done.set)
        with monitor.until_the_end(stop):
            yield monitor
