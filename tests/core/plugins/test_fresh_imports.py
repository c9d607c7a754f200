"""A plug-in runs as its source now reads, whatever its .pyc files hold."""

import os
import py_compile
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from lookback.core.plugins.loading import code_hash, load_attribute, parse_spec
from lookback.learner.strategies.built_in import make_strategy
from tests.core.plugins.support import RULE
from tests.support import settings_of


@pytest.mark.parametrize("name", ["edited_rule.py", "edited_rule"])
def test_an_edit_is_run_though_its_size_and_time_are_the_same(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, name: str
) -> None:
    def write(factor: int) -> None:
        path.write_text(f"{RULE}    budget_factor = {factor}")
        os.utime(path, (1e9, 1e9))

    path = tmp_path / "edited_rule.py"
    write(1)
    py_compile.compile(str(path), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    write(2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert make_strategy(settings_of(strategy=f"{name}:Rule")).budget_factor == 2


@pytest.fixture
def package(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """The package `edited`. Its .pyc files pass for current, but hold version 1 where its source has version 2."""
    (folder := tmp_path / "edited").mkdir()
    files = {
        "__init__.py": "from .eager import version\ndef lazy():\n    from .late import version\n    return version()",
        "eager.py": "def version(): return 1",
        "late.py": "def version(): return 1",
    }
    for name, code in files.items():
        (path := folder / name).write_text(code)
        os.utime(path, (1e9, 1e9))
        py_compile.compile(str(path), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        path.write_text(code.replace("1", "2"))
        os.utime(path, (1e9, 1e9))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr("lookback.core.plugins.fresh_imports._finder.plugins", set())
    yield folder
    for name in ("edited", "edited.eager", "edited.late"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["edited:version", "edited:lazy", "edited.eager:version", "edited.late:version"])
def test_a_package_runs_as_edited_and_none_of_its_files_change(package: Path, name: str) -> None:
    def files() -> dict[Path, tuple[bytes, int]]:
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in package.rglob("*.py*")}

    before = files()
    assert load_attribute("source", name)() == 2
    assert files() == before


@pytest.mark.parametrize("name", ["edited:version", "edited.eager:version"])
def test_a_module_is_imported_again_only_after_an_edit(package: Path, name: str) -> None:
    assert load_attribute("source", name) is load_attribute("source", name)
    (package / "eager.py").write_text("def version(): return 3")
    assert load_attribute("source", name)() == 3


def test_code_hashes_are_those_that_released_runs_hold(package: Path) -> None:
    names = ["edited:version", "edited.eager:version", f"{package}/eager.py:version"]
    assert [code_hash(parse_spec(name, {})) for name in names] == [
        "1f8f13840b8da16d",
        "1a6bfa52bf88f5c5",
        "1a6bfa52bf88f5c5",
    ]
