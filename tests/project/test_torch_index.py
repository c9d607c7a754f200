"""Runs the Dockerfile's and the Makefile's install steps against two package indexes of tiny wheels on loopback."""

import functools
import http.server
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
import venv
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.conftest import program

ROOT = Path(__file__).parents[2]
PINS = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
CUDA = "nvidia-cublas"
PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project]
name = "project"
version = "1"
dependencies = ["torch>=2.5", "torchvision>=0.20", "rich"]
optional-dependencies = {dev = []}
"""
BACKEND = """
import glob, os, shutil

def build_editable(folder, *_, **__):
    return os.path.basename(shutil.copy(glob.glob("project/*.whl")[0], folder))
"""


def add_wheel(index, name, version, *requires):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    (index / name).mkdir(parents=True)
    with zipfile.ZipFile(index / name / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata + [f"Requires-Dist: {r}" for r in requires]))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """The address of `pypi`, and of `cpu`, which like PyTorch's index has local versions and an old setuptools."""
    root = tmp_path_factory.mktemp("indexes")
    for index, local, extra in (("pypi", "", [CUDA]), ("cpu", "+cpu", [])):
        add_wheel(root / index, "torch", PINS["torch"] + local, "setuptools>=77", "sympy", *extra)
        add_wheel(root / index, "torchvision", PINS["torchvision"] + local, f"torch=={PINS['torch']}")
        add_wheel(root / index, "sympy", PINS["sympy"])
    add_wheel(root / "cpu", "setuptools", "78.1.0")
    for name in ("setuptools", "rich", "uv", CUDA):
        add_wheel(root / "pypi", name, PINS[name])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def install_as_the_dockerfile(folder, environment):
    steps = (ROOT / "Dockerfile").read_text().replace("\\\n", "").partition("COPY . .")[0]
    for step in re.findall(r"^RUN (.*)", steps, re.MULTILINE):
        subprocess.run(["sh", "-c", step.replace("/tmp/", f"{folder}/")], cwd=folder, env=environment, check=True)


def install_as_the_makefile(folder, environment):
    (folder / "backend.py").write_text(BACKEND)
    add_wheel(folder, "project", "1", "torch>=2.5", "torchvision>=0.20", "rich")
    (folder / ".venv/bin/uv").symlink_to(Path(sysconfig.get_path("scripts"), "uv"))
    # The environment exists already, so PYTHON has nothing to do.
    line = [program("make"), "--file", ROOT / "Makefile", "setup", "PYTHON=true"]
    subprocess.run(line, cwd=folder, env=environment, check=True)


@pytest.fixture(scope="module")
def pip_package(tmp_path_factory):
    """The pip that comes with Python. Each test links to this one copy, which spares it installing and compiling."""
    import ensurepip

    folders = sysconfig.get_config_var("WHEEL_PKG_DIR"), Path(ensurepip.__file__).with_name("_bundled")
    wheel = next(wheel for folder in folders if folder for wheel in Path(folder).glob("pip-*.whl"))
    shutil.unpack_archive(wheel, unpacked := tmp_path_factory.mktemp("pip"), "zip")
    return unpacked / "pip"


@pytest.mark.parametrize("index", ["cpu", ""], ids=["from the CPU index", "from PyPI"])
@pytest.mark.parametrize("install", [install_as_the_dockerfile, install_as_the_makefile], ids=["Dockerfile", "make"])
def test_only_torch_and_torchvision_come_from_the_torch_index(tmp_path, indexes, pip_package, install, index):
    shutil.copy(ROOT / "constraints.txt", tmp_path)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    venv.create(tmp_path / ".venv", symlinks=True)
    site = tmp_path / f".venv/lib/python3.{sys.version_info.minor}/site-packages"
    (site / "pip").symlink_to(pip_package)
    (pip := tmp_path / ".venv/bin/pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
    pip.chmod(0o755)
    environment = {
        "PATH": f"{tmp_path}/.venv/bin:{os.environ['PATH']}",
        "TORCH_INDEX": index and f"{indexes}/{index}",
        **dict.fromkeys(("PIP_INDEX_URL", "UV_INDEX_URL"), f"{indexes}/pypi"),
        **dict.fromkeys(("PIP_NO_CACHE_DIR", "PIP_DISABLE_PIP_VERSION_CHECK", "UV_NO_CACHE", "UV_NO_CONFIG"), "1"),
        "PIP_CONFIG_FILE": os.devnull,
    }

    install(tmp_path, environment)

    installed = {found.name: found.version for found in distributions(path=[str(site)])}
    expected = {name: PINS[name] + (index and "+cpu") for name in ("torch", "torchvision")}
    expected |= {name: PINS[name] for name in ("setuptools", "sympy", "rich")} | {CUDA: None if index else PINS[CUDA]}
    assert {name: installed.get(name) for name in expected} == expected
