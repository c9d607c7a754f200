"""Starts, kills and restarts Lookback's stages as separate processes, and the brokers under them."""

import base64
import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager

import pyarrow.parquet as pq
from confluent_kafka import Producer

from harness.audit import through_merges
from harness.forked import Forked
from lookback._launch.children import spawn
from lookback._launch.local_broker import Broker, free_port

LOOKBACK = [sys.executable, "-m", "lookback"]


def clean_environment(**extra):
    return {key: value for key, value in os.environ.items() if not key.startswith("LOOKBACK_")} | extra


@through_merges
def rows(folder, table):
    return pq.read_table(folder / table).to_pylist() if any(folder.glob(f"{table}/*.parquet")) else []


def wait_for(condition, what, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.1)
    return result


class Stages:
    """One run's processes. `join#2` is a second join worker, with a disk of its own."""

    forks = False
    """Whether the learner and the encoders skip their imports. The tests set this, and the benchmarks must not."""

    def __init__(self, address, folder, **settings):
        self.address, self.folder, self.out = address, folder, folder / "run"
        self.name = settings.setdefault("name", f"t{uuid.uuid4().hex[:8]}")
        self.settings = {"broker": address, "out": self.out, "output.checkpoint": "500ms"} | {
            key.replace("__", "."): value for key, value in settings.items()
        }
        self.processes = {}
        self.started_at = {}
        self.environment = {}
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.close()
        if failure:
            self.print_logs()

    def close(self):
        for stage in list(self.processes):
            self.kill(stage)

    def print_logs(self):
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()[-3000:]}")

    def flags(self, stage="join"):
        values = self.settings | {"kafka.state": self.disk(stage)}
        plain = {
            key: json.dumps(value) if isinstance(value, bool | dict | list) else value for key, value in values.items()
        }
        return [f"--set={key}={value}" for key, value in plain.items()]

    def topic(self, topic):
        return self.settings.get("kafka.topics", {}).get(topic, f"{self.name}.{topic}")

    def disk(self, stage):
        return self.folder / f"disk-{stage}"

    def start(self, *stages, program=LOOKBACK):
        for stage in stages:
            with (self.folder / f"{stage}.log").open("ab") as log:
                self.started_at[stage] = len(self.log(stage))
                line = [*program, stage.partition("#")[0], *self.flags(stage)]
                env = clean_environment(**self.environment)
                is_plain = program is LOOKBACK and all(name.startswith("LOOKBACK_") for name in self.environment)
                if self.forks and is_plain and stage.startswith(("learn", "encode")):
                    self.processes[stage] = Forked(line[len(LOOKBACK) :], env, log.name, log.name)
                else:
                    self.processes[stage] = spawn(line, stdout=log, stderr=log, env=env)

    def kill(self, stage):
        """Whether it was still running."""
        process = self.processes.pop(stage)
        running = process.poll() is None
        process.kill()
        process.wait()
        return running

    def stop(self, *stages):
        for stage in stages:
            self.processes[stage].send_signal(signal.SIGTERM)
        for stage in stages:
            assert (status := self.wait(stage)) == 0, f"{stage} ended with {status}:\n{self.log(stage)}"

    def wait(self, stage, timeout_s=150):
        return self.processes[stage].wait(timeout_s)

    def finish(self, *stages):
        self.start(*stages)
        for stage in stages:
            assert self.wait(stage) == 0, self.log(stage)

    def refusal(self, stage):
        """Wait for a stage to stop on a user's error, and return the result as `subprocess.run` would."""
        return subprocess.CompletedProcess(stage, self.wait(stage), "", self.log(stage))

    def log(self, stage):
        return (self.folder / f"{stage}.log").read_text()

    def await_log(self, stage, text, times=1):
        self.await_(lambda: self.log(stage).count(text) >= times, f"{text!r} from {stage}")

    def await_rows(self, table, count):
        return self.await_(lambda: len(found := rows(self.out, table)) >= count and found, f"{count} rows of {table}")

    def await_(self, condition, what, timeout_s=120):
        def checked():
            assert not (failed := [stage for stage, p in self.processes.items() if p.poll()]), f"{failed} failed"
            return condition()

        return wait_for(checked, what, timeout_s)

    def send(self, topic, records, **config):
        """Write (key, value) or (key, value, headers) as an outside client with default settings does."""
        producer, errors = Producer({"bootstrap.servers": self.address, "log_level": 0, **config}), []
        for key, value, *headers in records:
            payload = json.dumps(value) if isinstance(value, dict) else value
            options = {"headers": headers[0]} if headers else {}
            producer.produce(self.topic(topic), payload, key, on_delivery=lambda e, _: errors.append(e), **options)
        assert not producer.flush(60)
        assert not any(errors)


@contextmanager
def running(*brokers):
    with ExitStack() as stack:
        for broker in brokers:
            stack.callback(lambda broker=broker: broker.process and (broker.process.kill(), broker.process.wait()))
            broker.start()
        for broker in brokers:
            broker.wait_until_ready(threading.Event())
        yield brokers


def three_brokers(folder):
    ports, controllers = [free_port() for _ in range(3)], [f"127.0.0.1:{free_port()}" for _ in range(3)]
    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    shared = {
        "controller.quorum.voters": ",".join(f"{node}@{address}" for node, address in enumerate(controllers)),
        "offsets.topic.replication.factor": 3,
        "offsets.topic.num.partitions": 3,
        "min.insync.replicas": 2,
        "default.replication.factor": 3,
    }
    return [
        Broker(
            folder / f"broker-{node}",
            port,
            shared | {"node.id": node, "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controllers[node]}"},
            [f"--cluster-id={cluster_id}"],
        )
        for node, port in enumerate(ports)
    ]
