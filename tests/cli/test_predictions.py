"""`lookback predictions`, on run folders that are written row by row or by a real run."""

import contextlib
import csv
import json
import subprocess
import threading
from pathlib import Path

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from lookback.analysis.feed import predictions as reading
from lookback.analysis.feed import table
from lookback.analysis.feed.lines import FORMATS
from lookback.analysis.feed.output_file import open_output
from lookback.analysis.feed.table import TableFeed
from lookback.cli import predictions as cli
from lookback.core.errors import LookbackError
from lookback.core.formats import parts as listing
from lookback.core.formats.parts import part_name, part_paths
from lookback.core.formats.run_file import write_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.core.times import SECOND
from lookback.learner.storage import parts
from tests import support
from tests.analysis.folders import add_part, make_run, rows

ODD = ["é.jpg", "=1+1.jpg", 'a,"b"\nc', " @x", "-1", "+1"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(table, "_BATCH_ROWS", 2)
    monkeypatch.setattr(cli, "set_up_logging", lambda *_: None)


@pytest.fixture
def run(tmp_path):
    """`cta` was renamed to `cat` at tick 2, and has since become another class's name."""
    predicted = rows(
        "id tick time source predicted confidence novelty unknown",
        ("a", 0, 0, None, None, None, None, False),
        ("b", 1, SECOND, "north", "cta", 0.5, 0.25, False),
        ("c", 2, 2 * SECOND, "south", "cta", 0.75, 0.5, False),
        ("d", 3, 3 * SECOND, "north", None, None, 0.99, True),
        ("e", 4, 4 * SECOND, "north", "cat", 1.0, 0.1, False),
    )
    labels = rows(
        "id tick label revision", ("a", 1, "cta", 0), ("b", 1, "dog", 0), ("c", 2, "dog", 0), ("b", 3, "owl", 1),
        ("c", 4, None, 1),
    )  # fmt: skip
    actions = rows("tick action subject new_name", (2, "rename", "cta", "cat"))
    return make_run(tmp_path / "run", False, predictions=predicted, labels=labels, actions=actions).path


def call(*args):
    return CliRunner().invoke(cli.commands, list(map(str, args)), catch_exceptions=False)


def printed(*args):
    return [json.loads(line) for line in call(*args, "--json").stdout_bytes.splitlines()]


def in_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_each_row_has_todays_class_names_and_the_standing_label(run):
    found = printed(run)
    assert [(row["predicted"], row["label"]) for row in found] == [
        (None, "cat"), ("cat", "owl"), ("cta", None), (None, None), ("cat", None),
    ]  # fmt: skip
    assert found[3] == {
        "id": "d", "time": "1970-01-01T00:00:03.000000Z", "source": "north", "predicted": None, "confidence": None,
        "novelty": 0.99, "unknown": True, "model_version": None, "label": None, "position": 3,
    }  # fmt: skip
    assert call(run).stdout.splitlines()[:3:2] == [
        ",".join(found[3]),
        '"b","1970-01-01T00:00:01.000000Z","north","cat",0.5,0.25,false,,"owl",1',
    ]


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        (["--source=north"], "bde"),
        (["--source=", "--source=south"], "ac"),
        (["--class=cat"], "be"),
        (["--since=1970-01-01T00:00:01Z", "--until=1970-01-01T00:00:03Z"], "bc"),
        (["--novelty-above=0.25"], "cd"),
        (["--after=2"], "de"),
        (["--since=1h"], ""),
    ],
)
def test_filters(run, flags, ids):
    assert [(row["id"], row["position"]) for row in printed(run, *flags)] == [(i, "abcde".index(i)) for i in ids]
    assert ("No prediction fits" in call(run, *flags).stderr) == (not ids)


def test_text_stays_text_in_a_spreadsheet_and_exact_in_json(tmp_path):
    odd = [{"id": text, "tick": 0, "time": 0, "source": text, "predicted": text} for text in ODD]
    run = make_run(tmp_path / "run", predictions=odd).path
    call(run, "--out", out := tmp_path / "out.csv")
    assert out.read_bytes().startswith(b"\xef\xbb\xbfid,")
    for column in ("id", "source", "predicted"):
        assert [row[column] for row in in_csv(out)] == ["é.jpg", "'=1+1.jpg", 'a,"b"\\nc', "' @x", "-1", "'+1"]
        assert [row[column] for row in printed(run)] == ODD


def test_a_run_of_format_1_is_read():
    folder = Path(__file__).parents[1] / "fixtures/format-1/mlp"
    stored = [(row["id"], row["predicted"], None, False) for row in support.rows(folder, "predictions")]
    assert stored
    assert [(row["id"], row["predicted"], row["novelty"], row["unknown"]) for row in printed(folder)] == stored


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_file_that_was_cut_off_anywhere_is_continued(run, tmp_path, name):
    call(run, "--out", out := tmp_path / name)
    whole = out.read_bytes()
    first_end = whole.index(b"\n") + 1
    for length in [0, *range(2 if name == "out.csv" else first_end, len(whole), 31), first_end, len(whole)]:
        out.write_bytes(whole[:length])
        call(run, "--out", out, "--append")
        assert out.read_bytes() == whole


def test_no_file_is_overwritten_or_continued_unless_it_is_this_runs(run, tmp_path):
    other = make_run(tmp_path / "other", predictions=[{"id": "x", "tick": 0, "time": 0}]).path
    call(other, "--out", tmp_path / "other.csv")
    call(run, "--out", tmp_path / "json.csv", "--json")
    (tmp_path / "labels.csv").write_text("file,label\na,0\n")
    (tmp_path / "labels.jsonl").write_text('{"id":"a","label":0}')
    for name in ("other.csv", "json.csv", "labels.csv", "labels.jsonl"):
        before = (tmp_path / name).read_bytes()
        for flags, words in [([], "never overwritten"), (["--append"], "does not end with a prediction")]:
            with pytest.raises(LookbackError, match=words):
                call(run, "--out", tmp_path / name, *flags)
        assert (tmp_path / name).read_bytes() == before
    with open_output(tmp_path / "busy.csv", run, FORMATS["csv"], True), pytest.raises(LookbackError, match="Another"):
        call(run, "--out", tmp_path / "busy.csv", "--append")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--format=xlsx"], "--format csv or"),
        (["--out=a.xlsx"], "End it in .csv"),
        (["--out=absent/a.csv"], "Cannot write absent/a.csv"),
        (["--append"], "Name it with --out"),
        (["--since=yesterday"], "how long ago"),
    ],
)
def test_a_mistake_names_its_remedy(run, flags, words, monkeypatch):
    monkeypatch.chdir(run)
    with pytest.raises(LookbackError, match=words):
        call(run, *flags)


def test_a_finished_run_that_lost_a_part_is_not_passed_off_as_whole(run):
    write_run_file(run, {"finished": True, "rows": {"predictions": 6}})
    with pytest.raises(LookbackError, match="a part is missing"):
        call(run)


def numbered(numbers):
    return pa.Table.from_pylist([{"id": str(n), "tick": n, "time": n} for n in numbers], SCHEMAS["predictions"])


def publish(folder, number):
    parts.stage(folder, name := part_name("predictions", number), numbered(range(3 * number - 3, 3 * number)))
    parts.publish(folder, [name])


def compaction_steps(folder):
    """Merge parts 1 to 4 as `compact` does, and pause after each step."""
    parts.stage(folder, merged := part_name("predictions", 1, 4), numbered(range(12)))
    yield
    for number in (3, 1, 4, 2):
        (folder / part_name("predictions", number)).unlink()
        yield
    parts.publish(folder, [merged])
    yield


@pytest.mark.parametrize("steps_at_a_time", range(1, 7))
@pytest.mark.parametrize("moment", ["between batches", "between listings"])
def test_a_compaction_at_any_moment_neither_hides_nor_repeats_a_row(tmp_path, monkeypatch, steps_at_a_time, moment):
    feed, found, steps = TableFeed(tmp_path, "predictions"), [], compaction_steps(tmp_path)
    publish(tmp_path, 1)
    found += [id_ for _, batch in feed.new_rows() for id_ in batch["id"].to_pylist()]
    for number in range(2, 6):
        publish(tmp_path, number)

    def go_on(count=steps_at_a_time):
        for _ in range(count):
            next(steps, None)

    if moment == "between listings":  # The first listing has a gap, and the compaction ends right after it.
        go_on()
        listed = listing._names
        monkeypatch.setattr(listing, "_names", lambda folder: (listed(folder), go_on(6))[0])
    for _ in range(8):
        with contextlib.suppress(listing.MergingError):
            for first, batch in feed.new_rows():
                assert first == len(found)
                found += batch["id"].to_pylist()
                go_on()
        go_on()
    assert found == list(map(str, range(15)))


def test_an_interrupted_compaction_and_a_replaced_run_are_named(run, monkeypatch):
    following = reading.read_predictions(run, reading.Selection(), 4, threading.Event())
    next(following)
    add_part(run, "actions", rows("tick action subject new_name", (6, "rename", "cat", "lynx")))
    add_part(run, "predictions", rows("id tick time predicted", ("f", 5, 0, "cat")))
    assert [(row["id"], row["predicted"]) for row in next(following)] == [("f", "lynx")]
    write_run_file(run, {"started": "later"})
    with pytest.raises(LookbackError, match="holds another run"):
        next(following)

    monkeypatch.setattr(reading, "_COMPACTION_WAIT_S", 0)
    parts.stage(run, part_name("predictions", 1, 2), numbered([]))
    with pytest.raises(LookbackError, match="If the merge was interrupted"):
        call(run)


@pytest.mark.slow
def test_it_follows_a_real_run_through_a_stop_a_compaction_and_its_own_kill(tmp_path):
    from lookback.learner.storage.compaction import compact

    support.write_idx(data := tmp_path / "data", 640)
    settings = {"data": data, "model__classifier": "mlp", "output__checkpoint": "1ms"}
    folder, out = tmp_path / "run", tmp_path / "out.csv"

    class AfterFewSteps(threading.Event):
        asked = 0

        def is_set(self):
            self.asked += (folder / "run.json").exists()
            return self.asked > 5

    @contextlib.contextmanager
    def following():
        line = [*support.LOOKBACK, "predictions", folder, "--follow", "--append", "--out", out]
        with subprocess.Popen(line, env=support.clean_environment()) as process:
            try:
                yield process
            finally:
                process.kill()

    for _ in range(2):  # Each stop leaves a part.
        support.run_embedded(folder, AfterFewSteps(), **settings)
    so_far = len(support.rows(folder, "predictions"))
    assert 0 < so_far < 640
    with following():
        support.wait_for(lambda: out.exists() and len(in_csv(out)) == so_far, "the rows so far")
    out.write_bytes(out.read_bytes()[:-9])
    with following() as process:
        support.wait_for(lambda: out.read_bytes().endswith(b",%d\n" % (so_far - 1)), "the mended line")
        compact(folder)
        assert len(part_paths(folder, "predictions")) == 2  # The empty one and the merged one.
        support.run_embedded(folder, **settings)
        assert process.wait(60) == 0
    stored = support.rows(folder, "predictions")
    assert [(row["id"], row["predicted"]) for row in in_csv(out)] == [(r["id"], r["predicted"] or "") for r in stored]
    assert len(stored) == 640
