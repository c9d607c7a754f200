"""Sweeps with real workers: resuming, failing, stopping and being killed."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import lookback
from lookback import producers
from tests.support import write_idx

SAMPLE = Path(producers.__file__).with_name("sample")
GRID: dict[str, Any] = {
    "seeds": 2,
    "settings": {"limit": 640, "delay": "exponential:mean=2", "budget": 0.5},
    "grid": {"strategy": ["er", "edr"]},
}
TROUBLE = """
import os, pathlib, signal, time, lookback

class Trouble(lookback.Strategy):
    def __init__(self, kind="none"):
        self.kind = kind

    def select(self, pool, n):
        here = pathlib.Path(__file__)
        if here.with_name("calm").exists():
            return range(n)
        if self.kind == "raise":
            raise RuntimeError("no luck")
        if self.kind == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.kind == "dawdle":
            here.with_name(f"{os.getpid()}.pid").touch()
            time.sleep(0.2)
        return range(n)
"""


def statuses(sweep: lookback.Sweep) -> list[str]:
    return [cell.status for cell in sweep.cells]


def written_at(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def wait_for(condition: Callable[[], object]) -> None:
    while not condition():  # Pytest's timeout bounds this.
        time.sleep(0.02)


def trouble_grid(folder: Path, kinds: list[str], limit: int) -> Path:
    (folder / "trouble.py").write_text(TROUBLE)
    (folder / "grid.toml").write_text(f"""
        [settings]
        limit = {limit}
        batch = 8
        model.classifier = "linear"
        delay = "none"
        strategy = "{folder}/trouble.py:Trouble"
        [grid]
        strategy_options.kind = {kinds}
    """)
    return folder / "grid.toml"


def start(grid: Path, out: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "lookback", "sweep", str(grid), "--out", str(out), "--jobs", "1"]
    return subprocess.Popen(
        command, cwd=grid.parent, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory: pytest.TempPathFactory) -> lookback.Sweep:
    return lookback.sweep(GRID, tmp_path_factory.mktemp("sweep"), jobs=2)


@pytest.fixture
def folder(finished: lookback.Sweep, tmp_path: Path) -> Path:
    return Path(shutil.copytree(finished.path, tmp_path / "moved"))


def test_a_cell_is_the_run_that_its_settings_give_alone(finished: lookback.Sweep, tmp_path: Path) -> None:
    assert [(cell.values["strategy"], cell.seed) for cell in finished.cells] == [
        ("er", 0),
        ("er", 1),
        ("edr", 0),
        ("edr", 1),
    ]
    alone = lookback.run(**GRID["settings"], strategy="edr", seed=1, out=tmp_path)
    assert finished.cells[3].run.table("predictions").equals(alone.table("predictions"))
    assert finished.cells[3].summary == alone.summary()


def test_cells_of_one_seed_see_the_same_stream(finished: lookback.Sweep) -> None:
    er_0, er_1, edr_0, _ = (cell.run.table("labels").select(["id", "time", "delay_s"]) for cell in finished.cells)
    assert er_0.equals(edr_0)
    assert not er_0["id"].equals(er_1["id"])
    assert len(er_0["delay_s"].unique()) > 600
    assert set(er_0["delay_s"].to_pylist()) != set(er_1["delay_s"].to_pylist())


def test_the_command_reuses_finished_runs_and_prints_the_comparison(folder: Path, tmp_path: Path) -> None:
    (tmp_path / "grid.toml").write_text(
        '[settings]\nlimit = 640\ndelay = "exponential:mean=2"\n[grid]\nstrategy = ["er", "edr", "rer"]'
    )
    before = written_at(folder / "runs")
    flags = ["--seeds", "0-1", "--set", "budget=0.5", "--only", "strategy=er", "--only", "strategy=edr"]
    command = [sys.executable, "-m", "lookback", "sweep", "grid.toml", "--out", str(folder), *flags]
    lines = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.splitlines()
    assert written_at(folder / "runs") == before

    sweep = lookback.open_sweep(folder)
    mean, pair = sweep.means().to_pylist()[0], sweep.paired().to_pylist()[0]
    assert lines[2].split()[:5] == ["er", "2", f"{100 * mean['mean']:.2f}", "±", f"{100 * mean['sd']:.2f}"]
    assert lines[7].split()[:4] == ["edr", "2", f"{100 * pair['difference']:+.2f}", f"{100 * pair['low']:+.2f}"]
    assert lines[-1] == f"4 done, 0 failed, 0 pending. Results are in {folder}"


def test_a_subset_keeps_the_rest_unless_the_settings_changed(folder: Path, caplog: pytest.LogCaptureFixture) -> None:
    assert statuses(lookback.sweep(GRID, folder, seeds=[1], only={"strategy": ["edr"]})) == ["done"] * 4
    before = written_at(folder / "runs")
    assert "no longer" not in caplog.text
    other = lookback.sweep(GRID, folder, seeds=[1], only={"strategy": ["edr"]}, settings={"limit": 64})
    assert [cell.summary["images"] for cell in other.cells] == [64]
    assert "no longer include 3 finished runs: their settings, data or plug-in code" in caplog.text
    assert statuses(lookback.sweep(GRID, folder)) == ["done"] * 4
    assert before.items() < written_at(folder / "runs").items()


def test_another_grid_says_what_it_leaves_out(folder: Path, caplog: pytest.LogCaptureFixture) -> None:
    assert statuses(lookback.sweep({"seeds": 2, "settings": GRID["settings"]}, folder)) == ["done"] * 2
    assert "no longer include 2 finished runs: this grid does not list" in caplog.text


def test_a_lost_run_or_result_is_made_again_and_other_files_stay(folder: Path, finished: lookback.Sweep) -> None:
    cells = lookback.open_sweep(folder).cells
    shutil.rmtree(cells[0].path)
    (folder / "results" / f"{cells[1].path.name}.json").write_text("")
    notes = [folder / "notes.txt", folder / "results" / "notes.txt", cells[1].path / "notes.txt"]
    for path in notes:
        path.write_text("mine")
    again = lookback.sweep(GRID, folder, jobs=1)
    assert [cell.summary for cell in again.cells] == [cell.summary for cell in finished.cells]
    assert again.cells[0].run.finished
    assert [path.read_text() for path in notes] == ["mine"] * 3


@pytest.mark.slow
def test_data_runs_again_when_changed_but_not_when_moved(tmp_path: Path) -> None:
    def sweep(data: Path) -> Path:
        grid = {"settings": {"data": "mine", "limit": 64}}
        [cell] = lookback.sweep(grid, tmp_path / "sweep", data={"mine": data}).cells
        assert cell.status == "done"
        return cell.path

    first, copy = sweep(SAMPLE), Path(shutil.copytree(SAMPLE, tmp_path / "copy"))
    assert sweep(copy) == first
    labels = copy / "train-labels-idx1-ubyte.gz"
    content = gzip.decompress(labels.read_bytes())
    labels.write_bytes(gzip.compress(content[:-1] + bytes([(content[-1] + 1) % 10])))
    assert sweep(copy) != first
    assert lookback.open_run(first).finished


@pytest.mark.slow
def test_a_subset_keeps_cells_on_other_data_and_drops_those_on_changed_data(tmp_path: Path) -> None:
    def sweep(name: str, strategies: list[str]) -> list[tuple[str, str, int]]:
        grid = {"grid": {"data": ["a", "b"], "strategy": ["er", "edr"]}}
        only = {"data": [name], "strategy": strategies}
        table = lookback.sweep(grid, tmp_path / "sweep", jobs=1, only=only, data={name: tmp_path / name}).table()
        return [(row.get("data", name), row["strategy"], row["images"]) for row in table.to_pylist()]

    write_idx(tmp_path / "a", train=12)
    write_idx(tmp_path / "b", train=18)
    sweep("a", ["er", "edr"])
    assert sweep("b", ["er", "edr"]) == [("a", "er", 12), ("a", "edr", 12), ("b", "er", 18), ("b", "edr", 18)]
    write_idx(tmp_path / "a", train=24)
    assert sweep("a", ["edr"]) == [("a", "edr", 24), ("b", "er", 18), ("b", "edr", 18)]


def test_a_folder_of_other_files_is_refused(tmp_path: Path) -> None:
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(lookback.LookbackError, match="other files"):
        lookback.sweep(GRID, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.slow
def test_an_exception_and_a_killed_worker_fail_only_their_runs(tmp_path: Path) -> None:
    grid, out = trouble_grid(tmp_path, ["raise", "die", "none"], limit=64), tmp_path / "sweep"
    process = start(grid, out)
    printed, logged = process.communicate()
    assert (process.returncode, statuses(lookback.open_sweep(out))) == (1, ["failed", "failed", "done"])
    assert "kind=raise seed=0: RuntimeError: no luck" in printed
    assert "kind=die seed=0: Its worker was killed" in printed
    assert "Traceback" not in logged

    (tmp_path / "calm").touch()
    assert statuses(lookback.sweep(grid, out, jobs=1)) == ["done"] * 3


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_saves_and_leaves_no_process(tmp_path: Path, send: Callable[[int, int], None], number: int) -> None:
    grid, out = trouble_grid(tmp_path, ["dawdle", "none"], limit=2400), tmp_path / "sweep"
    with start(grid, out) as process:
        wait_for(lambda: any(tmp_path.glob("*.pid")) or process.poll())
        try:
            with pytest.raises(lookback.LookbackError, match="Another sweep is running"):
                lookback.sweep(grid, out)
        finally:
            send(process.pid, number)
        printed, logged = process.communicate()
    assert process.returncode == 0
    assert "0 done, 0 failed, 2 pending" in printed
    assert "Traceback" not in logged
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert 0 < lookback.open_sweep(out).cells[0].run.table("predictions").num_rows < 2400


@pytest.mark.slow
def test_a_killed_sweeps_worker_saves_and_the_sweep_resumes(tmp_path: Path) -> None:
    grid, out = trouble_grid(tmp_path, ["dawdle", "none"], limit=2400), tmp_path / "sweep"
    with start(grid, out) as process:
        wait_for(lambda: any(tmp_path.glob("*.pid")) or process.poll())
        process.kill()
        process.communicate()  # Returns when the worker, which shares the pipes, has left too.
    assert 0 < lookback.open_sweep(out).cells[0].run.table("predictions").num_rows < 2400

    (tmp_path / "calm").touch()
    resumed, whole = (cell.run.table("predictions") for cell in lookback.sweep(grid, out, jobs=1).cells)
    assert resumed.equals(whole)
