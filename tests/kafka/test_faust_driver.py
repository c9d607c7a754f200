"""What the join assumes of the private parts of Faust and aiokafka. Run this first after upgrading either."""

import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from faust.assignor.client_assignment import CopartitionedAssignment
from faust.assignor.copartitioned_assignor import CopartitionedAssignor

from lookback.core.kafka.cluster import Cluster, Committed
from lookback.core.kafka.topics import prepare_topics
from lookback.processors.kafka.faust_driver import Member, Wanted
from tests.support import settings_of


def test_faust_behaves_as_the_driver_assumes(stages_with):
    stages = stages_with()
    prepare_topics(Cluster(live_settings(stages.address, stages.name), threading.Event()))
    stages.send("images", [(str(n), b"pixels") for n in range(5)])
    # In a process of its own, since a member is never stopped.
    line = [sys.executable, "-m", __name__, stages.address, stages.name, stages.folder]
    done = subprocess.run(line, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def live_settings(address, name):
    return settings_of(broker=address, name=name, live=True, partitions=1)


class Agent:
    def __init__(self, settings, folder):
        self.wanted, self.fetched, self.failure = Wanted(None, {}), [], None
        self.images = settings.topic("images"), 0
        self.member = Member(settings, folder, "instance", lambda: self.wanted, self.on_round)

    def on_round(self, round_):
        if self.failure:
            raise self.failure
        if round_.assignment is not self.wanted.assignment:
            self.wanted = Wanted(round_.assignment, dict.fromkeys(round_.partitions, 0))
        elif fetch := round_.fetches.get(self.images):
            self.fetched.append([record.offset for record in fetch.records])

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                self.member.check()
                await asyncio.sleep(0.05)


async def check_assumptions(address, name, folder):
    settings = live_settings(address, name)
    cluster, agent = Cluster(settings, threading.Event()), Agent(settings, Path(folder))
    topics = cluster.admin.list_topics(timeout=10).topics.keys()
    agent.member.start()

    # A fetch is one event, and comes again until the agent moves on.
    await agent.until(lambda: agent.fetched.count([0, 1, 2, 3, 4]) >= 2)
    agent.wanted.positions[agent.images] = 3
    await agent.until(lambda: [3, 4] in agent.fetched)

    # Faust commits nothing and makes no topics. Our commit carries its note, and needs the current assignment.
    group, offsets = settings.group("join"), {agent.images: Committed(3, "a note")}
    assert not await agent.member.commit(object(), offsets)
    assert cluster.committed(group, [agent.images]) == {}
    assert await agent.member.commit(agent.wanted.assignment, offsets)
    assert cluster.committed(group, [agent.images]) == offsets
    assert cluster.admin.list_topics(timeout=10).topics.keys() - topics <= {"__consumer_offsets"}

    # Workers that come one after another each get a share of four partitions.
    workers = {}
    for worker in "abcd":
        workers[worker] = CopartitionedAssignment(topics={"images"})
        CopartitionedAssignor(["images"], workers, 4, agent.member._app.assignor.replicas).get_assignment()
        assert all(share.actives for share in workers.values())

    # An error in the agent ends the worker. Faust would log it and go on.
    agent.failure = ZeroDivisionError()
    with pytest.raises(ZeroDivisionError):
        await agent.until(lambda: False)


if __name__ == "__main__":
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    loop.run_until_complete(check_assumptions(*sys.argv[1:]))
