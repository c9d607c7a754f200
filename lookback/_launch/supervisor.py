"""`lookback run --broker`: one process per stage, each started again if it dies."""

import contextlib
import logging
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

from lookback._launch import children
from lookback._launch.local_broker import Broker, free_port, is_free, running_broker
from lookback._launch.process_setup import STOPPED_EARLY, SUPERVISED
from lookback.core.errors import LookbackError
from lookback.core.formats.parts import part_names, part_numbers, table_of
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.topics import prepare_topics
from lookback.core.kafka.watermarks import await_header
from lookback.core.monitoring.monitor import RESTARTED
from lookback.core.settings.identity import Identity, run_path, settings_identity
from lookback.core.settings.loading import as_variables
from lookback.core.settings.schema import Settings
from lookback.learner.storage.folder import as_begun, stored_run
from lookback.learner.strategies.built_in import make_strategy
from lookback.producers.datasets.load import load_dataset
from lookback.producers.injector.delays import Delays
from lookback.producers.replay.plan import make_plan
from lookback.producers.watch.watcher import watched_folder

logger = logging.getLogger(__name__)

_MOST_DEATHS = 5
_HEALTHY_AFTER_S = 300
_USER_ERROR = 2
_PORT_ORDER = ("learn", "join", "inject", "produce", "serve")


def supervise(settings: Settings, stop: threading.Event, also: tuple[str, ...] = ()) -> int:
    """Run the stages until the learner ends or `stop` is set. Returns the exit status."""
    folder = run_path(settings)
    settings = as_begun(settings, folder)
    identity = _check_settings(settings, stop)
    stored = stored_run(folder, settings, identity)
    if stored and stored["finished"]:
        logger.info("The run in %s is already finished. Give another --out to run it again.", folder)
        return 0

    private = folder / ".kafka"
    with contextlib.ExitStack() as stack:
        broker = None
        if settings.broker == "local":
            broker = stack.enter_context(running_broker(private, _port(private), stop))
            kafka = settings.kafka.model_copy(update={"state": settings.kafka.state or private / "state"})
            settings = settings.model_copy(update={"broker": broker.address, "kafka": kafka})
        _check_topics(settings, identity, not stored, stop)
        names = ["learn", "join"] if settings.live else ["learn", "join", "inject", "produce"]
        names += ["produce"] if settings.watch else []
        stages = [_Stage(name, settings, folder, _PORT_ORDER.index(name)) for name in (*names, *also)]
        stages += _encoders(settings, folder)
        stack.callback(lambda: children.end([stage.process for stage in stages]))
        status = _keep_running(stages, broker, stop)
        stored = stored_run(folder, settings, identity)
        if broker and broker.process and stored and stored["finished"]:
            children.end([stage.process for stage in stages])
            broker.process.kill()  # The run is finished, so the broker need not save its data.
    if broker and stored and stored["finished"]:
        shutil.rmtree(private)
    return status


def _check_settings(settings: Settings, stop: threading.Event) -> Identity:
    """Report a mistake once, before any stage starts, and return the run's identity."""
    make_strategy(settings)
    if settings.watch:
        watched_folder(settings)
    if settings.live:
        return settings_identity(settings)
    plan = make_plan(load_dataset(settings, stop), settings)
    Delays(settings, plan.ticks)
    return plan.header.identity


def _check_topics(settings: Settings, identity: Identity, is_new: bool, stop: threading.Event) -> None:
    cluster = Cluster(settings, stop)
    topics = prepare_topics(cluster)
    if settings.live:
        cluster.starting_offsets([*topics["images"].partitions, *topics["labels"].partitions], is_new)
        images, labels, predictions = (topics[topic].name for topic in ("images", "labels", "predictions"))
        logger.info("Send to %s and %s at %s, and read %s. Ctrl-C stops.", images, labels, settings.broker, predictions)
    elif any(cluster.end_offsets(topics["images"].partitions).values()):
        await_header(cluster, "learner", topics["images"], identity)


def _port(private: Path) -> int:
    """The port of this run's last broker if it is free, so that a live run's clients find it again."""
    with contextlib.suppress(OSError, ValueError):
        if is_free(last := int((private / "port").read_text())):
            return last
    return free_port()


class _Stage:
    def __init__(self, name: str, settings: Settings, folder: Path, port_offset: int) -> None:
        self.name = name
        self._folder = folder
        logs_progress = name in ("learn", "serve") or (name == "produce" and settings.watch)
        quiet = not logs_progress and settings.log_level == "info"
        # The address is known to be right, so a stage that starts during an outage waits for the broker.
        kafka = settings.kafka.model_copy(update={"connect_timeout": "3650d"})
        own = {"out": folder, "kafka": kafka, "log_level": "warning" if quiet else settings.log_level}
        if port := settings.monitor.port:
            own["monitor"] = settings.monitor.model_copy(update={"port": port + port_offset})
        variables = as_variables(settings.model_copy(update=own))
        self._environment = {k: v for k, v in os.environ.items() if not k.upper().startswith("LOOKBACK_")}
        self._environment |= variables | {SUPERVISED: "1"}
        self._deaths = 0
        self._progress = self._labels_written()
        self._start()

    def restart(self, status: int) -> None:
        progress = self._labels_written()
        healthy = progress != self._progress or time.monotonic() - self._started > _HEALTHY_AFTER_S
        self._deaths, self._progress = 1 if healthy else self._deaths + 1, progress
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        if self._deaths == _MOST_DEATHS:
            cause = "The system does that when memory runs out." if status == -signal.SIGKILL else "Its error is above."
            raise LookbackError(
                f"Giving up: `lookback {self.name}` died {_MOST_DEATHS} times with no progress in between, and "
                f"the last time {how}. {cause} Put that right, and run the same command to resume."
            )
        logger.warning("`lookback %s` %s; starting it again", self.name, how)
        self._environment[RESTARTED] = "1"
        self._start()

    def _start(self) -> None:
        self._started = time.monotonic()
        self.process = children.spawn([sys.executable, "-P", "-m", "lookback", self.name], env=self._environment)

    def _labels_written(self) -> int:
        names = (name for name in part_names(self._folder) if table_of(name) == "labels")
        return max((part_numbers(name)[1] for name in names), default=0)


def _encoders(settings: Settings, folder: Path) -> list[_Stage]:
    """The workers share this machine's cores, since threads that compete for a core slow each other down."""
    count = settings.encoders.count
    own = settings.model_copy(update={"threads": settings.threads or max((os.cpu_count() or 1) // max(count, 1), 1)})
    return [_Stage("encode", own, folder, len(_PORT_ORDER) + number) for number in range(count)]


def _keep_running(stages: list[_Stage], broker: Broker | None, stop: threading.Event) -> int:
    learner = stages[0]
    while not stop.wait(0.1):
        if broker and broker.process and broker.process.poll() is not None:
            logger.warning("Kafka has died; starting it again")
            broker.start()
            broker.wait_until_ready(stop)
        for stage in stages:
            status = stage.process.poll()
            if status == _USER_ERROR:
                return status
            if stage is learner and status in (0, STOPPED_EARLY):
                return 0
            if status:
                stage.restart(status)
    return 0
