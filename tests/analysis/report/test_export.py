"""What an export leaves in its folder, and how names fare in its figures and in LaTeX."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookback.analysis.report.export import LISTING
from lookback.analysis.report.page import Column, Table
from lookback.analysis.report.report import write_report
from lookback.analysis.report.table_formats import as_latex
from lookback.analysis.text import told_apart
from tests.analysis.folders import make_run, stream, worked
from tests.analysis.report.test_report import contents, drawn

pytestmark = pytest.mark.usefixtures("undrawn")

LONG = [f"surface defect / weld seam type {number:02d} on the outer housing" for number in range(40)]


@pytest.fixture
def export(tmp_path):
    runs = {"rich": worked(), "plain": stream(["a"], ["a"])}
    paths = {name: make_run(tmp_path / name, **tables).path for name, tables in runs.items()}

    def export(*names, to="out"):
        return write_report([paths[name] for name in names], tmp_path / "report.html", tmp_path / to)[-1]

    return export


def listing(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def test_an_export_leaves_nothing_of_the_last_one(export, tmp_path):
    export("plain", to="fresh")
    for earlier in (["rich"], ["rich", "plain"]):
        export(*earlier)
        assert "did not write" not in export("plain")
        assert listing(tmp_path / "out") == listing(tmp_path / "fresh")


def test_files_of_the_user_stay_and_are_named_if_they_could_mislead(export, tmp_path):
    out = tmp_path / "out"
    export("rich")
    (out / "notes.csv").write_text("mine")
    (out / "holdout.tex").write_text("edited")
    assert f"1 file that this export did not write, such as {out / 'holdout.tex'}" in export("plain")
    assert {"notes.csv", "holdout.tex", "holdout.csv"} & listing(out) == {"notes.csv", "holdout.tex"}


def test_an_export_without_a_listing_is_warned_of_and_kept(export, tmp_path):
    export("rich")
    (tmp_path / "out" / LISTING).write_text("damaged")
    assert "did not write" in export("plain")
    assert "holdout.csv" in listing(tmp_path / "out")


def test_nothing_outside_the_folder_is_removed(export, tmp_path):
    export("rich", to="other")
    export("plain")
    listed = json.loads((tmp_path / "other" / LISTING).read_text())
    (tmp_path / "out" / LISTING).write_text(json.dumps({f"../other/{name}": one for name, one in listed.items()}))
    export("plain")
    assert listing(tmp_path / "other") == {*listed, LISTING}


def test_long_names_stay_apart_in_figures(tmp_path):
    cameras = [f"factory-hall-north/line-{number % 3}/inspection-camera-overhead" for number in range(40)]
    _, charts = contents(make_run(tmp_path, **stream(LONG, LONG, cameras)))
    matrix, legend = drawn(charts["confusion-matrix"]), drawn(charts["accuracy-by-source"]).get_legend()
    for labels in (matrix.get_xticklabels(), matrix.get_yticklabels()):
        assert [f"type {number:02d}" in label.get_text() for number, label in enumerate(labels)] == [True] * 40
    assert [f"line-{number}" in text.get_text() for number, text in enumerate(legend.texts)] == [True] * 3


@given(st.lists(st.text("ab…", max_size=30), unique=True, max_size=8))
def test_no_two_shortened_names_are_alike(names):
    short = told_apart(names, 9)
    assert len(set(short)) == len(names)
    assert all(len(name) <= len("123456789 (8)") for name in short)


def test_latex_wraps_long_names_and_breaks_between_pages():
    columns = [Column("class", "Class"), Column("images", "Images", "count")]
    text = as_latex(Table("", "", columns, [{"class": f'{name} "a--b" {name}', "images": 1} for name in LONG]))
    assert text.count(r"\begin{tabular}{p{40em}r}") == text.count(r"\end{tabular}") == 2
    assert text.count(r"\texttt{\char34}a-{}-\allowbreak{}b") == 40


def test_latex_splits_a_wide_table_and_repeats_its_names():
    columns = [Column("name", "Name"), *(Column("share", f"Measure {number:02d}", "share") for number in range(12))]
    text = as_latex(Table("", "", columns, [{"name": "north", "share": 0.5}]))
    assert (text.count(r"\begin{tabular}{lrrrrrr}"), text.count("north"), text.count("50.0")) == (2, 2, 12)
