"""A real Apache Kafka of one node, on loopback."""

import base64
import contextlib
import logging
import signal
import socket
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from lookback._launch import children
from lookback._launch.kafka_jars import find_jars, find_java
from lookback.core.errors import LookbackError, StoppedError
from lookback.core.kafka.topic_specs import AHEAD_LIMIT, MOST_AHEAD_MS
from lookback.core.settings.kafka import MAX_MESSAGE_BYTES

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
_START_S = 90
_JVM = ("-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")


class Broker:
    def __init__(
        self, folder: Path, port: int, properties: Mapping[str, object] = {}, format_options: Sequence[str] = ()
    ) -> None:
        """`properties` override the broker's configuration, and `format_options` those of its storage tool."""
        self.address = f"{HOST}:{port}"
        self.process: subprocess.Popen[bytes] | None = None
        self._java = [find_java(), *_JVM, "-cp", f"{find_jars()}/*"]
        self._folder, self._port, self._overrides = folder.absolute(), port, properties
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._format_options = format_options or [f"--cluster-id={cluster_id}"]
        self._log = self._folder / "kafka.log"

    def start(self) -> None:
        if not is_free(self._port):
            raise LookbackError(f"Port {self._port} is in use. Stop what listens there, or choose another --port.")
        self._folder.mkdir(parents=True, exist_ok=True)
        config = self._folder / "server.properties"
        lines = (
            f"{key}={_escaped(str(value))}\n" for key, value in (self._properties() | dict(self._overrides)).items()
        )
        config.write_text("".join(lines))
        with self._log.open("ab") as log:
            if not (self._folder / "data/meta.properties").exists():
                tool = [*self._java, "kafka.tools.StorageTool", "format", "-c", str(config), *self._format_options]
                if children.spawn(tool, stdout=log, stderr=log).wait():
                    raise self.failure()
            self.process = children.spawn([*self._java, "kafka.Kafka", config], stdout=log, stderr=log)

    def wait_until_ready(self, stop: threading.Event) -> None:
        assert self.process
        deadline = time.monotonic() + _START_S
        while not _answers(self._port):
            if stop.wait(0.1):
                raise StoppedError
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure()

    def stop(self) -> None:
        children.end([self.process] if self.process else [])

    def failure(self) -> LookbackError:
        if self.process and (status := self.process.poll() or 0) < 0:
            return LookbackError(f"Kafka was killed by {signal.Signals(-status).name}. Run the same command again.")
        lines = [line for line in self._log.read_text(errors="replace").splitlines() if not line.startswith("\t")]
        return LookbackError(f"Kafka has stopped or did not start: {' '.join(lines[-2:])[:600]}\nSee {self._log}.")

    def _properties(self) -> dict[str, object]:
        controller = f"{HOST}:{free_port()}"
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self._folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "offsets.retention.minutes": 365 * 24 * 60,
            # These apply to a topic that a client auto-creates, by writing to it before Lookback has started.
            "num.partitions": 4,
            "log.retention.hours": 28 * 24,
            "message.max.bytes": MAX_MESSAGE_BYTES,
            f"log.{AHEAD_LIMIT}": MOST_AHEAD_MS,
        }


@contextlib.contextmanager
def running_broker(folder: Path, port: int, stop: threading.Event) -> Iterator[Broker]:
    broker = Broker(folder, port)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise LookbackError(
                f"Another Lookback process is using {folder}. Stop it, or give another --out."
            ) from None
        except OSError as error:
            raise LookbackError(f"Cannot write to {folder}: {error.strerror}. Give another --out.") from None
        stack.callback(broker.stop)
        broker.start()
        (folder / "port").write_text(str(port))
        broker.wait_until_ready(stop)
        logger.info("Kafka is ready at %s", broker.address)
        yield broker


def serve(folder: Path, port: int, stop: threading.Event) -> None:
    with running_broker(folder, port, stop) as broker:
        assert broker.process
        while not stop.wait(0.5):
            if broker.process.poll() is not None:
                raise broker.failure()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def _answers(port: int) -> bool:
    """Kafka opens its port only once it can serve."""
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1, with backslash escapes."""
    units = memoryview(value.encode("utf-16")).cast("H")[1:]
    return "".join(chr(unit) if 32 <= unit < 127 and unit != ord("\\") else f"\\u{unit:04x}" for unit in units)
