"""A real Label Studio and the whole of `lookback serve`. docs/guides/label-studio.md says how to run it."""

import os
from pathlib import Path

import pytest

from lookback import Client
from tests.producers.http.studio import running_studio
from tests.producers.http.support import Served
from tests.support import picture

PROGRAM = os.environ.get("LABEL_STUDIO")


@pytest.mark.skipif(not PROGRAM, reason="Set LABEL_STUDIO to its program, to test against a real Label Studio")
@pytest.mark.timeout(900)
def test_lookback_follows_labeling_changing_and_deleting(kafka_installed, tmp_path):
    token, id_ = "a-token-for-this-test", "gate 1/café (2).png"
    with (
        running_studio(Path(PROGRAM).absolute(), tmp_path / "studio") as studio,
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
