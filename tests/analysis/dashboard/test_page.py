"""The page in a real browser. DuckDB computes each expected figure from the Parquet files, with no code of ours."""

import json
import re
import shutil
from datetime import UTC, datetime

import duckdb
import pytest
from playwright.sync_api import expect

from lookback.core import times
from tests.analysis.dashboard.plant import CAMERAS, CLASSES, dashboard, run_plant
from tests.analysis.folders import add_part, make_run, rows, stream

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
VIEWS = """
CREATE VIEW standing AS FROM labels QUALIFY revision = max(revision) OVER (PARTITION BY id);
CREATE VIEW images AS SELECT p.*, s.label, s.revision, coalesce(p.predicted = s.label, false) AS is_right
FROM predictions p LEFT JOIN standing s USING (id);
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One replay, as it was when it was interrupted and when it had gone on to its end."""
    folder = tmp_path_factory.mktemp("plant")
    interrupted = shutil.copytree(run_plant(folder / "finished", stop_at_tick=60), folder / "interrupted")
    return {"interrupted": interrupted, "finished": run_plant(folder / "finished")}


def database(folder):
    connection = duckdb.connect()
    for table in ("predictions", "labels", "truth", "metrics", "updates", "rejected", "expired", "alerts"):
        files = f"read_parquet('{folder}/{table}/*.parquet', filename = true, file_row_number = true)"
        connection.execute(f"CREATE TABLE {table} AS FROM {files} ORDER BY filename, file_row_number")
    connection.execute(VIEWS)
    return lambda query, *values: connection.execute(query, values).fetchall()


def percent(part, whole=1):
    """JavaScript rounds a half up, and Python to the even digit."""
    return f"{100 * (part / whole) + 1e-9:.1f}%" if whole and part is not None else "n/a"


def texts(page, selector):
    """For each match, the text of each child that has any."""
    script = "all => all.map(one => [...one.children].map(child => child.textContent).filter(Boolean))"
    return page.locator(selector).evaluate_all(script)


def all_pages(page, route, selector):
    """Presses Enter on `Older` until the list ends."""
    found, place = [], page.locator(f"#{route}-pager .place")
    older = page.locator(f"#{route}-pager").get_by_role("button", name="Older")
    while True:
        expect(place).to_have_text(re.compile(f"^{len(found) + 1} to"))
        found += texts(page, selector)
        if older.get_attribute("aria-disabled") == "true":
            return found
        older.press("Enter")


def assert_nothing_is_cut(page):
    script = """() => [...document.querySelectorAll("html, main *:not(option, select, .uplot, .u-wrap, .u-wrap *)")]
        .filter((one) => one.clientWidth && (one.scrollWidth > one.clientWidth + 1 || one.title))
        .map((one) => one.outerHTML.slice(0, 99))"""
    assert page.evaluate(script) == []


@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_each_figure_equals_one_computed_from_the_tables(runs, page, state):
    ask = database(runs[state])
    with dashboard(runs[state]) as address:
        for size, scheme in ((DESKTOP, "light"), (PHONE, "dark")):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            page.goto(address)
            expect(page.locator("#about")).to_contain_text(f"{state} replay")
            check_headlines(page, ask)
            check_sources(page, ask)
            check_classes(page, ask)
            check_charts(page, ask)
            check_lists(page, ask, is_whole=(size == PHONE) == (state == "interrupted"))
            assert_nothing_is_cut(page)
            color = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (int(re.search(r"\d+", color)[0]) < 50) == (scheme == "dark")
            page.locator("#recent-images button").first.press("Enter")
            expect(page.locator("#why-facts")).to_contain_text(ask("SELECT last(id) FROM predictions")[0][0])
            assert_nothing_is_cut(page)


def check_headlines(page, ask):
    ((images, labeled, right, unanswered, scored),) = ask(
        "SELECT count(*), count(label), count_if(is_right), count_if(predicted IS NULL),"
        " count(label) FILTER (predicted IS NOT NULL) FROM images"
    )
    ((unlearned, archived, repeated),) = ask("SELECT last(unlearned), last(archived), sum(repeated) FROM metrics")
    ((truths, true),) = ask("SELECT count(label), count_if(label = predicted) FROM truth JOIN predictions USING (id)")
    assert 0 < scored < labeled < 0.7 * images
    expected = {
        "images": images,
        "labeled": labeled,
        "waiting": images - labeled,
        "observed_accuracy": percent(right, labeled),
        "online-note": f"{percent(true, truths)} against the truth",
        "answered-note": f"counts {labeled - scored} unanswered as wrong; {percent(right, scored)} without them",
        "unanswered": unanswered,
        "unanswered-note": f"{unanswered} before any class was known",
        "unused": f"{unlearned} label{'s' * (unlearned != 1)} not learned; {archived} archived",
        "repeated": repeated,
        **{table: ask(f"SELECT count(*) FROM {table}")[0][0] for table in ("updates", "rejected", "expired")},
    }
    for name, value in expected.items():
        expect(page.locator(f"#{name}")).to_have_text(str(value), timeout=20_000)
    ((estimate,),) = ask("SELECT avg(estimate) FROM (FROM predictions ORDER BY time DESC LIMIT 256)")
    assert page.inner_text("#estimate").startswith(f"{percent(estimate)} ±")
    ((median_s, most_s),) = ask(
        "SELECT quantile_disc(delay_s, 0.5), quantile_disc(delay_s, 0.9) FROM labels WHERE revision = 0"
    )
    said = re.fullmatch(r".*within (\d+) s, and 90% within (\d+) s\.", page.inner_text("#delay-note"))
    assert median_s <= int(said[1]) <= 1.2 * median_s and most_s <= int(said[2]) <= 1.2 * most_s


def check_sources(page, ask):
    expect(page.locator("#sources article")).to_have_count(3)
    for camera in CAMERAS:
        ((images, labeled, right, unfamiliar, judged),) = ask(
            "SELECT count(*), count(label), count_if(is_right), count_if(novelty > 0.95), count(novelty)"
            " FROM images WHERE source = ?",
            camera,
        )
        last = "(FROM images WHERE source = ? AND {} IS NOT NULL ORDER BY time DESC LIMIT 50)"
        (lately_right,) = ask(f"SELECT count_if(is_right), count(label) FROM {last.format('revision')}", camera)
        (lately_new,) = ask(f"SELECT count_if(novelty > 0.95), count(*) FROM {last.format('novelty')}", camera)
        own = f"#sources article:has(h3:text-is({json.dumps(camera)}))"
        assert texts(page, f"{own} dl div") == [
            ["Images", str(images), f"{labeled} labeled"],
            ["Accuracy", percent(right, labeled), "{} right of the last {}".format(*lately_right)],
            ["Unfamiliar", percent(unfamiliar, judged), *["{} of the last {}".format(*lately_new)] * bool(judged)],
        ]
        newest = ask("SELECT id FROM images WHERE source = ? ORDER BY time DESC LIMIT 4", camera)
        shown = page.locator(f"{own} button:has(img)").evaluate_all("all => all.map(one => one.dataset.key)")
        assert shown == [id_ for (id_,) in newest]


def check_classes(page, ask):
    page.get_by_role("button", name="Show all classes").press("Enter")
    found = ask("SELECT label, count_if(is_right), count(*) FROM images WHERE label IS NOT NULL GROUP BY 1 ORDER BY 1")
    assert len(found) == len(CLASSES)
    assert sorted(texts(page, "#classes tr:has(td)")) == [[name, percent(right, n), str(n)] for name, right, n in found]


def check_charts(page, ask):
    """Five steps from its start, each chart's legend has the values of that bucket."""
    width_s = 30 if page.inner_text("#span option:first-child").startswith("1 h") else 5
    bucket = f"epoch(time)::BIGINT // {width_s}"
    sixth = f"FROM images WHERE {bucket} = (SELECT min({bucket}) + 5 FROM images)"
    ((images, labeled, right, estimate),) = ask(
        f"SELECT count(*), count(label), count_if(is_right), avg(estimate) {sixth}"
    )
    legends = {}
    for chart in ("accuracy", "mix"):
        page.locator(f"#{chart}-chart").press("Home")
        for _ in range(5):
            page.keyboard.press("ArrowRight")
        legends[chart] = {row[0]: row[-1] for row in texts(page, f"#{chart}-chart .u-series")}
    assert legends["accuracy"]["Labels still out"] == percent(images - labeled, images)
    assert legends["accuracy"]["Measured"] == percent(right, labeled)
    assert legends["accuracy"]["Estimated ± past error"] == percent(estimate)
    answers = dict(ask(f"SELECT predicted, count(*) {sixth} GROUP BY 1"))
    shares = {name: share for name, share in legends["mix"].items() if name in CLASSES}
    assert len(shares) == 10 and shares == {name: percent(answers.get(name, 0), images) for name in shares}


def check_lists(page, ask, is_whole):
    newest = ask("SELECT predicted, confidence, id FROM images ORDER BY time DESC LIMIT 12")
    assert texts(page, "#recent-images button") == [[answer, percent(share), id_] for answer, share, id_ in newest]
    wrong = ask("SELECT predicted, 'is ' || label, id, revision FROM images WHERE predicted <> label")
    assert {revision for *_, revision in wrong} == {0, 1}
    expect(page.locator("#mistakes-count")).to_contain_text(f"{len(wrong)} images")
    reasons = ask("SELECT reason, kind, count(*)::TEXT FROM rejected GROUP BY ALL")
    assert sorted(texts(page, "#reasons tr:has(td)")) == sorted(map(list, reasons))
    if is_whole:
        assert sorted(all_pages(page, "mistakes", "#recent-mistakes button")) == sorted([*row[:3]] for row in wrong)
        page.wait_for_function("() => [...document.querySelectorAll('#recent-mistakes img')].at(-1)?.naturalWidth")
        rejected = ask("SELECT id, kind, detail FROM rejected")
        assert sorted(all_pages(page, "rejections", "#rejections tr:has(td)")) == sorted(map(list, rejected))
    else:
        page.select_option("#mistakes-class", name := wrong[0][1].removeprefix("is "))
        expect(page.locator("#mistakes-count")).to_contain_text(name)
        own = [[*row[:3]] for row in wrong if row[1] == wrong[0][1]]
        assert sorted(texts(page, "#recent-mistakes button")) == sorted(own)


def beat(folder, ago_s=0, **fields):
    """Leaves a learner's heartbeat. It is dated a little ahead, so that a slow test does not find it silent."""
    own = {"stage": "learner", "process": "host:1", "state": "running", "live": True, "on_kafka": False, "lag": None}
    own |= {"time": times.now() + (4 - ago_s) * times.SECOND, "started": 0, "counts": {}, "rates": {}, "positions": []}
    gauges = {"estimated_accuracy": 0.94, "estimate_error": 0.02}
    (folder / ".status.json").write_text(json.dumps({"format": 1, "beats": [own | {"gauges": gauges} | fields]}))


def test_the_page_says_what_is_wrong_with_a_live_run(tmp_path, page):
    tables = stream(["a"] * 4, [None, "a", "b", None], ["north", "north", "south", "south"]) | {"truth": []}
    for row, label, novelty in zip(tables["predictions"], tables["labels"], (None, 0.5, 0.96, 1), strict=True):
        row |= {"novelty": novelty, "unknown": novelty == 1, "time": 0}
        label |= {"predicted": row["predicted"], "image_time": 0}
    day = datetime(2024, 5, 6, 12, tzinfo=UTC)
    columns = "number time source kind detail"
    tables["alerts"] = rows(columns, (1, day, None, "silent", "No image."), (2, day, "south", "dark", "<b>Dark</b>."))
    tables["alert_ends"] = rows(columns, (1, day, None, "silent", "An image came."))
    tables["metrics"] = rows("time images evicted unlearned archived estimate_trusted", (0, 4, 0, 2400, 0, False))
    settings = {"live": True, "output": {"thumbnails": False}, "archive": {"size": 0}}
    make_run(tmp_path, finished=False, settings=settings, **tables)
    add_part(tmp_path, "rejected", rows("id kind reason detail", *[(n, "image", "undecodable", "Cut.") for n in "xy"]))
    add_part(tmp_path, "predictions", [{"id": "x", "predicted": "a", "time": 0}])
    with dashboard(tmp_path) as address:
        page.set_viewport_size(PHONE)
        page.route("**/status?", lambda route: (beat(tmp_path, **heard), route.continue_()))
        heard = {}
        page.goto(address)
        for name, text in {
            "about": "Live,",
            "estimate": "94.0% ± 2.0",
            "unused": "2,400 labels not learned",
            "unanswered-note": "1 before any class was known; 1 unknown",
            "novelty-note": "66.7% over the whole run",
            "accuracy-chart": "Estimate not trusted",
            "alerts-note": "1 open, and 1 ended.",
            "sources-note": "1 image came with no source.",
            "recent-mistakes": "No picturebis a2",
            "mistakes-note": "output.thumbnails is off",
            "mended": "1 of the rejected",
        }.items():
            expect(page.locator(f"#{name}")).to_contain_text(text, timeout=20_000)
        assert texts(page, "#rejections tr:has(td)") == [["y", "image", "Cut."]]
        is_open, ended = texts(page, "#alerts tr:has(td)")
        assert is_open[1:] == ["south", "dark: <b>Dark</b>.", "Open"] and ended[3].endswith("An image came.")
        assert texts(page, "#sources article")[0][:2] == ["south", "Alert: dark (1 in all)"]
        assert texts(page, "#sources article.alerted dl div")[::2] == [
            ["Images", "2", "2 labeled, 1 unknown"],
            ["Unfamiliar", "100.0%", "2 of the last 2"],
        ]

        heard = {"problems": ["The folder is gone."], "estimate_doubt": "The camera south is dark."}
        expect(page.locator("#warnings")).to_contain_text("The folder is gone.")
        expect(page.locator("#stages .bad")).to_have_text("impaired")
        expect(page.locator("#lead")).to_have_text(re.compile(r"^\D*Cannot be trustedThe camera south is dark\.$"))
        assert_nothing_is_cut(page)

        heard = {"ago_s": 60}
        expect(page.locator("#about")).to_contain_text("Not running,")
        expect(page.locator("#alerts")).to_contain_text("Open when the learner last ran")
        page.unroute_all(behavior="wait")
