"""Classes are scored and listed under today's names, in the summary and in the dashboard's overview."""

import random
import re
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from lookback.analysis.dashboard import overview as overview_module
from lookback.analysis.dashboard.overview import Overview
from lookback.analysis.dashboard.run_view import RunView
from lookback.analysis.dashboard.series import figures
from lookback.core.formats.tables import SCHEMAS
from tests.analysis.folders import add_part, make_run, rows, stream

ODD = "it's \0 {odd}"
RENAMES = {
    12: [("cta", "kitten")],
    25: [("dog", "swap"), ("fox", "dog"), ("swap", "fox")],
    33: [("kitten", "cat")],  # A merge.
    47: [("owl", ODD), ("fox", "owl")],
}
TODAY = ["cat", "cat", "owl", "dog", ODD]


def checkpoints(is_live):
    """Six checkpoints of ten ticks, and each image's answer and standing label under today's names.

    A class is drawn as an index into `names`, so the expected values need no rule about ticks.
    """
    rng, names = random.Random(0), ["cta", "cat", "dog", "fox", "owl"]
    first_names, answers, truths, standing, revisions = names.copy(), {}, {}, {}, Counter()
    found = [{table: [] for table in SCHEMAS} for _ in range(6)]
    for tick in range(60):
        tables = found[tick // 10]
        for old, new in RENAMES.get(tick, ()):
            names = [new if name == old else name for name in names]
            row = {"tick": tick, "action": "rename", "subject": old, "new_name": new}
            tables["actions"].append(row)
        for id_ in (f"{tick}-{n}" for n in range(8)):
            answers[id_], truths[id_] = answer, truth = rng.randrange(5), rng.randrange(5)
            row = {"id": id_, "tick": tick, "time": tick * 10**6}
            tables["predictions"].append(row | {"predicted": names[answer], "blind": names[truth]})
            if not is_live:
                correct = first_names[truth] == names[answer]
                tables["truth"].append(row | {"label": first_names[truth], "task": 0, "correct": correct})
        for id_ in rng.sample(sorted(answers), 6):
            row = {"id": id_, "tick": tick, "image_time": int(id_.split("-")[0]) * 10**6, "revision": revisions[id_]}
            replaces = names[standing[id_]] if id_ in standing else None
            standing[id_], revisions[id_] = rng.randrange(5), revisions[id_] + 1
            tables["labels"].append(
                row | {"label": names[standing[id_]], "replaces": replaces, "predicted": names[answers[id_]]}
            )
    assert names == TODAY
    return found, *({id_: TODAY[index] for id_, index in kept.items()} for kept in (answers, truths, standing))


def commit(folder, overview, number, tables):
    for table, content in tables.items():
        add_part(folder, table, content)
    overview.add(number, {table: pa.Table.from_pylist(content, SCHEMAS[table]) for table, content in tables.items()})
    overview.write(folder)


def recalls(answers, actual):
    marks = [(label, answers[id_] == label) for id_, label in actual.items()]
    images, correct = Counter(label for label, _ in marks), Counter(label for label, right in marks if right)
    return {label: correct[label] / count for label, count in images.items()}


def share(answers, actual):
    return sum(answers[id_] == label for id_, label in actual.items()) / len(actual)


@pytest.mark.parametrize("is_live", [True, False])
def test_chains_swaps_and_merges_give_the_same_figures_everywhere(tmp_path, is_live):
    found, answers, truths, standing = checkpoints(is_live)
    run = make_run(tmp_path, finished=False)
    overview = Overview.up_to_date(tmp_path)
    for number, tables in enumerate(found, 1):
        commit(tmp_path, overview, number, tables)
        if number % 2:
            overview = Overview.read(tmp_path)  # A restart.

    summary = run.summary()
    assert {name: row["recall"] for name, row in summary["per_class"].items()} == pytest.approx(
        recalls(answers, standing if is_live else truths)
    )
    assert summary["observed_accuracy"] == pytest.approx(share(answers, standing))
    assert summary["blind_accuracy"] == pytest.approx(share(truths, standing) if is_live else 1)

    (tmp_path / ".overview.json").unlink()
    for one in (overview, Overview.up_to_date(tmp_path)):
        shown = figures(one, 1, None, None)
        assert {row["name"]: row["recall"] for row in shown["classes"]} == pytest.approx(recalls(answers, standing))
        assert is_live or shown["totals"]["online_accuracy"] == pytest.approx(share(answers, truths))
        assert sorted(filter(None, one.answered)) == sorted(Counter(standing.values()).values())
        assert one.blind.accuracy() == pytest.approx(share(truths, standing))


def test_after_a_merge_the_learner_reads_a_few_parts_at_a_time_and_the_dashboard_does_not_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(overview_module, "_PARTS_AT_ONCE", 12)
    found, answers, _, standing = checkpoints(is_live=True)
    make_run(tmp_path, finished=False)
    overview, served, behind = Overview.up_to_date(tmp_path), RunView(tmp_path), []
    for number, tables in enumerate([*found, *[dict.fromkeys(SCHEMAS, ())] * 8], 1):
        commit(tmp_path, overview, number, tables)
        behind.append(overview.is_behind)
        assert served.figures(None)["totals"]["images"] == 80 * min(number, 6)
    assert (behind[:6], behind[-1]) == ([False] * 3 + [True] * 3, False)  # A plain rename reads nothing again.
    for totals in (figures(overview, 1, None, None)["totals"], served.figures(None)["totals"]):
        assert totals["observed_accuracy"] == pytest.approx(share(answers, standing))


def test_a_row_of_the_renames_own_tick_has_the_new_name(tmp_path):
    tables = stream(["a", "a"], ["a", "a"]) | {"truth": []}
    actions = rows("tick action subject new_name", (1, "rename", "a", "b"))
    assert list(make_run(tmp_path, actions=actions, **tables).summary()["per_class"]) == ["a", "b"]


def test_the_manuals_sql_gives_todays_names(tmp_path, monkeypatch):
    found, answers, _, _ = checkpoints(is_live=True)
    manual = (Path(__file__).parents[3] / "docs/guides/analysis.md").read_text(encoding="utf-8")
    for tables in found:
        for table in ("predictions", "actions"):
            add_part(tmp_path, table, tables[table])
    monkeypatch.chdir(tmp_path)
    with duckdb.connect() as connection:
        assert dict(connection.execute(re.search(r"```sql\n(.*?)```", manual, re.DOTALL)[1]).fetchall()) == answers
