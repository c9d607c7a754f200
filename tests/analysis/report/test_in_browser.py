"""The page of a real run in a real browser. Its numbers are checked against the Parquet files."""

import re
from collections import Counter
from pathlib import Path

import pytest

from lookback.analysis.report.report import write_report
from tests.analysis.report.expected_page import Expected, unfamiliar
from tests.analysis.report.factory_run import CLASSES, PHOTOS, make_runs

DESKTOP, PHONE = 1280, 375

_CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
_SVG = "image => atob(image.currentSrc.split(',')[1])"
_CONTRAST = r"""selector => {
    const light = color => color.match(/[\d.]+/g).slice(0, 3).map(value => (value / 255) ** 2.2)
        .reduce((sum, value, at) => sum + value * [0.2126, 0.7152, 0.0722][at], 0.05);
    const style = getComputedStyle(document.querySelector(selector));
    const behind = style.backgroundColor.endsWith(', 0)') ? getComputedStyle(document.body) : style;
    return light(style.color) / light(behind.backgroundColor);
}"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    found = {}
    for name, run in make_runs(folder := tmp_path_factory.mktemp("factory")).items():
        write_report([run], folder / "report.html")
        found[name] = (folder / "report.html").read_text(encoding="utf-8"), Expected(run)
    return found


def show(page, html, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(html)


def cells(page, table):
    return page.locator(f"[data-table={table}] tbody tr:visible").evaluate_all(_CELLS)


def as_text(rows):
    return [[str(value) for value in row] for row in rows]


def test_every_number_is_the_one_in_the_parquet_files(page, reports):
    for state, (html, expected) in reports.items():
        for width in (DESKTOP, PHONE):
            show(page, html, width)
            check_numbers(page, expected)
            assert ("This run is not finished" in page.inner_text("main")) == (state == "interrupted")
            assert page.evaluate("document.documentElement.scrollWidth") == width


def check_numbers(page, expected):
    for fold in page.locator(".fold summary").all():
        fold.press("Enter")

    lead = [re.findall(r"\d+(?:\.\d+)?%?", text) for text in page.locator(".answer p").all_inner_texts()]
    assert lead == as_text(expected.lead())
    assert "cannot be trusted" in page.locator(".answer p").last.inner_text()
    assert page.locator(".headlines dd").all_inner_texts() == expected.headlines()
    for name, rows in expected.tables().items():
        assert rows, name
        assert sorted(cells(page, name)) == sorted(as_text(rows)), name

    headings = page.locator("[data-table=confusion-matrix] thead th + th")
    answers = headings.evaluate_all("cells => cells.map(cell => cell.ariaLabel)")
    matrix = cells(page, "confusion-matrix")
    assert [row[0] for row in matrix] == CLASSES
    assert len(set(headings.all_inner_texts())) == len(answers)
    counts = {(name, answer): int(n) for name, *row in matrix for answer, n in zip(answers, row, strict=True) if n}
    assert counts == expected.pairs

    ends = {(kind, end): int(count) for kind, end, count in cells(page, "inputs")}
    assert ends.items() >= expected.inputs().items()
    totals = Counter()
    for (kind, _), count in ends.items():
        totals[kind] += count
    assert (totals["Images"], totals["Examples"]) == (PHOTOS + 1, len(expected.labeled))
    assert totals["Labels"] == len(Path(expected.about["settings"]["labels"]).read_text().splitlines()) - 1

    text = page.inner_text("main")
    assert f"accounts for {totals['Images']} images and {totals['Labels']} labels" in text
    assert "{} images. That is {} of".format(*unfamiliar(expected.images)) in text


def test_the_page_serves_a_phone_a_keyboard_and_dark_mode(page, reports):
    show(page, reports["finished"][0], PHONE)
    for image in page.locator("img").all():
        points = float(re.search(r'width="([\d.]+)pt"', image.evaluate(_SVG))[1])
        assert 10 * image.bounding_box()["width"] / points >= 12, "A chart's 10-point text needs 12 pixels."
    assert "Not trusted" in page.locator("[data-chart=estimated-accuracy] img").evaluate(_SVG)

    stops = page.locator("a, summary, .scroll:visible").count()
    for _ in range(stops):
        page.keyboard.press("Tab")
        page.evaluate("document.activeElement.dataset.outline = getComputedStyle(document.activeElement).outlineStyle")
    assert page.locator("[data-outline=solid]").count() == stops
    page.locator("[data-table=confusion-matrix] .scroll").press("ArrowRight")
    page.wait_for_function("() => document.activeElement.scrollLeft > 0")

    for selector in ("p", "figcaption", "a", ".warning", "td", "tbody th"):
        page.emulate_media(color_scheme="light")
        assert page.evaluate(_CONTRAST, selector) < 1 / 4.5
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(_CONTRAST, selector) > 4.5
    assert "invert" in page.locator("img").first.evaluate("image => getComputedStyle(image).filter")
