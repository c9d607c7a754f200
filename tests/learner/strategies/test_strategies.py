"""Checks that every built-in strategy shares, each one's rule by hand, and what a strategy changes in a run."""

import math
import sqlite3
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import pytest

import lookback
from lookback.core.formats.tables import SelectionRow, UpdateRow
from lookback.core.settings.loading import load_settings
from lookback.core.settings.schema import Settings
from lookback.core.times import SECOND, Ticks
from lookback.learner.archive.archive import Archive
from lookback.learner.model.model import Model
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.storage.rows import Rows
from lookback.learner.strategies.base import Candidates, Strategy
from lookback.learner.strategies.built_in import built_in_strategies, make_strategy
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.pool import Example, Pool, unpack_examples
from lookback.learner.training.trainer import Trainer

YEAR_S = 365 * 86_400
NOW = 2 * YEAR_S * SECOND
BUILT_IN = list(built_in_strategies(Settings()))


def settings_of(name: str, **more: Any) -> Settings:
    return load_settings({"strategy": name, **more}, variables=False)


def strategy_of(name: str, **edr: str) -> Strategy:
    return make_strategy(settings_of(name, edr=edr))


def tiny_model() -> Model:
    model = Model(Settings())
    model.encoder.encode_file(b"P5\n2 2\n255\n\0\0\0\0", 0)
    for label in "ab":
        model.classes.add(label)
    return model


def examples(ages_s: Sequence[float], losses: Sequence[float] = (), margins: Sequence[float] = ()) -> list[Example]:
    losses, margins = losses or [1] * len(ages_s), margins or [0] * len(ages_s)
    return [
        Example(str(at), bytes([at] * 4), at % 2, NOW - round(age_s * SECOND), loss, margin)
        for at, (age_s, loss, margin) in enumerate(zip(ages_s, losses, margins, strict=True))
    ]


def candidates(held: Sequence[Example], seed: int = 0, pool: Pool | None = None) -> Candidates:
    pool = Pool() if pool is None else pool
    pool.add(held)
    return Candidates(pool, tiny_model(), [bytes(4)], NOW, np.random.default_rng(seed))


def mixed(size: int) -> list[Example]:
    """With ties in age and with losses of zero."""
    rng = np.random.default_rng(size)
    return examples(rng.integers(5, size=size).tolist(), rng.integers(3, size=size).tolist())


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("method", ["select", "evict"])
class TestEveryStrategy:
    @pytest.mark.parametrize(("size", "n"), [(1, 1), (8, 8), (50, 8)])
    def test_picks_n_distinct_places(self, name: str, method: str, size: int, n: int) -> None:
        picked = list(getattr(strategy_of(name), method)(candidates(mixed(size)), n))
        expected = 1 if (name, method) == ("iwms", "select") else n  # One for each new image.
        assert len(picked) == len(set(picked) & set(range(size))) == expected

    def test_is_repeatable_from_a_seed(self, name: str, method: str) -> None:
        first, second = (list(getattr(strategy_of(name), method)(candidates(mixed(50), 7), 8)) for _ in range(2))
        assert first == second

    def test_leaves_the_pool_untouched(self, name: str, method: str) -> None:
        pool, held = Pool(), mixed(50)
        getattr(strategy_of(name), method)(candidates(held, pool=pool), 8)
        assert pool.at(range(50)) == held
        columns = (pool.class_indices, pool.times, pool.losses, pool.margins)
        assert list(zip(*columns, strict=True)) == [example[2:6] for example in held]


@pytest.mark.parametrize(
    ("name", "selected", "evicted"),
    [
        ("er", [0, 1], [0, 1]),
        ("er-2b", [0, 1], [0, 1]),
        ("freshest", [2, 1], [3, 0]),
        ("edr-top", [3, 1], [0, 2]),
    ],
)
def test_each_rule_by_hand(name: str, selected: list[int], evicted: list[int]) -> None:
    # With a half-life of 1 s the weights are 2/4, 3/2, 1/1 and 16/8.
    pool = candidates(examples(ages_s=[2, 1, 0, 3], losses=[2, 3, 1, 16]))
    strategy = strategy_of(name, half_life="1s")
    assert list(strategy.select(pool, 2)) == selected
    assert list(strategy.evict(pool, 2)) == evicted


@pytest.mark.parametrize("name", ["freshest", "edr-top"])
def test_of_equals_the_first_come_wins(name: str) -> None:
    assert list(strategy_of(name).select(candidates(examples([1] * 40)), 3)) == [0, 1, 2]


def assert_frequencies(strategy: Strategy, pool: Candidates, n: int, chances: dict[tuple[int, ...], float]) -> None:
    draws = 8000
    counts = Counter(tuple(strategy.select(pool, n)) for _ in range(draws))
    assert sum(chances.values()) == pytest.approx(1)
    for outcome, chance in chances.items():
        assert counts[outcome] / draws == pytest.approx(chance, abs=4 * math.sqrt(chance * (1 - chance) / draws))


def test_rer_ignores_age_and_loss() -> None:
    pool = candidates(examples(ages_s=[0, 9, 99, 999], losses=[5, 0, 1, 2]))
    assert_frequencies(strategy_of("rer"), pool, 1, {(place,): 1 / 4 for place in range(4)})


def test_edr_samples_by_equation_1_with_the_papers_k() -> None:
    ticks, losses = [0, 100, 200, 50], [0.5, 2, 3, 0.1]
    weights = [loss * math.exp(-0.01 * delay) for loss, delay in zip(losses, ticks, strict=True)]
    pool = candidates(examples([delay / 10 for delay in ticks], losses))
    assert_frequencies(strategy_of("edr"), pool, 1, {(at,): w / sum(weights) for at, w in enumerate(weights)})


def test_edr_samples_by_margin_when_asked() -> None:
    # Utilities (1 - margin) / 2 are 1, 1/2 and 1/4; the first is a half-life old. The losses say the opposite.
    pool = candidates(examples(ages_s=[1, 0, 0], losses=[0.1, 1, 9], margins=[-1, 0, 0.5]))
    edr = strategy_of("edr", half_life="1s", utility="margin")
    assert_frequencies(edr, pool, 1, {(0,): 0.4, (1,): 0.4, (2,): 0.2})


def test_edr_samples_without_replacement() -> None:
    shares = [0.6, 0.3, 0.1]
    chances = {(a, b): shares[a] * shares[b] / (1 - shares[a]) for a in range(3) for b in range(3) if a != b}
    assert_frequencies(strategy_of("edr"), candidates(examples([0, 0, 0], shares)), 2, chances)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["edr", "edr-top"])
def test_a_delay_of_a_year_stays_finite_and_ordered(name: str) -> None:
    # As plain numbers all these weights are 0, and any order would do.
    pool = candidates(examples([YEAR_S + 7200, YEAR_S, YEAR_S + 10_800, YEAR_S + 3600], losses=[9, 0, 9, 1]))
    assert list(strategy_of(name).select(pool, 4)) == [1, 3, 0, 2]
    assert list(strategy_of(name).evict(pool, 2)) == [2, 0]


def test_after_a_year_edr_still_samples_by_loss() -> None:
    pool = candidates(examples([YEAR_S, YEAR_S], losses=[1, 3]))
    assert_frequencies(strategy_of("edr"), pool, 1, {(0,): 0.25, (1,): 0.75})


def one_tick(name: str, **more: Any) -> tuple[Rows, set[str]]:
    """Train for a tick in batches of 2, on 6 examples of which the first are the best by any rule.

    Returns the rows written and the ids in the reservoir.
    """
    settings, rows = settings_of(name, batch=2, archive={"size": 0}, **more), Rows()
    metrics = Metrics(rows, Ticks(NOW, settings.tick_length), SECOND, lambda: None)
    trainer = Trainer(settings, tiny_model(), Archive(sqlite3.connect(":memory:")), rows, metrics)
    trainer.add(examples(ages_s=[0, 1, 2, 3, 4, 5], losses=[6, 5, 4, 3, 2, 1]), Tick(0, NOW))
    trainer.train(Tick(0, NOW))
    return rows, {example.id for example in unpack_examples(trainer.state_dict()["reservoir"])}


@pytest.mark.parametrize(
    ("name", "by_default"),
    [("edr", "labeled"), ("edr-top", "labeled"), *((name, "trained") for name in ("er", "er-2b", "rer", "freshest"))],
)
@pytest.mark.parametrize("offer", ["strategy", "labeled", "trained"])
def test_what_is_offered_to_the_reservoir(name: str, by_default: str, offer: str) -> None:
    rows, reservoir = one_tick(name, reservoir={"offer": offer}, output={"selections": True})
    held = {"labeled": set("012345"), "trained": {row[2] for row in rows.of(SelectionRow)}}
    assert held["trained"] < held["labeled"]
    assert reservoir == held[by_default if offer == "strategy" else offer]


@pytest.mark.parametrize(("budget", "er", "er_2b"), [(0.5, 0, 1), (1, 1, 2), ("10/s", 1, 2)])
def test_er_2b_has_twice_the_budget(budget: float | str, er: int, er_2b: int) -> None:
    assert [len(one_tick(name, budget=budget)[0].of(UpdateRow)) for name in ("er", "er-2b")] == [er, er_2b]


def test_selections_are_recorded_only_when_asked() -> None:
    assert one_tick("er-2b")[0].of(SelectionRow) == []
    assert one_tick("er-2b", output={"selections": True})[0].of(SelectionRow) == [
        (0, 1, "0", 0, 6),
        (0, 1, "1", 1, 5),
        (0, 2, "2", 2, 4),
        (0, 2, "3", 3, 3),
    ]


def test_a_runs_selections_agree_with_its_updates_and_labels(tmp_path: Path) -> None:
    lookback.run(limit=640, delay="uniform:low=0,high=5", budget=0.5, output={"selections": True}, out=tmp_path)
    chosen, updates, labels = (pq.read_table(tmp_path / t).to_pylist() for t in ("selections", "updates", "labels"))
    label_of = {label["id"]: label for label in labels}
    assert len(chosen) == len({row["id"] for row in chosen}) > 200
    assert Counter(row["model_version"] for row in chosen) == {row["model_version"]: row["chosen"] for row in updates}
    assert all(row["tick"] >= label_of[row["id"]]["tick"] for row in chosen)
    assert [row["loss"] for row in chosen] == [label_of[row["id"]]["loss"] for row in chosen]
