"""Seeded faults on real Kafka, checked by the auditor: `make chaos`, or `python -m tests.chaos --help`.

The seed fixes which faults come in which order and after which pause. Where in its work each one catches a
stage is up to the machine.
"""

import argparse
import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from confluent_kafka import Producer

from harness.audit import Sent, audit, differences, poll_folder, query, read_topic, unlearned
from harness.object_store import ObjectStore
from harness.stages import LOOKBACK, Stages, clean_environment, running, three_brokers
from lookback import open_run
from lookback._launch.children import spawn
from lookback._launch.local_broker import Broker, free_port
from tests.support import picture, rows, run_embedded, wait_for, write_idx

SESSION_S = 4
PAUSE_S = (0.2, 2.0)
KAFKA = {"kafka.session_timeout": f"{SESSION_S}s", "kafka.connect_timeout": "5m"}

# A learner that gets SIGKILL in its next request, if the file that it is given names a moment. At `applied` the change
# is made but not committed. At `committed` it is in the database, and nothing outside that has followed.
MORTAL = """
import os, pathlib, signal, sys
from lookback.cli import app
from lookback.learner.control.controller import Controller
from lookback.learner.storage import parts

fate, last_step = pathlib.Path(sys.argv.pop(1)), Controller._set_paused

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def meet_fate(*arguments):
    last_step(*arguments)
    if fate.exists():
        moment = fate.read_text()
        fate.unlink()
        if moment == "applied":
            die()
        parts.publish = die

Controller._set_paused = meet_fate
app.main()
"""


def say(text):
    print(time.strftime("%H:%M:%S"), text, flush=True)


class Faults:
    def __init__(self, stages, broker, seed):
        self.stages, self.broker, self.rng = stages, broker, random.Random(seed)
        self.kills = 0

    def strike(self, kills):
        """Random kills, with each of the larger faults at its place among them."""
        larger = [self.grow, self.pause_a_worker, self.kill_the_broker, self.wipe_a_disk, self.shrink]
        places = {round(kills * (step + 0.5) / len(larger)): fault for step, fault in enumerate(larger)}
        assert len(places) == len(larger)
        turns = []
        while self.kills < kills:
            if fault := places.pop(self.kills, None):
                say(f"after {self.kills} kills: {fault.__name__.replace('_', ' ')}")
                fault()
            time.sleep(self.rng.uniform(*PAUSE_S))
            turns = [stage for stage in turns if stage in self.stages.processes]
            turns = turns or self.rng.sample(sorted(self.stages.processes), len(self.stages.processes))
            stage = turns.pop()
            status = self.stages.processes[stage].poll()
            assert self.stages.kill(stage), f"{stage} had ended by itself, with {status}:\n{self.stages.log(stage)}"
            self.kills += 1
            self.stages.start(stage)
        assert not places

    def grow(self):
        self.stages.start("join#2", "join#3")
        for stage in ("join#2", "join#3"):
            self.stages.await_log(stage, "Joining partitions")

    def shrink(self):
        self.stages.kill("join#2")
        self.stages.kill("join#3")

    def pause_a_worker(self):
        def rebalances():
            return sum(self.stages.log(stage).count("Joining partitions") for stage in ("join#2", "join#3"))

        def at_work(stage):
            return "Joining partitions" in self.stages.log(stage)[self.stages.started_at[stage] :]

        self.stages.await_(lambda: all(map(at_work, ("join", "join#2", "join#3"))), "all three to be at work")
        time.sleep(1)
        self.stages.processes["join"].send_signal(signal.SIGSTOP)
        before = rebalances()
        time.sleep(SESSION_S + 1)
        self.stages.await_(lambda: rebalances() > before, "the others to take over")
        time.sleep(1)
        self.stages.processes["join"].send_signal(signal.SIGCONT)
        time.sleep(2)  # For it to write what it still believes.

    def kill_the_broker(self):
        self.broker.process.kill()
        self.broker.process.wait()
        time.sleep(2)
        self.broker.start()
        self.broker.wait_until_ready(threading.Event())

    def wipe_a_disk(self):
        self.stages.kill("join")
        shutil.rmtree(self.stages.disk("join"))
        self.stages.start("join")


@contextmanager
def polled(folder):
    """Reads the run folder throughout, and fails at the end if it ever met a broken file or a doubled row."""
    done, results = threading.Event(), []

    def poll():
        while not done.wait(0.5):
            try:
                results.append(poll_folder(folder))
            except Exception as error:
                results.append(error)

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert results
    assert not any(results), [result for result in results if result]
    say(f"{len(results)} reads of the run folder met no broken file and no doubled row")


class Client(threading.Thread):
    """An outside producer with librdkafka's own partitioner. Every other label goes by way of the injector.

    With `uri_of`, it sends what that function names in place of each file.
    """

    def __init__(self, stages, per_s=100, uri_of=None):
        super().__init__(daemon=True)
        self.sent, self.errors, self.done = {}, [], threading.Event()
        self._name, self._per_s, self._uri_of = stages.name, per_s, uri_of
        config = {"enable.idempotence": True, "max.in.flight": 1, "log_level": 0}  # As docs/topics.md advises.
        self._producer = Producer({"bootstrap.servers": stages.address, **config})

    def run(self):
        lag = 3 * self._per_s
        while not self.done.wait(1 / self._per_s):
            number = len(self.sent)
            self.sent[str(number)] = Sent(picture(number, number % 6), str(number % 6))
            if self._uri_of:
                self._send("images", number, b"", headers={"uri": self._uri_of(number, self.sent[str(number)].data)})
            else:
                self._send("images", number, self.sent[str(number)].data)
            if number >= lag:
                self._label(number - lag)
        for number in range(max(len(self.sent) - lag, 0), len(self.sent)):
            self._label(number)
        self.errors.append(self._producer.flush(120))

    def _label(self, number):
        self._send("truth" if number % 2 else "labels", number, json.dumps({"label": number % 6}))

    def _send(self, topic, number, value, **more):
        self._producer.produce(
            f"{self._name}.{topic}", value, str(number), on_delivery=lambda e, _: self.errors.append(e), **more
        )
        self._producer.poll(0)


@contextmanager
def live_stream(stages, per_s=100, learner=LOOKBACK, uri_of=None, **changes):
    """A live run under load. On leaving, the stream ends, the run catches up, and the auditor looks.

    `changes` tell the auditor what will have been renamed or forgotten by then.
    """
    client = Client(stages, per_s, uri_of)
    with stages, polled(stages.out):
        stages.start("learn", program=learner)
        stages.start("join", "inject")
        stages.await_log("inject", "Delaying labels")
        client.start()
        try:
            stages.await_rows("labels", 1)
            yield
        finally:
            client.done.set()
            client.join()
        assert not any(client.errors)
        try:
            stages.await_rows("labels", len(client.sent))
            stages.await_(lambda: not unlearned(stages.out), "every label to be learned")
            stages.stop(*stages.processes)
        finally:
            findings = audit(client.sent, stages.address, stages.name, stages.out, **changes)
            say(f"{len(client.sent):,} images audited: {dict(findings) or 'nothing missing, doubled or mislabeled'}")
        assert not findings
        assert open_run(stages.out).summary()["unlearned"] == 0


def archive_work(folder):
    """How many updates caught up with labels that the pool had evicted, and how many only rehearsed."""
    updates = rows(folder, "updates")
    return sum(row["chosen"] > row["pool_size"] for row in updates), sum(not row["chosen"] for row in updates)


def replay(folder, seed, kills):
    """A replay under faults must end with the rows, archive and weights of an undisturbed one."""
    ticks = 300 + 14 * kills
    pixels, labels = write_idx(folder / "data", train=16 * ticks, test=120)
    sent = {
        f"train-{row:06d}": Sent(b"P5\n8 8\n255\n" + image.tobytes(), str(label))
        for row, (image, label) in enumerate(zip(pixels, labels, strict=True))
    }
    # The wait is short enough for some labels to come too late, and the pool small enough to overflow.
    # Every fourth tick has a second update, which catches up from the archive or else rehearses.
    same = {"data": folder / "data", "order": "tasks", "batch": 16, "delay": "lognormal:median=3s,sigma=1"}
    same |= {"wait": "15s", "budget": 1.25, "pool.size": 2, "output.selections": True, "seed": seed}
    run_embedded(folder / "undisturbed", **same)

    with (
        running(Broker(folder / "broker", free_port())) as (broker,),
        Stages(broker.address, folder, speed=0.5, **same, **KAFKA) as stages,
        polled(stages.out),
    ):
        stages.start("produce", "inject", "join", "learn", "encode")
        stages.await_rows("labels", 1)
        faults = Faults(stages, broker, seed)
        faults.strike(kills)
        say(f"{faults.kills} kills dealt, with {len(rows(stages.out, 'predictions')):,} images predicted so far")
        say("by then {:,} updates had caught up from the archive, and {:,} rehearsed".format(*archive_work(stages.out)))
        stages.kill("produce")
        del stages.settings["speed"]
        stages.start("produce")
        for stage in stages.processes:
            assert stages.wait(stage) == 0, stages.log(stage)
        findings, differing = (
            audit(sent, broker.address, stages.name, stages.out),
            differences(folder / "undisturbed", stages.out),
        )
    say(f"{len(sent):,} images audited: {dict(findings) or 'nothing missing, doubled or mislabeled'}")
    say(f"differences from the undisturbed run: {differing or 'none'}")
    assert not findings
    assert not differing
    assert rows(stages.out, "expired")
    assert all(archive_work(stages.out))


def live(folder, seed, kills):
    """A live stream under the same faults must lose and double nothing, and predict while the join is down."""
    with running(Broker(folder / "broker", free_port())) as (broker,):
        stages = Stages(broker.address, folder, live=True, delay="uniform:low=0s,high=3s", **KAFKA)
        with live_stream(stages):
            Faults(stages, broker, seed).strike(kills)
            stages.kill("join")
            sent = len(read_topic(broker.address, f"{stages.name}.images"))
            stages.await_rows("predictions", sent + 100)
            say("images sent after the join went down were predicted")
            stages.start("join")


def encoders(folder, seed, kills):
    """Images come by reference, and workers encode them. Every stage is killed in turn, and the store goes down."""
    with running(Broker(folder / "broker", free_port())) as (broker,), ObjectStore(folder / "store") as store:
        prefix, stored = store.new_prefix(), set()
        stages = Stages(
            broker.address, folder, live=True, delay="uniform:low=0s,high=3s", objects__allow=prefix, **KAFKA
        )
        stages.environment, is_up = store.variables(), threading.Lock()

        def uri_of(number, data):
            """The next images are stored ahead, so that their names go on coming while the store is down."""
            if number not in stored:
                with is_up:
                    store.put(f"{prefix}/{number}", data)
                    stored.add(number)
            return f"{prefix}/{number}"

        def outage():
            for number in range(first := len(stored), first + 1000):
                uri_of(number, picture(number, number % 6))
            with is_up:
                store.stop()
                stages.await_(lambda: "Waiting for it" in stages.log("encode") + stages.log("encode#2"), "an outage")
                stages.kill("encode")
                stages.start("encode")
                time.sleep(5)
                store.start()
            say("the store was down, and a worker was killed meanwhile")

        def await_workers():
            since = stages.started_at["learn"]
            stages.await_(
                lambda: "workers encode" in stages.log("learn")[since:].rpartition("No encoder")[2], "workers"
            )

        with live_stream(stages, 20, uri_of=uri_of):
            stages.start("encode", "encode#2")
            await_workers()
            outage()
            rng = random.Random(seed)
            for _ in range(kills // 4):  # Each waits for the workers, or the learner would do all the encoding.
                await_workers()
                time.sleep(rng.uniform(*PAUSE_S))
                stage = rng.choice(["encode", "encode#2", "encode", "encode#2", "learn", "join"])
                assert stages.kill(stage), stages.log(stage)
                stages.start(stage)
            await_workers()
            stages.processes["encode"].send_signal(signal.SIGSTOP)
            time.sleep(SESSION_S + 3)
            stages.processes["encode"].send_signal(signal.SIGCONT)
            say(f"{kills // 4} kills dealt, and a worker was paused until it had lost its partitions")
            for worker in ("encode", "encode#2"):
                stages.await_(lambda w=worker: "Encoding" in stages.log(w)[stages.started_at[w] :], worker)


class Changes:
    """Runs commands on a live run whose learner is killed as it carries them out."""

    def __init__(self, stages):
        self.stages, self._fate = stages, stages.folder / "fate"
        self.learner = [sys.executable, "-c", MORTAL, self._fate]

    def make(self, command, *words, deaths=(), command_dies=False):
        """The learner dies at each moment in `deaths`, and is started again as it was the first time.

        A command that outlives the learner carries its request out itself. So for a second death, it must die too.
        """
        stages, line = self.stages, [*LOOKBACK, command, self.stages.out, *map(str, words)]
        if deaths:
            self._fate.write_text(deaths[0])
        with (stages.folder / "command.log").open("wb") as log:
            process = spawn(line, stdout=log, stderr=subprocess.STDOUT, env=clean_environment())

        def has_ended_by_itself():
            return process.poll() not in (None, -signal.SIGKILL)

        try:
            for moment, following in zip(deaths, [*deaths[1:], None], strict=False):
                wait_for(lambda: stages.processes["learn"].poll() or has_ended_by_itself(), "the request", 300)
                assert stages.processes["learn"].poll() == -signal.SIGKILL, stages.log("command")
                say(f"{command}: the learner was killed with the change {moment}")
                if command_dies:
                    process.kill()
                    process.wait()
                if following:
                    self._fate.write_text(following)
                stages.start("learn", program=self.learner)
            assert command_dies or process.wait(300) == 0, stages.log("command")
        finally:
            process.kill()
            process.wait()
        stages.await_(lambda: not any(stages.out.glob(".requests/*")), "the request to be done")

    def done(self, action):
        """The one row of this action."""
        (row,) = (row for row in rows(self.stages.out, "actions") if row["action"] == action)
        return row

    def await_the_waiting(self, action):
        """Wait until the model that this action brought has learned images that an earlier one had predicted."""
        out, row = self.stages.out, self.done(action)
        before = {one["id"] for one in rows(out, "predictions") if one["model_version"] < row["model_version"]}
        waiting = before - {one["id"] for one in rows(out, "labels") if one["tick"] < row["tick"]}
        assert waiting

        def are_learned():
            return waiting <= {id_ for (id_,) in query(out, "SELECT id FROM examples WHERE learned = label")}

        self.stages.await_(are_learned, "the waiting images to be learned")
        say(f"{action}: the {len(waiting)} images that were waiting have been learned")

    def model(self):
        """The settings of the run's model if it is a promoted one, else None."""
        ((state,),) = query(self.stages.out, "SELECT state FROM checkpoint")
        return json.loads(state)["learner"]["model"]["kind"]

    def go_back(self):
        self.make("rollback", "--to", self.done("promote")["snapshot"], "--keep-labels")
        assert self.model() is None
        self.await_the_waiting("rollback")

    def check_the_sums(self):
        """A model that is made of sums must hold each archived image once, whatever has been repeated or lost."""
        from lookback.learner.model.loading import open_model

        model, _ = open_model(self.stages.out, "cpu")
        counts = dict(zip(model.classes.names, model.classifier._counts.tolist(), strict=False))
        assert counts == dict(query(self.stages.out, "SELECT label, count(*) FROM examples GROUP BY label"))


def promotion(folder, seed, kills):
    """A live run changes from `pixels` to `photos`, renames a class, erases an image and goes back, all under kills."""
    with running(Broker(folder / "broker", free_port())) as (broker,):
        values = {"preset": "pixels", "delay": "uniform:low=0s,high=3s", "seed": seed}
        stages = Stages(broker.address, folder, live=True, **values, **KAFKA)
        changes, forgotten = Changes(stages), []
        with live_stream(stages, 10, changes.learner, renamed={"0": "zero"}, forgotten=forgotten):
            labeled = [row["id"] for row in stages.await_rows("labels", 60)]
            both = {"deaths": ("applied", "committed"), "command_dies": True}
            changes.make("rebuild", "--preset=photos", "--promote", **both)
            assert changes.model()["backbone"] == "facebook/dinov2-small"
            changes.await_the_waiting("promote")
            changes.make("classes", "--rename=0=zero", deaths=["applied"])
            forgotten += random.Random(seed).sample(labeled, 1)
            file = picture(int(forgotten[0]), int(forgotten[0]) % 6)
            assert holders(stages.out, file)
            changes.make("forget", *forgotten, **both)
            assert not holders(stages.out, file)
            changes.go_back()
        assert all(map(changes.done, ("promote", "rename", "forget", "rollback")))
        changes.check_the_sums()


def holders(folder, data):
    """The names of the files in a run folder that hold these bytes."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):  # The run may be moving its files.
            found += [path.name] * (data in path.read_bytes())
    return found


def cluster(folder, seed, kills):
    """Of three brokers one is killed for good. No stage may even notice enough to die."""
    with running(*three_brokers(folder)) as brokers:
        address = ",".join(broker.address for broker in brokers)
        stages = Stages(address, folder, live=True, delay="fixed:1s", kafka__replication=3, kafka__connect_timeout="5m")
        with live_stream(stages):
            lost = random.Random(seed).choice(brokers)
            lost.process.kill()
            say(f"killed the broker at {lost.address}")
            stages.await_rows("labels", len(rows(stages.out, "labels")) + 1500)


def main():
    scenarios = {scenario.__name__: scenario for scenario in (replay, live, encoders, promotion, cluster)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="*", help=f"any of {', '.join(scenarios)}; default: all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=100)
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    for name in args.scenario or scenarios:
        folder = Path(tempfile.mkdtemp(prefix=f"lookback-chaos-{name}-"))
        say(f"== {name}, seed {args.seed}; on failure its logs stay in {folder}")
        scenarios[name](folder, args.seed, args.kills)
        shutil.rmtree(folder)
    say("passed")


if __name__ == "__main__":
    main()
