"""What more encoder workers add, and how many encoded photos one learner takes."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import measure
from benchmarks.races.camera import Camera
from benchmarks.races.race import Finding, Track, against, ratios
from harness.audit import query
from harness.stages import LOOKBACK, Stages, running, wait_for
from lookback._launch.local_broker import Broker, free_port
from lookback.core import times
from lookback.core.deep_images import as_jpeg
from lookback.core.events import Encoded, Image
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.encoded import Batch, write_batch
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import prepare_topics
from lookback.core.monitoring.heartbeat import Order
from lookback.core.monitoring.heartbeat_topic import HeartbeatReader
from lookback.core.monitoring.monitor import monitoring
from lookback.core.settings.loading import load_settings

_LIVE = {"live": True, "output__checkpoint": "5s"}
_MANY, _ENCODED, _LABELED = 8, 60_000, 600
_CLONE_NEWNET, _HUB = 0x40000000, "10.77.0.1"
_SLEEPER = """
import time
from lookback.cli import app
from lookback.learner.model.encoders.encoder import Encoder
encode = Encoder.encode
Encoder.encode = lambda self, images: time.sleep(0.04 * len(images)) or encode(self, images)
app.main()
"""


def two_workers(track: Track) -> Iterator[Finding]:
    with running(Broker(track.folder(), free_port())) as (broker,):
        stages = Stages(broker.address, track.folder(), preset="photos", threads=1, encoders__count=1, **_LIVE)
        cores = sorted(os.sched_getaffinity(0))[:2]
        programs = [["taskset", "--cpu-list", str(core), *LOOKBACK] for core in cores]
        two, one = _rates(track, stages, programs, (640, 480), 600)
    yield Finding("Two workers on a core each: rate over one's", ratios(two, one), against(two, one, "a second"), 1.7)


def eight_workers(track: Track) -> Iterator[Finding]:
    """A simulation: each worker sleeps 40 ms a photo, in a network namespace of its own. It needs root."""
    many, one = measure.apart(_in_namespaces, track)
    yield Finding("Eight sleeping workers: rate over one's", ratios(many, one), against(many, one, "a second"), 7)


def encoded_photos(track: Track) -> Iterator[Finding]:
    with running(Broker(track.folder(), free_port())) as (broker,):
        (rates,) = track.in_turns(partial(_learner_rate, track, broker.address))
    detail = f"`photos` after {_LABELED} labels, with its alerts and its queue"
    yield Finding("Encoded photos a second into one learner", rates, detail, least=3000, aim=(10_000, np.inf))


def _rates(
    track: Track, stages: Stages, programs: list[list[str]], size: tuple[int, int], each: int
) -> list[list[float]]:
    """The rates with all the workers and with the first alone. Each gets about `each` photos."""
    names, partitions = [f"encode#{number}" for number in range(len(programs))], stages.settings.get("partitions", 4)

    def rate(count: int) -> float:
        stages.stop(*(leaving := [name for name in names[count:] if name in stages.processes]))
        for name in leaving:
            del stages.processes[name]
        for name, program in zip(names[:count], programs, strict=False):
            if name not in stages.processes:
                stages.start(name, program=program)
        stages.await_(lambda: all(_share(stages, name) == partitions // count for name in names[:count]), "them", 600)
        camera.rate(each // 4 * count)
        return camera.rate(each * count)

    with stages, closing(Camera(stages, size)) as camera:
        stages.start("learn")
        rates = track.in_turns(partial(rate, len(names)), partial(rate, 1))
        stages.stop("learn")
        camera.require_each_predicted_once()
    return rates


def _share(stages: Stages, worker: str) -> int:
    _, said, rest = stages.log(worker)[stages.started_at[worker] :].rpartition("Encoding partitions: ")
    return sum(map(str.isdigit, rest.partition("\n")[0].split(", "))) if said else 0


def _in_namespaces(track: Track) -> list[list[float]]:
    """This process moves to a namespace of its own, with the broker, the learner and a bridge to the workers."""
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET):
        sys.exit("This race makes network namespaces, so run it as root.")

    def ip(*lines: str) -> None:
        for line in lines:
            subprocess.run(["ip", *line.split()], check=True)

    ip("link set lo up", "link add hub type bridge", f"addr add {_HUB}/24 dev hub", "link set hub up")
    with contextlib.ExitStack() as stack:
        spaces = [f"lookback-{os.getpid()}-{number}" for number in range(_MANY)]
        for number, space in enumerate(spaces, 2):
            ip(f"netns add {space}")
            stack.callback(ip, f"netns delete {space}")
            ip(f"link add to{number} type veth peer name eth0 netns {space}", f"link set to{number} master hub up")
            ip(f"-n {space} addr add 10.77.0.{number}/24 dev eth0", f"-n {space} link set eth0 up")
        listeners = {
            "listeners": "PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093",
            "advertised.listeners": f"PLAINTEXT://{_HUB}:9092",
            "controller.quorum.voters": "1@127.0.0.1:9093",
        }
        stack.enter_context(running(Broker(track.folder(), 9092, listeners)))
        model = {"model__classifier": "lda", "model__side": 16, "model__color": True}
        stages = Stages(f"{_HUB}:9092", track.folder(), partitions=_MANY, encoders__count=1, **model, **_LIVE)
        programs = [["ip", "netns", "exec", space, sys.executable, "-c", _SLEEPER] for space in spaces]
        return _rates(track, stages, programs, (64, 48), 400)


def _learner_rate(track: Track, address: str) -> float:
    """This process stands in for the workers. It writes their results while the learner is held still."""
    stages = Stages(address, track.folder(), preset="photos", **_LIVE)
    settings, stop = load_settings({"broker": address, "name": stages.name, "live": True}), threading.Event()
    with stages, closing(Camera(stages)) as camera, monitoring(settings, "encoder", stop) as monitor:
        stages.start("learn", "join")
        stages.await_log("learn", "Predicting")
        camera.send(_LABELED, label_every=1)
        stages.await_rows("labels", _LABELED)
        stages.stop("join")
        cluster = Cluster(settings, stop)
        topic = prepare_topics(cluster, "encoded")["encoded"]
        monitor.connect(cluster)
        with closing(HeartbeatReader(cluster)) as heartbeats:

            def order() -> Order | None:
                heartbeats.read()
                return next((beat.order for beat in heartbeats.heard("learner", 5)), None)

            monitor.recipe = wait_for(order, "an order").recipe
            ordered = wait_for(lambda: (found := order()) and found.id and found, "an order for work")
        (learner := stages.processes["learn"]).send_signal(signal.SIGSTOP)
        sender = Sender(cluster)
        for batch in _batches(ordered, stages.out, camera):
            for record in write_batch(batch, ordered.id, topic.max_bytes):
                sender.send(topic.name, record, batch.partition)
        sender.flush()
        learner.send_signal(signal.SIGCONT)
        rate = camera.rate_until(camera.sent)
        stages.stop("learn")
        camera.require_each_predicted_once()
    return rate


def _batches(order: Order, run: Path, camera: Camera) -> Iterator[Batch]:
    """The features are those of the labeled photos, with a little noise."""
    rng, positions = np.random.default_rng(0), dict(order.positions)
    features = np.stack([np.frombuffer(data, np.float32) for (data,) in query(run, "SELECT data FROM example_inputs")])
    picture, spread = as_jpeg(camera.files[0], order.picture), features.std() / 10
    for turn in range(_ENCODED // 30):
        start = positions[partition := turn % len(positions)]
        noise = spread * rng.standard_normal((30, features.shape[1]), np.float32)
        items = []
        for offset, row in enumerate(rng.choice(features, 30) + noise, start):
            look, source = tuple(rng.normal((200, 50, 1.2), (5, 2, 0.02)).tolist()), f"camera {camera.sent % 20}"
            encoded = Encoded(int(rng.integers(2**62)), row.tobytes(), look)
            items.append((offset, Image(str(camera.sent), times.now(), picture, source, "", encoded)))
            camera.sent += 1
        positions[partition] += 30
        yield Batch(partition, start, start + 30, items)
