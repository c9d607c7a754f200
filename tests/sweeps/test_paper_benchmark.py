"""benchmarks/paper.py, on sweeps of which only a part has been run."""

import json
from pathlib import Path
from typing import Any

import pytest

from benchmarks import paper
from tests.analysis.folders import make_sweep


def part_of(folder: Path, *cells: tuple[dict[str, Any], int]) -> None:
    make_sweep(folder, [(values, 0, right) for values, right in cells])
    for path in (folder / "results").iterdir():
        result = json.loads(path.read_text())
        result["summary"]["final_accuracy"] = 0.25
        path.write_text(json.dumps(result))


def test_the_page_is_filled_from_what_has_been_run(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    right = {"edr-top": 8, "rer": 7, "er": 4}
    part_of(tmp_path / "paper", *(({"data": "fashion-mnist", "strategy": name}, n) for name, n in right.items()))
    part_of(tmp_path / "paper-figure1", ({"delay": "none"}, 9))
    part_of(tmp_path / "paper-budget", ({"budget": 0.25, "strategy": "er"}, 3))
    monkeypatch.setattr("sys.argv", ["paper.py", "--no-runs", "--out", str(tmp_path)])
    with pytest.raises(SystemExit) as ended:
        paper.main()

    assert ended.value.code
    assert "MISSED edr-top on fashion-mnist: +4.13 from Table 1" in capsys.readouterr().out
    page = (tmp_path / "paper.md").read_text(encoding="utf-8")
    assert "| Fashion-MNIST | `edr-top` | 1 | 75.87 ± 1.77 | 80.00 | +4.13 |" in page
    assert "| Fashion-MNIST | `er` | 1 | +40.0 |" in page
    assert "| 0.25 | `er` | 1 | 30.00 |  |" in page
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["figure-5.svg"]
