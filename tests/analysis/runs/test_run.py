"""The reader: odd paths, damaged files, and the summary that it prints."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lookback import run as replay
from lookback.analysis.runs.run import Run
from lookback.analysis.terminal.run import describe
from lookback.core.errors import LookbackError
from lookback.core.formats.tables import SCHEMAS
from lookback.learner.storage import parts
from tests.analysis.folders import add_part, make_run, make_sweep, stream, worked

PART = "part-00000001.parquet"


def lookback(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, "-m", "lookback", *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["a b", 'it\'s "so"', "a[b]", "a*", "a?", "label=cat", "a\\[b]"])
def test_any_folder_name_is_read_as_written(tmp_path: Path, name: str) -> None:
    make_run(tmp_path / "ab", **stream(["x"], ["x"]))  # What the name would match as a pattern.
    run = make_run(tmp_path / name, **worked())
    assert (run.summary()["images"], run.summary()["online_accuracy"]) == (8, 5 / 8)
    assert run.table("predictions")["id"].to_pylist() == list("abcdefgh")


def test_reading_leaves_nothing_behind(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    run = make_run(Path("run"), settings={"seed": 7}, **worked())
    before = sorted(tmp_path.rglob("*"))
    assert (run.summary()["finished"], run.finished, run.settings["seed"]) == (True, True, 7)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("table", SCHEMAS)
def test_a_truncated_part_of_any_table_is_named(tmp_path: Path, table: str) -> None:
    run = make_run(tmp_path, **worked())
    part = max((tmp_path / table).iterdir())
    part.write_bytes(part.read_bytes()[:-20])
    for read in (run.summary, lambda: run.table(table)):
        with pytest.raises(LookbackError, match=re.escape(f"{part} is damaged")):
            read()


def test_a_part_with_a_sound_footer_and_damaged_pages_is_named(tmp_path: Path) -> None:
    run, part = make_run(tmp_path, **worked()), tmp_path / "predictions" / PART
    data = part.read_bytes()
    part.write_bytes(data[:4] + b"\xff" * 60 + data[64:])
    for read in (run.summary, lambda: run.table("predictions")):
        with pytest.raises(LookbackError, match=re.escape(f"{part} is damaged")):
            read()


@pytest.fixture
def replayed(tmp_path: Path) -> Run:
    return replay(limit=64, delay="none", out=tmp_path)


def test_one_flipped_bit_is_named(replayed: Run) -> None:
    part = max((replayed.path / "labels").iterdir())
    file = pq.read_metadata(part)
    losses = file.row_group(0).column(file.schema.names.index("loss"))
    data = bytearray(part.read_bytes())
    data[losses.data_page_offset - 1] ^= 1  # Among the values of a column that no measure reads.
    part.write_bytes(data)
    with pytest.raises(LookbackError, match=re.escape(f"{part} is damaged")):
        replayed.summary()


def test_a_lost_or_copied_part_is_noticed(replayed: Run, caplog: pytest.LogCaptureFixture) -> None:
    part = max((replayed.path / "truth").iterdir())
    rows = pq.read_metadata(part).num_rows
    copy = Path(shutil.copy(part, part.with_name("copy.parquet")))
    replayed.summary()
    assert f"truth has {64 + rows} rows, and the run wrote 64" in caplog.text
    copy.unlink()
    part.unlink()
    with pytest.raises(LookbackError, match=f"truth has {64 - rows} rows, and the run wrote 64, so a part is missing"):
        replayed.summary()


def test_a_foreign_part_is_named(tmp_path: Path) -> None:
    run = make_run(tmp_path)
    pq.write_table(pa.table({"id": ["a"], "label": ["cat"]}), tmp_path / "truth" / "mine.parquet")
    with pytest.raises(LookbackError, match=r"mine\.parquet is damaged \(it has no column correct\)"):
        run.summary()


def test_a_lost_table_is_named(tmp_path: Path) -> None:
    run = make_run(tmp_path, **worked())
    shutil.rmtree(tmp_path / "labels")
    with pytest.raises(LookbackError, match="labels is missing"):
        run.summary()


def test_mistaken_arguments_are_explained(tmp_path: Path) -> None:
    with pytest.raises(LookbackError, match="not a run folder"):
        Run(tmp_path)
    run = make_run(tmp_path)
    with pytest.raises(LookbackError, match="Choose from: predictions"):
        run.table("prediction")
    with pytest.raises(LookbackError, match="at least one image"):
        run.windows(0)


def test_the_text_shows_online_beside_blind_and_holdout(tmp_path: Path) -> None:
    text = describe(make_run(tmp_path, **worked()))
    for line in (r"Online accuracy +62.5%", r"Blind baseline +37.5%", r"Holdout accuracy +60.0%"):
        assert re.search(line, text)
    assert "undecodable 2, bad_json 1" in text
    assert text.endswith(f"Results are in {tmp_path}")


def test_the_text_of_an_unfinished_run_says_how_to_go_on(tmp_path: Path) -> None:
    text = describe(make_run(tmp_path, finished=False, **worked()))
    assert "Holdout accuracy" not in text
    assert text.endswith("again resumes it.")


def test_the_text_explains_images_with_no_answer_and_a_missing_holdout(tmp_path: Path) -> None:
    text = describe(make_run(tmp_path, **stream(["a", "a", "a"], [None, None, "a"])))
    assert re.search(r"Unanswered +2 ", text)
    assert "--holdout 0.2" in text


def test_names_cannot_drive_the_terminal(tmp_path: Path) -> None:
    names = ["\x1b[2J", "[bold]a\nb", "\u202e\x9b"]
    text = describe(make_run(tmp_path, **stream(names, [None] * 3, names)))
    assert text.replace("\n", "").isprintable()
    assert text.count(r"\x1b[2J") == text.count(r"[bold]a\nb") == 2


def test_the_command_prints_json_or_exits_2(tmp_path: Path) -> None:
    run = make_run(tmp_path, **worked())
    assert json.loads(lookback("summary", tmp_path, "--json").stdout) == run.summary()
    (tmp_path / "labels" / PART).write_bytes(b"")
    failed = lookback("summary", tmp_path)
    assert (failed.returncode, failed.stdout) == (2, "")
    assert failed.stderr.startswith(f"Error: {tmp_path / 'labels' / PART} is damaged")


def test_the_summary_imports_nothing_heavy(tmp_path: Path) -> None:
    make_run(tmp_path, **worked())
    script = (
        "import sys; from lookback.cli.reports import print_summary; print_summary(sys.argv[1]); "
        "print(sys.modules.keys() & {'matplotlib', 'pandas', 'scipy', 'torch'})"
    )
    printed = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert printed.stdout.endswith("set()\n")


def test_an_unfinished_run_names_a_lost_part_unless_it_is_about_to_appear(tmp_path: Path) -> None:
    tables = stream(["a"] * 4, ["a"] * 4)
    run = make_run(tmp_path, finished=False, **{table: rows[:3] for table, rows in tables.items()})
    add_part(tmp_path, "labels", tables["labels"][3:])
    lost = tmp_path / "truth" / add_part(tmp_path, "predictions", tables["predictions"][3:]).name
    with pytest.raises(LookbackError, match=re.escape(f"{lost} is missing: there is no truth for 1 labeled image")):
        run.summary()
    parts.stage(tmp_path, f"truth/{lost.name}", pa.Table.from_pylist(tables["truth"][3:], SCHEMAS["truth"]))
    assert run.summary()["images"] == 4


@pytest.mark.parametrize("table", ["predictions", "labels", "updates"])
def test_an_unfinished_runs_metrics_show_that_rows_are_lost(tmp_path: Path, table: str) -> None:
    metrics = [{"tick": 0, "images": 8, "labels": 6, "updates": 2}]
    run = make_run(tmp_path, finished=False, **worked() | {"metrics": metrics})
    run.summary()
    (tmp_path / table / PART).unlink()
    with pytest.raises(LookbackError, match=re.escape(f"{tmp_path / table / PART} is missing")):
        run.summary()


def test_the_text_tells_expired_labels_from_waiting_images(tmp_path: Path) -> None:
    tables = stream(["a"], [None]) | {"labels": [], "expired": [{"id": "other", "kind": "label"}]}
    text = describe(make_run(tmp_path, **tables))
    assert re.search(r"Waiting +1 +images with no label when the replay ended\nExpired +1 +labels that met no", text)


def test_the_summary_of_a_sweep_points_to_the_report(tmp_path: Path) -> None:
    assert (
        f"is a sweep, not one run. Use `lookback report {tmp_path}`"
        in lookback("summary", make_sweep(tmp_path, [])).stderr
    )
