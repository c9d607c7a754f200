import runpy
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples" / "predictions_to_csv.py")
TABLES = {
    "predictions": {"id": ["é.jpg", "=1+1.jpg"], "tick": [0, 1], "predicted": ["cat", "@x"], "confidence": [0.5, 1]},
    "labels": {"id": ["é.jpg", "=1+1.jpg"] * 2, "label": ["cat", "cat", "dog", None], "revision": [0, 0, 1, 1]},
}


def test_each_photo_has_its_prediction_and_standing_label_and_no_formula(tmp_path, monkeypatch):
    for name, columns in TABLES.items():
        (tmp_path / name).mkdir()
        pq.write_table(pa.table(columns), tmp_path / name / "part-0.parquet")
    monkeypatch.setattr(sys, "argv", [SCRIPT, str(tmp_path), str(out := tmp_path / "out.csv")])
    runpy.run_path(SCRIPT)
    assert out.read_text(encoding="utf-8-sig").replace('"', "").splitlines() == [
        "id,predicted,confidence,label",
        "é.jpg,cat,0.5,dog",
        "'=1+1.jpg,'@x,1.0,",
    ]
    with pytest.raises(SystemExit, match="exists"):
        runpy.run_path(SCRIPT)
