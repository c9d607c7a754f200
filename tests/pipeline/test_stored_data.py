"""What an earlier Lookback stored opens whole, and goes on: today, and once the formats have grown further."""

import base64
import contextlib
import hashlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

import lookback
from harness.audit import Sent, audit
from harness.stages import Stages
from lookback._sweeps.grid import load_grid
from lookback.analysis.report.report import write_report
from lookback.core.asking.desk import Desk
from lookback.core.errors import LookbackError
from lookback.core.formats.recording import recorded_edition
from lookback.core.formats.tables import SCHEMAS
from lookback.core.settings.loading import flatten, given_settings
from lookback.core.settings.resuming import resumed_settings
from lookback.core.settings.schema import Settings
from lookback.learner.storage.reading import saved_outline
from lookback.processors.state_entries import from_entries, read_change
from tests.producers.http.support import IDS, STANDING
from tests.support import LOOKBACK, TABLES, command, later_version, rows, run_embedded, stored_data
from tests.support.stored_data import FIXTURES, IMAGES, LABELED, images, labels

FORMATS = sorted(path.name for path in FIXTURES.glob("format-*"))


@pytest.fixture(autouse=True, params=FORMATS)
def in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "stored"))
    return request.param


@pytest.fixture
def replays(in_a_copy):
    return stored_data.REPLAYS if in_a_copy == "format-1" else stored_data.LATER_REPLAYS


def only(*formats):
    return pytest.mark.parametrize("in_a_copy", formats, indirect=True)


@pytest.fixture(autouse=True, params=["today", pytest.param("later", marks=pytest.mark.slow)])
def program(request, monkeypatch):
    """The later Lookback has a new table, new columns, new settings and other defaults."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    with later_version.later_version() if request.param == "later" else contextlib.nullcontext():
        yield later_version.PROGRAM if request.param == "later" else LOOKBACK


def tables(folder):
    return {table: rows(Path(folder), table) for table in TABLES}


def added(before, folder):
    """The rows that came since, once the earlier ones are seen to be unchanged."""
    after = tables(folder)
    for table, old in before.items():
        assert after[table][: len(old)] == [dict.fromkeys(SCHEMAS[table].names) | row for row in old]
    return {table: after[table][len(old) :] for table, old in before.items()}


def test_each_run_has_the_summary_it_had_and_makes_a_report(in_a_copy):
    summaries = json.loads(Path("summaries.json").read_text())
    assert len(summaries) == (6 if in_a_copy == "format-1" else 9)
    for folder, stored in summaries.items():
        summary = lookback.open_run(folder).summary()
        assert summary["alerts"] == stored.pop("alerts", [])
        assert flatten({key: summary[key] for key in stored}) == pytest.approx(flatten(stored))
    write_report(list(map(Path, summaries)), Path("report.html"), None, (), None)
    assert "watched" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("in_a_copy", "name"),
    [(of, name) for of in FORMATS for name in stored_data.LATER_REPLAYS if (FIXTURES / of / name).exists()],
    indirect=["in_a_copy"],
)
def test_a_replay_goes_on_with_what_it_had_learned(replays, name):
    before = tables(name)
    new = added(before, run_embedded(Path(name), **replays[name]))
    assert 0 < len(new["predictions"]) == 480 - len(before["predictions"])
    assert len({row["id"] for row in before["predictions"] + new["predictions"]}) == 480
    assert new["predictions"][0]["model_version"] == before["updates"][-1]["model_version"]
    assert sum(row["correct"] for row in new["truth"][:8]) >= 7
    waited = {row["id"] for row in new["labels"]} & {row["id"] for row in before["predictions"]}
    assert waited
    assert not new["rejected"]


@only("format-1")
def test_a_run_that_was_named_by_default_is_found_by_the_same_command():
    """Format 1 took the tag from the identity without its hashes, and from the data's absolute path."""
    stored = json.loads(Path("mlp/run.json").read_text())["identity"]
    named = {key: value for key, value in stored.items() if not key.endswith(("data", "code"))}
    text = json.dumps(named | {"data": str(Path("data").resolve()), "place": []}, sort_keys=True)
    Path("runs").mkdir()
    folder = Path("mlp").rename(f"runs/data-edr-{hashlib.sha256(text.encode()).hexdigest()[:6]}")
    before = tables(folder)
    assert run_embedded(None, **stored_data.REPLAYS["mlp"]) == folder
    assert added(before, folder)["predictions"]
    assert list(Path("runs").iterdir()) == [folder]


def test_a_value_that_is_given_and_differs_is_refused_by_name(replays):
    with pytest.raises(LookbackError, match=r"another run: pool.size is 4096 there and 99 here\. Use"):
        run_embedded(Path("mlp"), **replays["mlp"], pool__size=99)


def test_a_new_run_starts_from_a_stored_model():
    run = lookback.open_run(run_embedded(Path("next"), **stored_data.REPLAYS["mlp"], model__start="mlp", limit=16))
    assert run.summary()["online_accuracy"] > 0.8
    assert (run.settings["model"]["classifier"], run.settings["pool"]) == ("mlp", Settings().pool.model_dump())
    assert run_embedded(run.path, **stored_data.REPLAYS["mlp"], model__start="mlp", limit=16) == run.path


def test_a_watched_folder_goes_on():
    before = tables("watched")
    stored_data.watch(images([IMAGES]), labels(range(IMAGES + 1)), IMAGES + 1)
    new = added(before, "watched")
    assert [row["id"] for row in new["predictions"]] == [f"{IMAGES}.png"]
    assert sorted(row["id"] for row in new["labels"]) == [id_ for id_, _ in labels(range(LABELED, IMAGES + 1))]
    assert not new["rejected"]


@only("format-1")
def test_a_watched_photo_that_the_ledger_had_dropped_takes_its_label_and_is_not_predicted_again():
    before = tables("watched")
    with contextlib.closing(sqlite3.connect("watched/checkpoint.sqlite")) as database, database:
        database.execute("DELETE FROM images")
        database.execute("DELETE FROM join_cases")
    stored_data.watch([], labels(range(IMAGES)), IMAGES)
    new = added(before, "watched")
    answers = {row["id"]: row["predicted"] for row in before["predictions"]}
    assert (new["predictions"], new["rejected"]) == ([], [])
    assert {row["id"]: row["predicted"] for row in new["labels"]} == {
        id_: answers[id_] for id_, _ in labels(range(LABELED, IMAGES))
    }


@only("format-1")
def test_a_resumed_run_starts_its_archive_from_what_it_holds():
    trainer = saved_outline(Path("watched"))["trainer"]
    held = len({id_ for where in ("pool", "reservoir") for id_, *_ in trainer[where]["rest"]})
    assert held
    stored_data.watch([], labels(range(IMAGES)), IMAGES)
    summary = lookback.open_run("watched").summary()
    assert summary["archived"] == held + IMAGES - LABELED


@only(*FORMATS[1:])
def test_a_backup_goes_on_with_its_merged_parts_its_new_names_and_its_queue():
    before = tables("backup")
    assert list(Path("backup/labels").glob("part-*-*.parquet"))
    assert saved_outline(Path("backup"))["model"]["version"] < before["updates"][-1]["model_version"]
    with contextlib.closing(Desk(Path("backup"))) as desk:
        assert len(desk.handouts_after(0)) >= 3
    stored_data.watch(images([IMAGES]), labels(range(IMAGES + 1)), IMAGES + 1, "backup")
    new = added(before, "backup")
    assert [row["id"] for row in new["predictions"]] == [f"{IMAGES}.png"]
    assert sorted(row["id"] for row in new["labels"]) == [id_ for id_, _ in labels(range(LABELED, IMAGES + 1))]
    assert new["predictions"][0]["model_version"] >= before["updates"][-1]["model_version"]
    summary = lookback.open_run("backup").summary()
    assert (summary["archived"], set(summary["per_class"])) == (IMAGES + 1, {"zero", "class 1", "class 2"})


@only(*FORMATS[1:])
def test_the_joins_references_and_tombstones_read_back():
    records = (read_change(*map(base64.b64decode, pair)) for pair in json.loads(Path("changelog.json").read_text()))
    assert {id_: from_entries({key: value}) for id_, key, value in records} == stored_data.JOIN_STATES


def test_a_live_run_goes_on_from_its_topics_and_rolls_back_to_its_snapshot(broker, program):
    with Stages(broker, Path("live"), live=True, partitions=2, **stored_data.LIVE) as stages:
        before = tables(stages.out)
        stored_data.restore_topics(stages, Path("topics.jsonl"))
        stages.start("join", "learn", program=program)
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


def test_a_recording_brings_the_settings_of_its_run():
    config, ran = Path("recording/settings.toml"), lookback.open_run("live/run").settings
    replay = resumed_settings(given_settings({"data": "recording"}, config, False), recorded_edition(config))
    for settings in (replay, load_grid("recording").settings({}, 0)):
        found = settings.without_secrets()
        assert all(found[name] == ran[name] for name in ("pool", "model", "decision", "wait", "seed"))


def test_a_half_done_sweep_goes_on_under_its_old_names():
    stored, lost = lookback.open_sweep("sweep").table(), lookback.open_sweep("sweep").cells[1].path
    shutil.rmtree(lost)
    assert lookback.sweep(stored_data.GRID, "sweep").table()["path"] == stored["path"]
    assert lookback.open_run(lost).finished
    assert lookback.open_run(lost).settings["pool"]["size"] == 4096


def test_a_sweep_keeps_its_runs_when_it_is_run_again():
    stored, files = lookback.open_sweep("sweep").table(), sorted(Path("sweep").glob("*/*"))
    assert stored["status"].to_pylist() == ["done", "done"]
    assert lookback.sweep(stored_data.GRID, "sweep").table() == stored
    Path("sweep/sweep.json").unlink()
    assert lookback.sweep(stored_data.GRID, "sweep").table() == stored
    assert sorted(Path("sweep").glob("*/*")) == files


def test_a_server_knows_its_images_and_annotations():
    with stored_data.served() as (index, store):
        assert [index.find(id_).digest for id_ in IDS] == list(range(len(IDS)))
        stored_data.hear(store, {"action": "ANNOTATIONS_DELETED", "annotations": [{"id": 4}]})
        unsent = {label.id: label.label for label in store.outbox(100) if label.label}
    assert unsent == STANDING | {"two labels.png": "cat"}
