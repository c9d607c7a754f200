from lookback.producers.label_formats.warnings import DataWarnings
from tests.producers.label_files import read, saved
from tests.producers.own import load, write_photos


def test_a_row_without_the_labels_cell_says_nothing_and_is_pointed_out(tmp_path):
    path = saved(tmp_path, '{"file": "1", "label": "a"}\n{"file": "1", "class": "b"}\n', "l.jsonl")
    assert read(path, data_warnings := DataWarnings()) == [("1", "a", None)]
    assert data_warnings.as_warnings()[0].endswith("l.jsonl, line 2: 1")
    write_photos(tmp_path, ["1.png", "2.png"])
    manifest = saved(tmp_path, '{"file": "1.png", "label": "a"}\n{"file": "2.png", "class": "b"}\n', "m.jsonl")
    assert "line 2 has only file, class" in load(manifest).warnings[0]
