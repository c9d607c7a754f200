import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.support import clean_environment, rows

ROOT = Path(__file__).parents[2]
FOLDERS = ("analysis", "core", "learner", "lookback", "processors", "producers")


def test_a_wheel_has_every_file_under_one_name_and_runs_from_another_folder(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    shipped = {
        str(Path("lookback", *path.relative_to(source).parts)).replace("lookback/lookback/", "lookback/")
        for path in source.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == shipped
        wheel.extractall(tmp_path / "site")

    # Without `site`, the libraries are on the path but the editable install of this checkout is not.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    line = [sys.executable, "-S", "-m", "lookback", "run", "--limit=64", "--out=run"]
    subprocess.run(line, cwd=tmp_path, env=clean_environment(PYTHONPATH=path), check=True)
    assert len(rows(tmp_path / "run", "predictions")) == 64
