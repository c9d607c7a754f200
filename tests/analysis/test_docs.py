"""The reference pages say what the code does."""

import re
from pathlib import Path

import pytest

from lookback.core.formats.run_file import read_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.core.settings.identity import settings_identity
from lookback.core.settings.schema import Settings
from lookback.learner.storage.folder import claim_run
from tests.analysis.folders import make_run, worked

DOCS = Path(__file__).parents[2] / "docs"
TYPES = {"string": "text", "int64": "integer", "double": "real", "bool": "boolean", "timestamp[us, tz=UTC]": "time"}


def sections(page: str) -> dict[str, str]:
    _, *pieces = re.split(r"^#+ `?(.+?)`?$", (DOCS / page).read_text(encoding="utf-8"), flags=re.MULTILINE)
    return dict(zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True))


def keys(section: str) -> list[str]:
    return re.findall(r"`(\w+)`", "".join(re.findall(r"^\| ([^|]+) \|", section, flags=re.MULTILINE)))


@pytest.mark.parametrize("table", SCHEMAS)
def test_each_table_is_documented_as_it_is_written(table: str) -> None:
    schema = SCHEMAS[table]
    expected = [
        f"One row per {schema.metadata[b'row'].decode()}.",
        "",
        "| Column | Type | Meaning |",
        "| --- | --- | --- |",
    ]
    expected += [f"| `{f.name}` | {TYPES[str(f.type)]} | {f.metadata[b'meaning'].decode()} |" for f in schema]
    assert sections("run-folder.md")[table].splitlines() == expected


def test_each_key_of_the_run_file_is_documented(tmp_path: Path) -> None:
    settings = Settings()
    with claim_run(tmp_path, settings, settings_identity(settings), None):
        assert sorted(keys(sections("run-folder.md")["run.json"])) == sorted(read_run_file(tmp_path))


def test_each_key_of_the_summary_is_documented(tmp_path: Path) -> None:
    page, summary = (DOCS / "guides/analysis.md").read_text(encoding="utf-8"), make_run(tmp_path, **worked()).summary()
    assert set(keys(page)) <= summary.keys() <= set(re.findall(r"`(\w+)`", page))
