"""The Python API: small, lazy, and a polite guest in its caller's process."""

import logging
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import lookback


def python(script: str, folder: Path) -> str:
    (folder / "script.py").write_text(script)
    return subprocess.run([sys.executable, "script.py"], cwd=folder, check=True, capture_output=True, text=True).stdout


def test_every_public_name_resolves_and_no_other_is_listed() -> None:
    assert [getattr(lookback, name).__name__ for name in dir(lookback)] == sorted(lookback.__all__)
    with pytest.raises(AttributeError, match="rnu"):
        lookback.rnu  # noqa: B018


def test_a_run_is_read_without_torch(tmp_path: Path) -> None:
    lookback.run(limit=96, out=tmp_path / "run")
    script = """
import sys, lookback, lookback.cli.app
print("torch" in sys.modules, "pyarrow" in sys.modules)
print(lookback.open_run("run").summary()["images"], "torch" in sys.modules)
"""
    assert python(script, tmp_path).split() == ["False", "False", "96", "False"]


def test_run_takes_nested_dotted_and_numpy_settings(tmp_path: Path) -> None:
    run = lookback.run(limit=np.int64(96), delay="none", pool={"size": 40}, out=tmp_path, **{"model.hidden": 8})
    assert run.finished
    assert (run.settings["pool"]["size"], run.settings["model"]["hidden"]) == (40, 8)
    assert run.table("predictions").num_rows == 96
    assert run.summary()["updates"] == 3
    assert lookback.open_run(str(tmp_path)).summary() == run.summary()


def test_run_leaves_its_caller_as_it_was(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def state() -> list[Any]:
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return [handlers, torch.get_num_threads(), torch.get_rng_state().tolist(), list(logging.root.handlers)]

    monkeypatch.setenv("LOOKBACK_BATCH", "1")
    before = state()
    run = lookback.run(limit=64, threads=torch.get_num_threads() + 1, out=tmp_path)
    assert state() == before
    assert run.settings["batch"] == 32


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stratgy": "er"}, "Did you mean 'strategy'"),
        ({"strategy": lookback.Strategy}, "file.py:Class"),
        ({"broker": "local"}, "Drop broker and live"),
        ({"live": True}, "Drop broker and live"),
    ],
)
def test_a_mistake_raises_before_anything_is_written(tmp_path: Path, settings: dict[str, Any], message: str) -> None:
    with pytest.raises(lookback.LookbackError, match=message):
        lookback.run(out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_script_sweeps_with_no_main_guard(tmp_path: Path) -> None:
    script = """
import lookback
grid = {"settings": {"limit": 64}, "grid": {"batch": range(16, 33, 16)}}
print(lookback.sweep(grid, "sweep", jobs=1).table()["status"].to_pylist())
"""
    assert python(script, tmp_path) == "['done', 'done']\n"
    assert lookback.open_sweep(tmp_path / "sweep").axes == ["batch"]
