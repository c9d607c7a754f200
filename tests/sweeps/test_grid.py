"""Reading a grid, and refusing a bad one before anything runs."""

from pathlib import Path
from statistics import fmean
from typing import Any

import pytest

import lookback
from lookback._sweeps.grid import load_grid, parse_seeds
from lookback.producers.datasets.load import load_dataset
from lookback.producers.injector.delays import Delays
from lookback.producers.replay.plan import make_plan

READY = sorted(path.stem for path in Path(lookback.__file__).with_name("_sweeps").joinpath("grids").glob("*.toml"))


@pytest.mark.parametrize(
    "text", ["[grid]\npool.size = [1, 2]", '[grid]\n"pool.size" = [1, 2]', "[grid.pool]\nsize = [1, 2]"]
)
def test_keys_may_be_dotted_or_nested(tmp_path: Path, text: str) -> None:
    (tmp_path / "grid.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    grid = load_grid(tmp_path / "grid.toml")
    assert [grid.settings(values, 0).pool.size for values in grid.combinations()] == [1, 2]


@pytest.mark.parametrize(
    ("given", "seeds"),
    [(2, [0, 1]), ("2", [0, 1]), ([2], [2]), ("2-2", [2]), ("4, 1-2,2", [1, 2, 4]), (range(3, 5), [3, 4])],
)
def test_seeds_are_a_count_or_a_list(given: Any, seeds: list[int]) -> None:
    assert parse_seeds(given) == seeds


@pytest.mark.parametrize("given", [0, -1, True, 1.5, "", "x", "3-1", [], [-1], ["1"], 10**30])
def test_other_seeds_are_refused(given: Any) -> None:
    with pytest.raises(lookback.LookbackError, match="The seeds cannot be"):
        parse_seeds(given)


@pytest.mark.parametrize("name", READY)
def test_every_cell_of_a_ready_grid_has_settings_of_its_own(name: str) -> None:
    grid = load_grid(name)
    assert (
        len({grid.settings(values, 0).model_dump_json() for values in grid.combinations()})
        == len(grid.combinations())
        > 1
    )


def test_the_papers_grid_is_table_1() -> None:
    grid = load_grid("paper")
    assert (grid.shared, len(grid.combinations()), len(grid.seeds)) == ({"preset": "table1"}, 3 * 6, 31)


def test_flags_fix_point_and_narrow_a_grid(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LOOKBACK_SEED", "9")
    monkeypatch.setenv("LOOKBACK_LIMIT", "9")
    grid = (
        load_grid("paper").fixing({"strategy": "er"}).reading({"mnist": Path("here")}).narrowed({"data": ["mnist"]}, 2)
    )
    assert (grid.combinations(), grid.seeds) == ([{"data": "mnist"}], [0, 1])
    settings = grid.settings({"data": "mnist"}, 1)
    assert (settings.data, settings.strategy, settings.seed, settings.limit) == ("here", "er", 1, None)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ("papr", {}, "There is no grid 'papr'.*paper"),
        ({}, {}, "is empty"),
        ({"strategy": ["er"]}, {}, "'strategy' at its top"),
        ({"grid": ["er"]}, {}, r"Write \[grid\]"),
        ({"grid": {"seeds": 3}}, {}, "Move that line to the top"),
        ({"grid": {"seed": [1, 2]}}, {}, "cannot set 'seed'"),
        ({"settings": {"broker": "local"}}, {}, "cannot set 'broker'"),
        ({"grid": {"strategy": "er"}}, {}, "square brackets"),
        ({"grid": {"strategy": []}}, {}, "square brackets"),
        ({"settings": {"batch": 1}, "grid": {"batch": [1, 2]}}, {}, "under both"),
        ({"seeds": 1000, "grid": {"batch": range(1, 1001)}}, {}, "1,000,000 runs"),
        ({"grid": {"pool.sise": [1]}}, {}, "Did you mean 'pool.size'"),
        ({"grid": {"batch": [1, 0]}}, {}, "batch=0: Setting batch"),
        ({"grid": {"strategy": ["er", "edt"]}}, {}, "no strategy 'edt'"),
        ({"grid": {"ask.share": [0.1], "ask.choose": ["auto", "best"]}}, {}, "no chooser 'best'"),
        ({"grid": {"ask.choose": ["auto", "random"]}}, {}, "Without ask.share"),
        ({"grid": {"delay": ["none", "fixed:soon"]}}, {}, "delay=fixed:soon"),
        ({"grid": {"data": ["sample", "nowhere"]}}, {}, "no folder or file nowhere"),
        ({"grid": {"holdout": [0, 0.1]}}, {}, "has a test split"),
        ({"grid": {"budget": [1, "10/s"]}}, {}, "budget=1 and with budget=10/s would be the same run"),
        ("paper", {"data": {"mnsit": "here"}}, "no data named 'mnsit'"),
        ("paper", {"only": {"budget": [1]}}, "does not vary 'budget'"),
        ("paper", {"only": {"strategy": ["edt"]}}, "has no strategy 'edt'"),
        ("delays", {"jobs": 0}, "1 or more"),
    ],
)
def test_a_bad_grid_is_refused_whole(tmp_path: Path, grid: Any, options: dict[str, Any], message: str) -> None:
    with pytest.raises(lookback.LookbackError, match=message):
        lookback.sweep(grid, tmp_path / "sweep", **options)
    assert not (tmp_path / "sweep").exists()


def test_the_delays_grids_labels_mostly_come_within_their_task() -> None:
    grid = load_grid("delays")
    for delay in grid.axes["delay"]:
        settings = grid.settings({"delay": delay}, 0)
        plan = make_plan(load_dataset(settings), settings)
        delays = Delays(settings, plan.ticks)
        truths = [truth for tick in range(plan.task_ends[0]) for truth in plan.truth(tick)]
        assert fmean(plan.ticks.at(delays.due(truth)) < plan.task_ends[0] for truth in truths) > 0.7
