"""Tasks made from the queue, and the way back from their annotations. test_real_label_studio.py has the real thing."""

import base64
import csv
import io
import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from lookback.cli.queue import commands
from lookback.core.asking.listing import Offer
from lookback.core.errors import LookbackError
from lookback.producers.http.studio_webhooks import read_webhook
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.studio_tasks import studio_task
from lookback.producers.label_formats.warnings import DataWarnings
from tests.support import run_embedded, settings_of, write_idx

ODD_IDS = [" padded ", "007", "7", "=1+2", "#N/A", "100%41", "s3://bucket/a.jpg", "a.jpg", 'two\n"lines"', "cafe\u0301"]
WHEN = "2025-01-31T09:30:00Z"


@pytest.mark.parametrize("id_column", [None, "file"])
def test_an_annotation_finds_its_image_whatever_the_id(tmp_path, id_column):
    settings = settings_of(columns__id=id_column)
    offers = [*(Offer(id_, "unsure", predicted="cat") for id_ in ODD_IDS), Offer("doubted", "suspect", label="dog")]
    tasks = [studio_task(offer, b"jpeg", None) | {"id": n, "annotations": []} for n, offer in enumerate(offers)]
    for task in tasks[:-1]:
        task["annotations"] = [{"id": task["id"], "result": task["predictions"][0]["result"], "updated_at": WHEN}]
        body = {"action": "ANNOTATION_CREATED", "annotation": task["annotations"][0], "task": task}
        assert read_webhook(body, settings.columns, 0)[0].annotations[0].name == ODD_IDS[task["id"]]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    with (tmp_path / "export.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["annotation_id", "annotator", "lead_time", "id", "choice", *tasks[0]["data"]])
        writer.writeheader()
        writer.writerows(
            task["data"] | {"id": task["id"], "choice": "cat" * len(task["annotations"])} for task in tasks
        )

    for name in ("export.json", "export.csv"):  # The suspect has no row, which would withdraw its label.
        found = {row.name: row.label for row in read_labels(tmp_path / name, settings, DataWarnings())}
        assert found == dict.fromkeys(ODD_IDS, "cat")


def test_an_audit_has_no_trace_of_the_models_guess():
    audit = Offer("a", "audit", predicted="zebra", confidence=0.9, similar=[("b", "zebra", 1)])
    assert "zebra" not in json.dumps(studio_task(audit, b"jpeg", None))


def test_a_replay_gives_tasks_for_its_suspects_and_says_why_it_has_no_others(tmp_path):
    write_idx(tmp_path / "data", 240, classes=3)
    settings = {"model__classifier": "lda", "delay": "none:never=0.2", "wrong_labels": 0.1}
    run = str(run_embedded(tmp_path / "run", data=str(tmp_path / "data"), **settings))

    tasks = json.loads(CliRunner().invoke(commands, [run, "--label-studio", "--reason", "suspect"]).stdout)
    picture = Image.open(io.BytesIO(base64.b64decode(tasks[0]["data"]["image"].partition(",")[2])))
    assert picture.format == "JPEG"
    assert tasks[0]["predictions"][0]["result"][0]["value"]["choices"] != [tasks[0]["data"]["lookback_label"]]
    with pytest.raises(LookbackError, match="add --reason suspect"):
        CliRunner().invoke(commands, [run, "--label-studio", "--reason", "unsure"], catch_exceptions=False)
