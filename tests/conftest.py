import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from harness.browser import chromium_tab, find_chromium
from harness.object_store import ObjectStore, find_weed
from harness.stages import Stages, running
from lookback._launch.kafka_jars import find_jars, find_java
from lookback._launch.local_broker import Broker, free_port
from lookback.core.errors import LookbackError

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.chaos")
Stages.forks = True

_LONG_FOLDERS = ("kafka", "sweeps", "pipeline", "cli")


def pytest_collection_modifyitems(items):
    for item in items:
        if "kafka_installed" in item.fixturenames:
            item.add_marker(pytest.mark.kafka)
    # Long files go first, so that no xdist worker is left alone with one at the end.
    long = {item.path for item in items if item.get_closest_marker("kafka") or item.path.parent.name in _LONG_FOLDERS}
    items.sort(key=lambda item: item.path not in long)


@pytest.fixture(scope="session")
def kafka_installed():
    try:
        find_java()
        find_jars()
    except LookbackError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"Tests on real Kafka are skipped. {error}")


@pytest.fixture(scope="session")
def broker(kafka_installed, tmp_path_factory):
    """The address of a real broker that all tests share, each under a name of its own."""
    with running(Broker(tmp_path_factory.mktemp("broker"), free_port())) as (started,):
        yield started.address


@pytest.fixture
def stages_with(broker, tmp_path):
    """Makes the processes of a run, and kills what is left of them when the test ends."""
    made = []

    def make(**values):
        made.append(Stages(broker, tmp_path / f"stages-{len(made)}", **values))
        return made[-1]

    yield make
    for stages in made:
        stages.close()
        stages.print_logs()  # Shown only if the test failed.


def missing(name):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"This test needs {name} on the PATH.")


def program(name):
    return shutil.which(name) or missing(name)


@pytest.fixture(scope="session")
def object_store(tmp_path_factory):
    """A real S3-compatible server that all tests share, each under a prefix of its own."""
    if not find_weed():
        missing("SeaweedFS (weed)")
    with ObjectStore(tmp_path_factory.mktemp("objects")) as store:
        yield store


@pytest.fixture
def prometheus():
    """The paths of Prometheus and of promtool."""
    return program("prometheus"), program("promtool")


@pytest.fixture
def page():
    """A tab of a real browser. A script's error, or a request to any other site, fails the test."""
    from playwright.sync_api import expect

    if not find_chromium():
        missing("Chromium or Chrome")
    expect.set_options(timeout=60_000)
    with chromium_tab() as tab:
        troubles = []
        tab.on("pageerror", lambda error: troubles.append(error))
        tab.on("dialog", lambda dialog: (troubles.append(dialog), dialog.dismiss()))
        tab.on("console", lambda message: "Content Security" in message.text and troubles.append(message.text))
        tab.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or troubles.append(sent.url))
        yield tab
    assert not troubles
