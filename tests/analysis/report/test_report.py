"""The report, read back as a person or their tools would read it."""

import base64
import csv
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from PIL import Image

from lookback.analysis.report import chart_style
from lookback.analysis.report.comparison import compare_runs
from lookback.analysis.report.page import Chart, Column, Table
from lookback.analysis.report.report import write_report
from lookback.analysis.report.run_page import report_run
from lookback.analysis.report.sweep_page import report_sweep
from lookback.analysis.report.table_formats import as_csv, as_latex, as_markdown
from lookback.analysis.runs.run import Run
from lookback.analysis.sweeps.filter import select
from lookback.analysis.sweeps.sweep import Sweep
from lookback.analysis.terminal.sweep import describe
from lookback.core.errors import LookbackError
from tests.analysis.folders import make_run, make_sweep, stream, worked

ODD_NAMES = ["<script>x</script>", "=cmd()", "$a_b$", "a|b", r"\input{x}", r"$\nope$", "_a_ & [b](c)", "-1", "猫"]
QUEUE = "queue:p=0.4,d=100"


class Html(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.tags: set[str] = set()
        self.texts: list[str] = []
        self.links: list[str] = []
        self.feed(source)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, Any]]) -> None:
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "srcset", "href") and value[:1] != "#"]

    def handle_data(self, data: str) -> None:
        self.texts.append(data.strip())


def report(folders: list[Path], out: Path, **options: Any) -> Html:
    write_report(folders, out / "report.html", **options)
    return Html((out / "report.html").read_text(encoding="utf-8"))


def svg_texts(svg: bytes) -> set[str | None]:
    return {element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")}


def read_csv(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def contents(run: Run) -> tuple[dict[str, Table], dict[str, Chart]]:
    items = list(report_run(run, "").page.items())
    return {i.name: i for i in items if isinstance(i, Table)}, {i.name: i for i in items if isinstance(i, Chart)}


def drawn(chart: Chart) -> Any:
    chart.draw(axes := Figure().add_subplot())
    return axes


def test_a_run_page_leads_with_the_answer_and_needs_no_other_file(tmp_path: Path) -> None:
    page = report([make_run(tmp_path / "run", **worked()).path], tmp_path)
    assert page.text.index("predicted 62.5% of 8 images correctly") < page.text.index("Accuracy over time")
    assert "33.3% of the examples" in page.text
    assert len(page.links) == 2 * 6  # Each chart is drawn wide and narrow.
    assert all(link.startswith("data:image/svg+xml;base64,") for link in page.links)
    assert {"Task 0", "Task 2", "Blind baseline"} <= svg_texts(base64.b64decode(page.links[1].partition(",")[2]))


def test_the_charts_and_tables_hold_the_worked_numbers(tmp_path: Path) -> None:
    tables, charts = contents(make_run(tmp_path, **worked()))
    task_matrix = [[0.8, 0.1, 0], [0.9, 0.7, 0.2], [0.4, 0.5, 0.9]]
    np.testing.assert_allclose(drawn(charts["task-matrix"]).images[0].get_array(), task_matrix)
    confusion = [[1 / 2, 0, 1 / 4, 0, 1 / 4], [1 / 3, 2 / 3, 0, 0, 0], [0] * 5, [0, 0, 0, 1, 0]]
    np.testing.assert_allclose(drawn(charts["confusion-matrix"]).images[0].get_array(), confusion)
    heights = [bar.get_height() for bar in drawn(charts["delay-distribution"]).patches]
    assert {place: height for place, height in enumerate(heights) if height} == dict.fromkeys([0, 10, 20, 30, 39], 0.2)
    assert [tables["delays"].rows[0][key] for key in ("at_once", "median_s", "longest_s")] == [0.2, 4, 8]
    assert [row["count"] for row in tables["inputs"].rows] == [5, 2, 1, 2, 5, 2, 1, 1, 0, 1, 4, 3, 1, 1, 0]
    assert [list(line.get_ydata()) for line in drawn(charts["pool-size"]).lines] == [[2, 1], [2, 3]]


def test_the_pool_is_drawn_only_while_a_replay_learns(tmp_path: Path) -> None:
    tables = worked()
    tables["metrics"].append({"tick": 10**8, "pool_size": 1})
    _, charts = contents(make_run(tmp_path, **tables))
    assert list(drawn(charts["pool-size"]).lines[0].get_ydata()) == [2, 1]


def test_a_delay_of_a_year_gets_a_logarithmic_axis(tmp_path: Path) -> None:
    tables = stream(["a"] * 3, ["a"] * 3)
    tables["labels"][2]["delay_s"] = 365 * 86_400
    found, charts = contents(make_run(tmp_path, **tables))
    axes = drawn(charts["delay-distribution"])
    assert axes.get_xscale() == "log"
    assert [axes.patches[place].get_height() for place in (0, -1)] == [2 / 3, 1 / 3]
    assert found["delays"].columns[-1].show(found["delays"].rows[0]) == "365 d"


@pytest.mark.parametrize(
    ("finished", "tables", "expected"),
    [
        (False, {}, "No image has been predicted."),
        (True, stream(["a"], ["a"]), "Only one class occurs"),
        (False, {"predictions": stream(["a"], [None])["predictions"]}, "no label to score them by"),
        (False, worked() | {"holdout": worked()["holdout"][:4]}, "unknown until it ends"),
    ],
    ids=["empty", "one class", "no labels", "unfinished"],
)
@pytest.mark.usefixtures("undrawn")
def test_a_thin_run_gives_a_readable_page(tmp_path: Path, finished: bool, tables: Any, expected: str) -> None:
    page = report([make_run(tmp_path / "run", finished, **tables).path], tmp_path)
    assert expected in page.text
    assert ("not finished" in page.text) != finished
    assert not re.search(r"\b(None|nan)\b", page.text)


def test_many_classes_and_sources_stay_small(tmp_path: Path) -> None:
    classes = [f"class-{number % 1000}" for number in range(3000)]
    answers = ["class-0" if name == "class-777" else name for name in classes]
    run = make_run(tmp_path / "run", **stream(classes, answers, [f"camera-{number}" for number in range(3000)]))
    page = report([run.path], tmp_path)
    assert "Show all 1,000 rows" in page.text
    assert "Show all 3,000 rows" in page.text
    assert {*classes, "camera-2777"} <= set(page.texts)
    assert (tmp_path / "report.html").stat().st_size < 1_500_000


@pytest.fixture(scope="module")
def odd(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("odd")
    names = [*ODD_NAMES, "a\x00\nb"]
    report([make_run(folder / "<b>", **stream(names, names[::-1], names[1:] + names[:1])).path], folder, export=folder)
    return folder


def test_names_stay_text_on_the_page(odd: Path) -> None:
    page = Html((odd / "report.html").read_text(encoding="utf-8"))
    assert {*ODD_NAMES, r"a\x00\nb", "Run <b>"} <= set(page.texts)
    assert not page.tags & {"script", "b"}


def test_names_stay_text_in_figures(odd: Path) -> None:
    assert set(ODD_NAMES) <= svg_texts((odd / "confusion-matrix.svg").read_bytes())
    assert "$a_b$" in svg_texts((odd / "accuracy-by-source.svg").read_bytes())
    with Image.open(odd / "confusion-matrix.png") as picture:
        assert picture.width > 1000


def test_names_stay_text_in_csv(odd: Path) -> None:
    names = {row["class"] for row in read_csv(odd / "classes.csv")}
    assert names == {*ODD_NAMES, "'=cmd()", r"a\x00\nb"} - {"=cmd()"}


def test_csv_quotes_text_and_spells_out_only_what_could_mislead() -> None:
    names = ["007", "NULL", 'a"b', "x\u200cy\xa0z", "a\u202eb\n", None]
    table = Table("", "", [Column("class", ""), Column("share", "")], [{"class": n, "share": 0.5} for n in names])
    fields = ['"007"', '"NULL"', '"a""b"', '"x\u200cy\xa0z"', r'"a\u202eb\n"', ""]
    assert as_csv(table).splitlines() == ['"class","share"', *(f"{field},0.5" for field in fields)]


def test_names_stay_text_in_markdown(odd: Path) -> None:
    page = Html(MarkdownIt().enable("table").render((odd / "classes.md").read_text(encoding="utf-8")))
    assert set(ODD_NAMES) <= set(page.texts)
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}


def test_names_stay_text_in_latex(odd: Path) -> None:
    names = {line.partition(" & ")[0] for line in (odd / "classes.tex").read_text(encoding="utf-8").splitlines()}
    assert {r"\$a\_b\$", r"a\textbar{}b", r"\textbackslash{}input\{x\}", r"\_a\_ \& {[}b{]}(c)"} <= names


@pytest.mark.usefixtures("undrawn")
def test_several_runs_are_ranked_and_told_apart(tmp_path: Path) -> None:
    worse = make_run(tmp_path / "a" / "run", False, {"strategy": "er"}, **stream(["x", "y"], ["x", "x"]))
    better = make_run(
        tmp_path / "b" / "run", True, {"strategy": "rer", "data": "mnist"}, **stream(["x", "y"], ["x", "y"])
    )
    page = report([worse.path, better.path, better.path], tmp_path)
    assert "both runs answered, accuracy on arrival is 100.0% for b/run and 50.0% for a/run." in page.text
    assert "a/run is not finished" in page.text
    assert "These runs differ in data, so" in page.text
    assert {"2 runs", "er", "rer"} <= set(page.texts)


def test_every_setting_that_changes_the_stream_is_warned_of(tmp_path: Path) -> None:
    unlike = {"seed": 1, "holdout": 0.1, "delay": "fixed", "delay_options": {"delay": 1}, "budget": "2"}
    tasks = {"size": 1, "classes": [["x"]], "evaluations": 2}
    runs = [make_run(tmp_path / "a"), make_run(tmp_path / "b", True, unlike | {"tasks": tasks})]
    (warning,) = compare_runs(runs).warnings
    assert warning.count(" and ") == 1
    named = warning.removeprefix("These runs differ in ").removesuffix(", so they did not face the same stream.")
    assert set(re.split(", | and ", named)) == {
        "seed",
        "holdout",
        "delay",
        "delay_options.delay",
        "tasks.size",
        "tasks.classes",
    }


@pytest.fixture(scope="module")
def sweep(tmp_path_factory: pytest.TempPathFactory) -> Path:
    outcomes: dict[tuple[str, str], list[int | str | None]] = {
        (QUEUE, "er"): [2, 3, 4],
        (QUEUE, "edr"): [7, 9, 8],
        ("none", "er"): [9, "<The disk is full.>", None],
        ("none", "edr"): [8, None, None],
    }
    cells = [
        ({"data": "mnist", "delay": delay, "strategy": strategy}, seed, outcome)
        for (delay, strategy), found in outcomes.items()
        for seed, outcome in enumerate(found)
    ]
    return make_sweep(tmp_path_factory.mktemp("sweep"), cells)


@pytest.mark.usefixtures("undrawn")
def test_a_sweep_page_gives_paired_differences_and_names_failures(sweep: Path, tmp_path: Path) -> None:
    page = report([sweep], tmp_path)
    # The differences are 50, 60 and 40 points: 50 ± 4.303 * 10 / √3.
    assert "edr leads with 80.0% online accuracy, 50.0 points above er (95% interval 25.2 to 74.8)." in page.text
    assert "er leads with 90.0% online accuracy, ahead of edr at 80.0%, on too few seeds" in page.text
    assert "<The disk is full.>" in page.texts
    assert "Pending, and left out: 3 of 12 runs" in page.text
    assert len(page.links) == 2 * 4


@pytest.mark.usefixtures("undrawn")
def test_where_narrows_a_sweep_and_figures_keep_their_names(sweep: Path, tmp_path: Path) -> None:
    where = [f"delay={QUEUE}", "strategy=edr,er", "data=mnist", "seed=0,1"]
    report([sweep], tmp_path, export=tmp_path, where=where, baseline="edr")
    assert {path.name for path in tmp_path.glob("*.png")} == {
        f"accuracy-{name}_data-mnist_delay-queue-p-0.4-d-100.png" for name in ("over-time", "against-updates")
    }
    (pair,) = read_csv(tmp_path / "paired-online-accuracy.csv")
    assert (pair["strategy"], pair["pairs"], float(pair["difference"])) == ("er", "2", pytest.approx(-0.55))
    assert [float(row["online_accuracy"]) for row in read_csv(tmp_path / "means.csv")] == pytest.approx([0.25, 0.8])


def test_means_export_as_a_paper_prints_them(sweep: Path, tmp_path: Path) -> None:
    report([sweep], tmp_path, export=tmp_path, where=[f"delay={QUEUE}", "strategy=edr"])
    latex = (tmp_path / "mean-and-sd.tex").read_text(encoding="utf-8")
    assert r"edr & 3 & 80.00 $\pm$ 10.00 &" in latex
    assert latex.startswith("% Mean ± standard deviation, in percent. All runs have data = mnist;")
    assert r"\begin{tabular}{llrrr}" in latex
    assert read_csv(tmp_path / "mean-and-sd.csv")[0]["online_accuracy_percent_mean_and_sd"] == "80.00 ± 10.00"
    assert {"setting": "budget", "value": "1"} in read_csv(tmp_path / "settings.csv")
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.pdf")] == [b"%PDF"] * 2


def test_a_lead_over_fewer_seeds_says_so(tmp_path: Path) -> None:
    outcomes = {"er": [5, 6, 9], "edr": [6, 8]}
    cells = [({"strategy": name}, seed, right) for name, found in outcomes.items() for seed, right in enumerate(found)]
    (answer,) = report_sweep(select(make_sweep(tmp_path, cells), []), None).answer
    assert "On the 2 seeds that they share, edr leads with 70.0% online accuracy, 15.0 points above er (" in answer


def test_a_strategy_keeps_its_colour_whatever_else_is_drawn() -> None:
    pens = chart_style.pens(["mine.py:Rule", "er", "edr-top"])
    assert pens["er"] == chart_style.pens(["rer", "er"])["er"]
    assert len(set(pens.values())) == 3


@pytest.mark.parametrize(
    ("grid", "lines"), [([{"budget": 0.25}, {"budget": 1}], ["0.25", "1"]), ([{}], ["Mean"])], ids=["budget", "seeds"]
)
def test_without_a_strategy_axis_lines_are_the_last_axis(tmp_path: Path, grid: Any, lines: list[str]) -> None:
    page = report_sweep(select(make_sweep(tmp_path, [(values, 0, 5) for values in grid]), []), None)
    chart = next(item for item in page.items() if isinstance(item, Chart) and item.name == "accuracy-over-time")
    assert [text.get_text() for text in drawn(chart).get_legend().texts] == lines


def test_a_sweep_with_no_finished_run_says_so(tmp_path: Path) -> None:
    folder = make_sweep(tmp_path, [({"strategy": "er"}, 0, None), ({"strategy": "edr"}, 0, "It broke.")])
    assert {"No run of this sweep has finished.", "It broke."} <= set(report([folder], tmp_path).texts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": ["strategy"]}, "takes SETTING=VALUE"),
        ({"where": ["budget=1"]}, "Choose one of: delay, strategy, data, seed"),
        ({"where": ["strategy=er,rer"]}, "No run has strategy 'rer'"),
        ({"baseline": "rer"}, "not among the runs compared: er, edr"),
    ],
)
def test_a_mistaken_choice_is_explained(sweep: Path, tmp_path: Path, options: Any, message: str) -> None:
    with pytest.raises(LookbackError, match=message):
        report([sweep], tmp_path, **options)


def test_mistaken_paths_are_explained(sweep: Path, tmp_path: Path) -> None:
    run = make_run(tmp_path / "run").path
    with pytest.raises(LookbackError, match="Name it alone"):
        report([run, sweep], tmp_path)
    with pytest.raises(LookbackError, match="is not a sweep"):
        report([run], tmp_path, where=["seed=0"])
    with pytest.raises(LookbackError, match="names the page to write"):
        write_report([run], run / "run.json")
    with pytest.raises(LookbackError, match="Cannot write"):
        report([run], run / "run.json")


def points(chart: Chart) -> list[list[float]]:
    return drawn(chart).lines[0].get_xydata().tolist()


def test_a_window_is_drawn_at_its_middle_and_updates_get_the_accuracy_so_far(tmp_path: Path) -> None:
    runs = [make_run(tmp_path / name, **stream(["a"] * 160, ["a"] * 128 + ["b"] * 32)) for name in "xy"]
    for page in (report_run(runs[0], "").page, compare_runs(runs)):
        charts = {item.name: item for item in page.items() if isinstance(item, Chart)}
        assert points(charts["accuracy-over-time"]) == [[64, 1], [144, 0]]
        assert points(charts["accuracy-against-updates"]) == [[127, 1], [159, 0.8]]
    assert page.answer[1] == "x and y tie."


def test_the_pool_is_drawn_when_it_was_measured(tmp_path: Path) -> None:
    metrics = [{"tick": 0, "pool_size": 5}, {"tick": 10, "pool_size": 7}]
    _, charts = contents(make_run(tmp_path, settings={"tick": "1s"}, **stream(["a"] * 14, ["a"] * 14), metrics=metrics))
    assert points(charts["pool-size"]) == [[9, 5], [13, 7]]


def test_the_task_matrix_names_each_tasks_classes(tmp_path: Path) -> None:
    tables, charts = contents(make_run(tmp_path, **worked()))
    assert [row["classes"] for row in tables["tasks"].rows] == ["cat, dog", "fox", "owl"]
    assert drawn(charts["task-matrix"]).get_yticklabels()[0].get_text() == "0 (cat, dog)"


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"labels": [{"id": "0", "label": "a", "delay_s": 9, "revision": 0, "tick": 90}]}, "after those 200 ms.*tick="),
        ({"labels": [], "expired": [{"id": "0", "kind": "label"}]}, "after the wait was over.*tick="),
        ({"labels": []}, "no label came"),
        ({}, "Raise the budget"),
    ],
)
def test_a_run_that_never_learned_says_why(tmp_path: Path, tables: Any, cause: str) -> None:
    page = report_run(make_run(tmp_path, **stream(["a", "b"], [None, None]) | tables), "").page
    assert re.match(f"The model never learned: .*{cause}", page.warnings[0])


def test_an_interval_is_one_column_in_print_and_two_in_csv() -> None:
    columns = [Column("name", "Name"), Column("low", "95%", "difference", until="high")]
    table = Table("", "In points. -->", columns, [{"name": "er-2b", "low": -0.01, "high": 0.02}])
    assert r"er-2b & $-$1.00 to +2.00 \\" in as_latex(table)
    assert as_markdown(table).splitlines()[::4] == ["<!-- In points. --&gt; -->", "| er-2b | -1.00 to +2.00 |"]
    assert as_csv(table).splitlines() == ['"name","low","high"', '"er-2b",-0.01,0.02']


def sweep_page(folder: Path, axis: str, outcomes: dict[Any, Any], *where: str) -> Any:
    return report_sweep(
        select(make_sweep(folder, [({axis: v}, 0, right) for v, right in outcomes.items()]), where), None
    )


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ({1: 4, 3: 6}, "alpha = 3 leads with 60.0% online accuracy, ahead of alpha = 1 at 40.0%"),
        ({1: 6, 2: 4, 3: 6}, "alpha = 1 and alpha = 3 tie at 60.0% online accuracy. alpha = 2 is last, at 40.0%."),
        ({1: 0, 3: 6}, "The blind baseline does at least as well as alpha = 1 (0.0% against 0.0%)."),
    ],
)
def test_a_sweeps_answer_names_values_ties_and_blind_losses(tmp_path: Path, outcomes: Any, expected: str) -> None:
    assert expected in sweep_page(tmp_path, "alpha", outcomes).answer[0]


def test_accuracy_is_drawn_against_a_number_in_any_spelling(tmp_path: Path) -> None:
    page = sweep_page(tmp_path, "budget", {1: 8, 0.25: 3, 0.5: 6}, "budget=1.0,.25")
    chart = next(item for item in page.items() if isinstance(item, Chart))
    assert (chart.name, points(chart)) == ("accuracy-against-budget", [[0.25, 0.3], [1, 0.8]])
    assert "strategy = edr" in page.subtitle
    assert "budget" not in page.subtitle


def test_a_failed_baseline_is_explained(tmp_path: Path) -> None:
    items = list(sweep_page(tmp_path, "strategy", {"er": "It broke.", "edr": 5}).items())
    assert any(str(item).startswith("No pair for 1 run, as the baseline's run (strategy = er)") for item in items)
    assert next(i for i in items if isinstance(i, Table) and i.name == "failed").rows[0]["details"] == "results/0.json"
    text = describe(Sweep(tmp_path))
    assert "no run of the baseline, strategy = er, has finished" in text
    assert f"Details are in {tmp_path}/results/0.json" in text


def test_a_damaged_or_deleted_run_of_a_sweep_has_a_remedy(tmp_path: Path) -> None:
    run = make_sweep(tmp_path, [({}, 0, 5)]) / "runs" / "0"
    max((run / "labels").iterdir()).write_bytes(b"")
    with pytest.raises(LookbackError, match=re.escape(f"delete {run} and run the sweep again")):
        report([tmp_path], tmp_path)
    shutil.rmtree(run)
    with pytest.raises(LookbackError, match=r"is gone.*run the sweep again"):
        report([tmp_path], tmp_path)
