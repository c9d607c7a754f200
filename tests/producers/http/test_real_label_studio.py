"""A real Label Studio and the whole of `lookback serve`. CONTRIBUTING.md says how to run it."""

import json
import os
from pathlib import Path

import pytest

from harness.browser import chromium_tab
from lookback import Client
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.warnings import DataWarnings
from tests.producers.http.studio import running_studio
from tests.producers.http.support import Served
from tests.producers.label_formats.test_studio_tasks import ODD_IDS
from tests.support import command, picture, settings_of

PROGRAM = os.environ.get("LABEL_STUDIO")
pytestmark = [
    pytest.mark.skipif(not PROGRAM, reason="Set LABEL_STUDIO to its program, to test against a real Label Studio"),
    pytest.mark.timeout(900),
]


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with running_studio(Path(PROGRAM).absolute(), tmp_path_factory.mktemp("studio")) as studio:
        yield studio


def test_lookback_follows_labeling_changing_and_deleting(kafka_installed, studio, tmp_path):
    token, id_ = "a-token-for-this-test", "gate 1/café (2).png"
    with (
        Served("local", tmp_path / "lookback", token) as served,
        Client(served.url, token=token) as client,
    ):
        served.start("serve")
        served.await_health()
        studio.new_project(f"{served.url}/label-studio/webhook", Authorization=f"Bearer {token}")
        client.predict(picture(0), id_, wait=60)
        task = studio.upload("café (2).png", picture(0))

        first = studio.label(task, "cat")
        served.await_standing({id_: "cat"})
        studio.change(first, "dog")
        served.await_standing({id_: "dog"})
        second = studio.label(task, "bird")
        served.await_standing({id_: "bird"})
        studio.delete(second)
        served.await_standing({id_: "dog"})
        studio.delete(first)
        served.await_standing({id_: None})

        third = studio.label(task, "cat")
        served.await_standing({id_: "cat"})
        served.stop("serve")
        studio.delete(third)  # Nobody hears this webhook.
        served.start("serve")
        served.await_health()
        assert served.standing() == {id_: "cat"}
        assert served.call("/label-studio/export", studio.export("JSON"))[0] == 200
        served.await_standing({id_: None})
        served.stop("serve")


def test_tasks_from_the_queue_show_their_pictures_and_predictions_and_find_their_images(
    kafka_installed, studio, tmp_path
):
    with Served("local", tmp_path / "lookback") as served, Client(served.url) as client:
        served.start("serve")
        served.await_health()
        studio.new_project(f"{served.url}/label-studio/webhook")
        known = {f"known {n}": ("cat", "dog")[n % 2] for n in range(8)}
        client.send_labels(known)
        ids = [*ODD_IDS, *(f"plain {n}" for n in range(30))]
        for n, id_ in enumerate([*known, *ids]):
            client.send_image(picture(n, n % 2), id_)
        served.await_standing(known)

        def is_ready():
            if served.call("/queue?peek=true", b"")[0] != 200:
                return False
            listed = client.queue(99, peek=True)
            return {one.id for one in listed} >= set(ids) and all(o.predicted or o.reason == "audit" for o in listed)

        served.await_(is_ready, "the images in the queue")
        file = command("queue", served.out, "-n", 99, "--label-studio").stdout.encode()
        tasks = json.loads(file)
        numbers = studio.import_tasks(file)
        for number, task in zip(numbers, tasks, strict=True):
            stored = studio.call("GET", f"/api/tasks/{number}/")
            assert len(stored["predictions"]) == (task["data"]["lookback_reason"] != "audit")
        assert "audit" in {task["data"]["lookback_reason"] for task in tasks}

        with chromium_tab() as tab:
            studio.begin_labeling(tab)
            (suggested,) = tasks[0]["predictions"][0]["result"][0]["value"]["choices"]
            tab.wait_for_selector(f"input[name={suggested}]:checked", state="attached")
            tab.wait_for_function("() => document.querySelector('img[alt=image]')?.naturalWidth > 0")
        for number in numbers:
            studio.label(number, "bird")
        served.await_standing(dict.fromkeys(ids, "bird"))
        served.stop("serve")

    for kind, name in {"JSON": "export.json", "JSON_MIN": "min.json", "CSV": "export.csv"}.items():
        (tmp_path / name).write_bytes(studio.export(kind))
        found = {row.name: row.label for row in read_labels(tmp_path / name, settings_of(), DataWarnings())}
        assert found.items() >= dict.fromkeys(ids, "bird").items()
