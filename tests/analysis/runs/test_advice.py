"""What the summary, the report and the dashboard say of unused labels, commands, a weak run and the final model."""

import re
from types import SimpleNamespace

import pyarrow as pa
import pytest

from lookback.analysis.dashboard.overview import Overview
from lookback.analysis.dashboard.series import figures, findings
from lookback.analysis.report.page import Table
from lookback.analysis.report.report import write_report
from lookback.analysis.report.run_page import report_run
from lookback.analysis.terminal.run import describe
from lookback.analysis.terminal.snapshots import describe_rollback, describe_snapshots
from lookback.core.formats.run_file import read_run_file
from lookback.core.formats.tables import SCHEMAS
from tests.analysis.folders import add_part, make_run, rows, stream, worked

NO_ARCHIVE = {"archive": {"size": 0}}


def guessing(images=400, right_every=4, blind_right_every=None):
    """Four equally common classes. Only every `right_every`-th answer is right."""
    classes = [str(n // 7 % 4) for n in range(images)]
    tables = stream(classes, [name if n % right_every == 0 else "x" for n, name in enumerate(classes)])
    for n, (prediction, label) in enumerate(zip(tables["predictions"], tables["labels"], strict=True)):
        prediction["blind"] = classes[n] if blind_right_every and n % blind_right_every else "x"
        label["predicted"] = prediction["predicted"]
    return tables


def said(run):
    """The text of the terminal summary, the report and the dashboard's warnings."""
    page = report_run(run, "").page
    dashboard = findings(Overview.up_to_date(run.path), read_run_file(run.path), run.summary()["labels_biased"])
    return describe(run), " ".join([*page.answer, *page.warnings]), " ".join(dashboard)


def test_answered_accuracy_leaves_out_the_images_with_no_answer(tmp_path):
    replay = make_run(tmp_path / "replay", **worked()).summary()
    live = make_run(tmp_path / "live", **worked() | {"truth": []}).summary()
    assert (replay["unanswered"], replay["answered_accuracy"]) == (1, pytest.approx(5 / 7))
    assert (live["unanswered"], live["answered_accuracy"]) == (1, pytest.approx(3 / 4))
    assert (replay["unlearned"], replay["archived"], replay["let_go"]) == (None, None, 0)


def test_the_archives_counts_come_from_the_row_written_last_and_have_remedies(tmp_path):
    metrics = rows("tick evicted unlearned archived let_go", (0, 4, 5, 6, 2), (2, 1, 4, 7, 1))
    run = make_run(tmp_path, **worked() | {"metrics": metrics, "actions": []})
    add_part(tmp_path, "metrics", rows("tick evicted unlearned archived let_go", (2, 0, 3, 5, 0)))
    totals = figures(Overview.up_to_date(tmp_path), 1, None, None)["totals"]
    for counts in (run.summary(), totals):
        assert [counts[key] for key in ("unlearned", "archived", "let_go")] == [3, 5, 3]
    terminal, report, dashboard = said(run)
    assert all("raise archive.size" in text for text in (terminal, report, dashboard))
    assert all("--budget" in text and "lookback rebuild" in text for text in (terminal, report))
    assert re.search(r"Evicted +5 .*learned later", terminal)


@pytest.mark.parametrize(
    ("actions", "settings", "expected"),
    [
        (["rollback"], {}, {"--budget", "confirm"}),
        (["rollback", "confirm"], {}, {"--budget", "rebuild"}),
        (["pause"], {}, {"resume", "rebuild"}),
        (["rollback"], NO_ARCHIVE, {"--budget"}),
    ],
)
def test_the_remedy_for_unlearned_labels_fits_their_cause(tmp_path, actions, settings, expected):
    done = [{"tick": 1, "action": action} for action in actions]
    run = make_run(tmp_path, settings=settings, **worked() | {"metrics": [{"unlearned": 3}], "actions": done})
    assert set(re.findall("--budget|confirm|rebuild|resume", describe(run).split("No update has used")[1])) == expected


@pytest.mark.parametrize(("settings", "has_end"), [({}, False), (NO_ARCHIVE, True)])
def test_eviction_is_an_end_only_without_an_archive(tmp_path, settings, has_end):
    metrics = rows("tick pool_size evicted unlearned", (0, 1, 2, 1))
    run = make_run(tmp_path, settings=settings, **worked() | {"metrics": metrics})
    (inputs,) = (item for item in report_run(run, "").page.items() if isinstance(item, Table) and item.name == "inputs")
    assert any("evicted" in row["end"] for row in inputs.rows) == has_end
    assert ("left the pool unused" in describe(run)) == has_end


def test_a_report_bears_rehearsals_idle_windows_and_every_command(tmp_path):
    tables = worked()
    tables["labels"] = [row | {"tick": 1} for row in tables["labels"]]
    tables["updates"] = rows("tick loss pool_size chosen replayed retracted", (0, 1, 0, 0, 8, 0), (1, None, 0, 0, 0, 2))
    tables["metrics"] = rows("tick images labels updates pool_size unlearned", (0, 0, 0, 0, 0, 0), (9, 0, 0, 0, 0, 0))
    tables["actions"] = rows(
        "tick action subject new_name",
        (1, "confirm", None, None),
        (2, "rename", "fox", "<vixen>"),
        *((3, "forget", str(n), None) for n in range(30)),
        (4, "forget", "a", None),
        (4, "promote", "photos", None),
    )
    run = make_run(tmp_path / "run", **tables)
    write_report([run.path], tmp_path / "report.html", None, (), None)
    assert "<vixen>" not in (tmp_path / "report.html").read_text()
    listed = [row["text"] for row in figures(Overview.up_to_date(run.path), 1, None, None)["actions"]][::-1]
    assert listed == [
        "the labels that a rollback had undone were confirmed",
        'the class "fox" became "<vixen>"',
        "30 images were forgotten",
        'the image "a" was forgotten',
        "a rebuilt model (photos) took over",
    ]
    (table,) = (item for item in report_run(run, "").page.items() if getattr(item, "name", "") == "actions")
    assert [(row["action"], row["images"]) for row in table.rows[::-1]] == [*zip(listed, [2, 4, 6, 8, 8], strict=True)]


def test_an_expired_image_that_gets_its_label_counts_only_as_labeled(tmp_path):
    def label(id_, name, replaces=None):
        return {"id": id_, "label": name, "replaces": replaces, "revision": int(bool(replaces)), "image_time": 5}

    images = [{"id": id_, "time": 5, "tick": 0} for id_ in "abcde"]
    run = make_run(tmp_path, finished=False, predictions=images)
    overview = Overview.up_to_date(tmp_path)
    for number, (expired, labels, expected) in enumerate(
        [
            ("ab", [], (0, 3, 2)),
            ("", [label("a", "cat"), label("e", "cat")], (2, 2, 1)),
            ("c", [label("c", "cat"), label("a", "dog", "cat")], (3, 1, 1)),
            ("", [label("c", None, "cat")], (2, 1, 2)),
        ],
        2,
    ):
        tables = {"expired": [{"id": id_, "kind": "image", "time": 5} for id_ in expired], "labels": labels}
        for table, content in tables.items():
            add_part(tmp_path, table, content).rename(tmp_path / table / f"part-{100 + number:08d}.parquet")
        overview.add(100 + number, {name: pa.Table.from_pylist(found, SCHEMAS[name]) for name, found in tables.items()})
        summary = run.summary()
        shown = [figures(one, 1, None, None)["totals"] for one in (overview, Overview.up_to_date(tmp_path))]
        assert {(counts["labeled"], counts["waiting"], counts["expired"]) for counts in [summary, *shown]} == {expected}
        assert summary["expired_by_reason"] == {"no_label": expected[2]}


@pytest.mark.parametrize(
    ("tables", "rule"),
    [
        (guessing(), "the commonest class"),
        (guessing(5000, right_every=2, blind_right_every=7), "the blind baseline"),
        (guessing(right_every=2), None),
        (guessing(images=100), None),
    ],
    ids=["commonest", "blind", "better", "short"],
)
def test_a_weak_run_says_so_everywhere(tmp_path, tables, rule):
    for text in said(make_run(tmp_path, **tables)):
        assert ("--preset photos" in text) == bool(rule)
        assert not rule or re.search(f"no better than [a-z ]*{rule}", text)


@pytest.mark.parametrize(("correct", "is_weak"), [(392, False), (100, True)])
def test_an_assessment_comes_first_and_decides_whether_the_model_is_weak(tmp_path, correct, is_weak):
    assessment = {"images": 400, "correct": correct, "method": "cross-validation"}
    terminal, report, dashboard = said(make_run(tmp_path, assessment=assessment, **guessing()))
    assert all(text.startswith(f"The model is right on {correct / 400:.1%}") for text in (terminal, report))
    assert all(("--preset photos" in text) == is_weak for text in (terminal, report, dashboard))
    assert "before it had learned" in terminal
    assert "--holdout" not in terminal


def test_the_models_accuracy_has_wilsons_interval(tmp_path):
    summary = make_run(tmp_path, assessment={"images": 148, "correct": 15, "method": "latest predictions"}).summary()
    found = [summary[f"model_accuracy{end}"] for end in ("", "_low", "_high")]
    assert found == pytest.approx([15 / 148, 0.0624, 0.1605], abs=1e-4)


def test_a_rollback_says_what_becomes_of_later_labels_and_a_snapshot_whose_model_it_holds(tmp_path):
    actions = rows("action model_version snapshot subject", ("rollback", 9, 4, None), ("promote", 12, 11, "photos"))
    about = {"labels": 1, "measured_accuracy": None}
    old, new = (SimpleNamespace(version=version, time=0, about=about.copy) for version in (4, 12))
    run, bare = (
        make_run(tmp_path / name, settings=own, actions=actions).path for name, own in [("a", {}), ("b", NO_ARCHIVE)]
    )
    assert f"`lookback confirm {run}`" in describe_rollback(run, old)
    assert "confirm" not in describe_rollback(run, old, keep_labels=True).replace(str(run), "")
    assert "no archive" in describe_rollback(bare, old)
    assert ["promotion of photos" in line for line in describe_snapshots(run, [old, new]).splitlines()[1:]] == [
        True,
        False,
    ]
