"""A user's own strategy and delay model, proved on the two in examples/."""

import shutil
import sys
import threading
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pytest
import torch

import lookback
from examples.gradient_norm import gradient_norms
from lookback._pipeline.run_learner import learn
from lookback.core.plugins.loading import code_hash, parse_spec
from lookback.core.settings.loading import load_settings
from lookback.learner.storage.packing import pack
from lookback.learner.training.trainer import Trainer
from tests.core.plugins.support import RULE
from tests.learner.strategies.test_strategies import candidates, mixed

EXAMPLES = Path(__file__).parents[3] / "examples"
GRADIENT_NORM = f"{EXAMPLES}/gradient_norm.py:GradientNorm"
SLOW_CLASS = f"{EXAMPLES}/slow_class.py:SlowClass"
SMALL: dict[str, Any] = {"model": {"classifier": "mlp"}, "limit": 960, "delay": "none", "budget": 0.5}


def predictions(run: lookback.Run) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = run.table("predictions").sort_by("id").to_pylist()
    return rows


def test_the_examples_gradient_norms_are_autograds() -> None:
    pool = candidates(mixed(200))
    places, expected = np.array([3, 100, 199]), []
    for place in places:
        loss = torch.nn.functional.cross_entropy(pool.model(pool.inputs([place])), torch.tensor([pool.labels[place]]))
        gradients = torch.autograd.grad(loss, list(pool.model.parameters())[-2:])
        expected.append(torch.cat([gradient.flatten() for gradient in gradients]).norm().item())
    assert gradient_norms(pool, places) == pytest.approx(expected, rel=1e-5)


def test_a_strategy_runs_by_file_and_by_module(tmp_path: Path) -> None:
    by_file, by_module, built_in = (
        predictions(lookback.run(**SMALL, strategy=strategy, out=tmp_path / str(at)))
        for at, strategy in enumerate([GRADIENT_NORM, "examples.gradient_norm:GradientNorm", "er"])
    )
    assert by_file == by_module != built_in


@pytest.mark.parametrize("name", [SLOW_CLASS, "examples.slow_class:SlowClass"])
def test_a_delay_model_runs_by_file_and_by_module(tmp_path: Path, name: str) -> None:
    labels = lookback.run(limit=960, delay=f"{name}:label=Shirt,factor=20", out=tmp_path).table("labels").to_pylist()
    assert fmean(row["delay_s"] for row in labels if row["label"] == "Shirt") == pytest.approx(10, rel=0.3)
    assert fmean(row["delay_s"] for row in labels if row["label"] != "Shirt") == pytest.approx(0.5, rel=0.15)


def test_a_strategys_state_survives_a_stop(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    settings = SMALL | {"strategy": "examples.gradient_norm:GradientNorm:balance=2"}
    whole = predictions(lookback.run(**settings, out=tmp_path / "whole"))

    stop, train = threading.Event(), Trainer.train
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", lambda self, tick: (train(self, tick), tick.index == 14 and stop.set()))
        stopped = lookback.open_run(learn(load_settings(settings | {"out": tmp_path / "a"}, variables=False), stop))
    assert (stopped.finished, len(predictions(stopped))) == (False, 15 * 32)
    shutil.copytree(tmp_path / "a", tmp_path / "b")

    assert predictions(lookback.run(**settings, out=tmp_path / "a")) == whole
    monkeypatch.setattr("examples.gradient_norm.GradientNorm.load_state_dict", lambda self, state: None)
    assert predictions(lookback.run(**settings, out=tmp_path / "b")) != whole  # So the state does matter.


@pytest.mark.slow
def test_parameters_sweep_and_an_edit_runs_only_its_cells_again(tmp_path: Path) -> None:
    rule = Path(shutil.copy(EXAMPLES / "gradient_norm.py", tmp_path))
    grid = {
        "settings": SMALL | {"delay": f"{SLOW_CLASS}:label=Bag"},
        "grid": {
            "strategy": [GRADIENT_NORM, f"{rule}:GradientNorm"],
            "strategy_options": {"balance": [0, 2]},
            "delay_options.mean_s": [0.1, 0.3],
        },
    }
    first = lookback.sweep(grid, tmp_path / "sweep", jobs=1)
    assert first.axes == ["strategy", "strategy_options.balance", "delay_options.mean_s"]
    assert len({str(predictions(cell.run)) for cell in first.cells}) == 4

    rule.write_text(rule.read_text().replace("argsort(-gradient_norms", "argsort(gradient_norms"))
    second = lookback.sweep(grid, tmp_path / "sweep", jobs=1)
    cells = list(zip(first.cells, second.cells, strict=True))
    assert [old.path == new.path for old, new in cells] == [True] * 4 + [False] * 4
    assert [predictions(old.run) == predictions(new.run) for old, new in cells] == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "nowhere.py:Rule"}, "There is no file nowhere.py"),
        ({"strategy": "nowhere:Rule"}, "no built-in or module named 'nowhere'"),
        ({"strategy": SLOW_CLASS}, "subclass of lookback.Strategy"),
        ({"strategy": f"{GRADIENT_NORM}:power=2"}, "takes balance, window"),
        ({"strategy": f"{GRADIENT_NORM}:balance=-1"}, "balance must be 0 or more"),
        ({"strategy": f"{GRADIENT_NORM}:balance=high"}, "balance is 'high', and __init__ declares it as float"),
        ({"delay": f"{SLOW_CLASS}:Shirt,mean_s=2s"}, "mean_s is '2s', and __init__ declares it as float"),
        ({"delay": f"{SLOW_CLASS}:label=1.50"}, "label is 1.5, .* as str. Put it in double quotes"),
        ({"strategy": f"{GRADIENT_NORM}:window=2.5"}, "window is 2.5, and __init__ declares it as int"),
        ({"delay": GRADIENT_NORM}, "subclass of lookback.DelayModel"),
        ({"delay": SLOW_CLASS}, "missing a required argument: 'label'"),
    ],
)
def test_a_misnamed_plugin_is_explained(tmp_path: Path, settings: dict[str, str], message: str) -> None:
    with pytest.raises(lookback.LookbackError, match=message):
        lookback.run(limit=32, out=tmp_path, **settings)


@pytest.mark.parametrize("answer", ["[0, 0]", "[]", "[len(pool)]", "[-1]", "[0.5]", "None"])
def test_a_wrong_selection_is_refused(tmp_path: Path, answer: str) -> None:
    (tmp_path / "rule.py").write_text(
        f"import lookback\nclass Rule(lookback.Strategy):\n    def select(self, pool, n): return {answer}"
    )
    with pytest.raises(lookback.LookbackError, match=r"select\(\) must return 1 to 32 distinct"):
        lookback.run(limit=32, delay="none", strategy=f"{tmp_path}/rule.py:Rule", out=tmp_path / "run")


def test_a_reexported_class_is_hashed_without_being_run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (package := tmp_path / "reexporter").mkdir()
    (package / "__init__.py").write_text("from .rule import Rule")
    (package / "rule.py").write_text(RULE)
    monkeypatch.syspath_prepend(tmp_path)
    before = code_hash(spec := parse_spec("reexporter:Rule", {}))
    (package / "rule.py").write_text(f"{RULE}    budget_factor = 2")
    assert code_hash(spec) != before
    assert "reexporter" not in sys.modules


@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ("strategy", f"{RULE}    offers = 'labelled'", "offers = 'labelled'. Set it to"),
        ("strategy", f"{RULE}    budget_factor = '2'", "budget_factor = '2'. Set it to a whole number"),
        ("strategy", f"{RULE}    budget_factor = 0", "budget_factor = 0. Set it to a whole number"),
        ("strategy", RULE.replace("select", "choose"), r"has no select\(\). Define it"),
        ("delay", RULE.replace("Strategy", "DelayModel"), r"has no delay_s\(\). Define it"),
    ],
    ids=["offers", "text factor", "zero factor", "select", "delay_s"],
)
def test_a_mistaken_class_stops_a_sweep_before_it_starts(tmp_path: Path, setting: str, code: str, message: str) -> None:
    (tmp_path / "rule.py").write_text(code)
    with pytest.raises(lookback.LookbackError, match=message):
        lookback.sweep({"settings": {"limit": 32, setting: f"{tmp_path}/rule.py:Rule"}}, tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_a_delay_that_is_not_a_number_is_refused(tmp_path: Path) -> None:
    (tmp_path / "rule.py").write_text(
        "import lookback\nclass Rule(lookback.DelayModel):\n    def delay_s(self, label, rng): return '2s'"
    )
    with pytest.raises(lookback.LookbackError, match=r"gave '2s' .* must return seconds"):
        lookback.run(limit=32, delay=f"{tmp_path}/rule.py:Rule", out=tmp_path / "run")


@pytest.mark.parametrize("key", [1, np.int64(1), None, (1, 2)])
def test_state_with_keys_that_are_not_text_is_refused(key: object) -> None:
    with pytest.raises(lookback.LookbackError, match="only text keys"):
        pack({"strategy": {"history": [({key: 2},)]}})
