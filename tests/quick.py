"""The pytest plug-in behind `make quick`: of each file's heavy tests, only the first one runs.

A test is heavy if it starts another Python, runs the learner's loop or draws a chart. Such a test is skipped at the
moment that it does so. No list or marker needs keeping up, and every file still has its turn.
"""

import functools
import multiprocessing.process
import subprocess
import sys
import threading

import pytest
from matplotlib.figure import Figure

from lookback.learner.loop import Loop


def _starts_python(_, args, *more, **options):
    return not isinstance(args, str) and str(args[0]) == sys.executable


def _always(*args, **options):
    return True


_HEAVY_CALLS = [
    (subprocess.Popen, "__init__", _starts_python),
    (multiprocessing.process.BaseProcess, "start", _always),
    (Loop, "__init__", _always),
    (Figure, "__init__", _always),
]
_first_heavy_test = {}
"""For each file, the one heavy test that may run."""


def _guarded(test, function, is_heavy):
    @functools.wraps(function)
    def call(*args, **options):
        can_skip = threading.current_thread() is threading.main_thread()
        if can_skip and is_heavy(*args, **options) and _first_heavy_test.setdefault(test.path, test) is not test:
            pytest.skip("`make quick` runs only the first heavy test of a file.")
        return function(*args, **options)

    return call


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        for owner, name, is_heavy in _HEAVY_CALLS:
            patch.setattr(owner, name, _guarded(item, getattr(owner, name), is_heavy))
        return (yield)
