"""What an earlier Lookback stored opens whole, and goes on."""

import json
import shutil
from pathlib import Path

import pytest

import lookback
from lookback.analysis.report import write_report
from lookback.core.config import flatten
from lookback.core.tables import SCHEMAS
from tests import stored_data
from tests.audit import Sent, audit
from tests.intake.support import IDS, STANDING
from tests.stages import Stages
from tests.stored_data import FIXTURES, IMAGES, LABELED, images, labels
from tests.support import TABLES, command, rows, run_embedded


@pytest.fixture(autouse=True, params=sorted(path.name for path in FIXTURES.glob("format-*")))
def in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "stored"))


def tables(folder):
    return {table: rows(Path(folder), table) for table in TABLES}


def added(before, folder):
    """The rows that came since, once the earlier ones are seen to be unchanged."""
    after = tables(folder)
    for table, old in before.items():
        assert after[table][: len(old)] == [dict.fromkeys(SCHEMAS[table].names) | row for row in old]
    return {table: after[table][len(old) :] for table, old in before.items()}


def test_each_run_has_the_summary_it_had_and_makes_a_report():
    summaries = json.loads(Path("summaries.json").read_text())
    assert len(summaries) == 6
    for folder, stored in summaries.items():
        summary = lookback.open_run(folder).summary()
        assert flatten({key: summary[key] for key in stored}) == pytest.approx(flatten(stored))
    write_report(list(map(Path, summaries)), Path("report.html"), None, (), None)
    assert "watched" in Path("report.html").read_text()


@pytest.mark.parametrize("name", stored_data.REPLAYS)
def test_a_replay_goes_on_with_what_it_had_learned(name):
    before = tables(name)
    new = added(before, run_embedded(Path(name), **stored_data.REPLAYS[name]))
    assert 0 < len(new["predictions"]) == 480 - len(before["predictions"])
    assert len({row["id"] for row in before["predictions"] + new["predictions"]}) == 480
    assert new["predictions"][0]["model_version"] == before["updates"][-1]["model_version"]
    assert sum(row["correct"] for row in new["truth"][:8]) >= 7
    waited = {row["id"] for row in new["labels"]} & {row["id"] for row in before["predictions"]}
    assert waited
    assert not new["rejected"]


def test_a_watched_folder_goes_on():
    before = tables("watched")
    stored_data.watch(images([IMAGES]), labels(range(IMAGES + 1)), IMAGES + 1)
    new = added(before, "watched")
    assert [row["id"] for row in new["predictions"]] == [f"{IMAGES}.png"]
    assert sorted(row["id"] for row in new["labels"]) == [id_ for id_, _ in labels(range(LABELED, IMAGES + 1))]
    assert not new["rejected"]


def test_a_live_run_goes_on_from_its_topics_and_rolls_back_to_its_snapshot(broker):
    with Stages(broker, Path("live"), live=True, partitions=2, **stored_data.LIVE) as stages:
        before = tables(stages.out)
        stored_data.restore_topics(stages, Path("topics.jsonl"))
        stages.start("join", "learn")
        stages.send("images", images([IMAGES]))
        stages.send("labels", labels(range(LABELED, IMAGES)))
        stages.await_rows("labels", IMAGES + 1)
        first = before["actions"][0]["snapshot"]
        assert f"back at snapshot {first}" in command("rollback", stages.out, "--to", first).stdout
        stages.stop("join", "learn")
    files = dict(images([IMAGES])) | {path.name: path.read_bytes() for path in Path("photos").iterdir()}
    sent = {id_: Sent(files[id_], of["label"]) for id_, of in labels(range(IMAGES + 1))}
    assert audit(sent, broker, stages.name, stages.out) == {"rejected": len(before["rejected"])}
    assert [row["predicted"] for row in added(before, stages.out)["predictions"]] == [f"class {IMAGES % 3}"]


def test_a_recording_replays():
    summary = lookback.open_run(run_embedded(Path("again"), data="recording")).summary()
    assert (summary["images"], summary["labeled"]) == (IMAGES, LABELED)


def test_a_sweep_keeps_its_runs_when_it_is_run_again():
    stored, files = lookback.open_sweep("sweep").table(), sorted(Path("sweep").glob("*/*"))
    assert stored["status"].to_pylist() == ["done", "done"]
    assert lookback.sweep(stored_data.GRID, "sweep").table() == stored
    assert sorted(Path("sweep").glob("*/*")) == files


def test_a_server_knows_its_images_and_annotations():
    with stored_data.served() as (index, store):
        assert [index.find(id_).digest for id_ in IDS] == list(range(len(IDS)))
        stored_data.hear(store, {"action": "ANNOTATIONS_DELETED", "annotations": [{"id": 4}]})
        unsent = {label.id: label.label for label in store.outbox(100) if label.label}
    assert unsent == STANDING | {"two labels.png": "cat"}
