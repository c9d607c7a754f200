"""A plug-in's parameters get the types that its `__init__` declares."""

from pathlib import Path
from typing import Any

import pytest

import lookback
from lookback.learner.strategies.built_in import make_strategy
from tests.core.plugins.support import RULE
from tests.support import settings_of


@pytest.mark.parametrize("header", ["", "from __future__ import annotations\n"], ids=["plain", "postponed"])
@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("x: bool", "x=False", False),
        ("x=True", "x=no", False),
        ("x", "False", False),
        ("x: float", "x=.5", 0.5),
        ("x=1", "x=.5", 0.5),
        ("x: int", "x=1e3", 1000),
        ("x: int | None", "x=None", None),
        ("x: str", "x=7", "7"),
        ("x: str", "x=False", "False"),
        ("x: str", 'x="1.50"', "1.50"),
        ("x: lookback.Candidates", "x=2s", "2s"),
        ("x: int, y: 'Unknown' = 0", "x=1e3", 1000),
        ("**x: int", "y=1e3", {"y": 1000}),
    ],
)
def test_a_parameter_gets_its_declared_type(
    tmp_path: Path, header: str, declared: str, given: str, expected: Any
) -> None:
    (tmp_path / "rule.py").write_text(f"{header}{RULE}    def __init__(self, {declared}): self.x = x")
    assert repr(make_strategy(settings_of(strategy=f"{tmp_path}/rule.py:Rule:{given}")).x) == repr(expected)


def test_a_type_error_in_init_is_the_users_mistake(tmp_path: Path) -> None:
    (tmp_path / "rule.py").write_text(f"{RULE}    def __init__(self, x): self.x = x + 1")
    with pytest.raises(lookback.LookbackError, match=r"failed with x='2s'.*the type"):
        make_strategy(settings_of(strategy=f"{tmp_path}/rule.py:Rule:x=2s"))
