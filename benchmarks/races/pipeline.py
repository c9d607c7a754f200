"""The whole replay on a broker that is already up, beside the same replay in one process."""

from collections.abc import Iterator

from benchmarks.races.embedded import paper_run
from benchmarks.races.race import Finding, Track, against, ratios, require
from harness.audit import differences
from harness.stages import running
from lookback._launch.local_broker import Broker, free_port


def on_kafka(track: Track) -> Iterator[Finding]:
    folders = []

    def replay(address: str | None) -> float:
        folders.append(out := track.folder())
        kafka = f"--broker={address}", f"--name={out.name}", f"--set=kafka.state={track.folder()}"
        return paper_run(track, out, *(kafka if address else ())).seconds

    with running(Broker(track.folder(), free_port())) as (broker,):
        staged, embedded = track.in_turns(lambda: replay(broker.address), lambda: replay(None))
    for folder in folders[1:]:
        require(not (found := differences(folders[0], folder)), f"two runs differ in {', '.join(found)}")
    detail = against(staged, embedded, "s")
    yield Finding("Pipeline on Kafka: time over the embedded run's", ratios(staged, embedded), detail, most=4)
