"""The pytest plug-in behind `make quick`. It skips each test at the moment that the test starts another Python.

Most of the suite's time goes into such processes, because each imports PyTorch. No list or marker needs keeping up.
"""

import multiprocessing.process
import subprocess
import sys

import pytest


def _skip(*_):
    pytest.skip("`make quick` leaves out tests that start a process.")


@pytest.fixture(scope="session", autouse=True)
def _one_process_only():
    start = subprocess.Popen.__init__

    def start_unless_python(self, args, *more, **options):
        if not isinstance(args, str) and str(args[0]) == sys.executable:
            _skip()
        start(self, args, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", start_unless_python)
        patch.setattr(multiprocessing.process.BaseProcess, "start", _skip)
        yield
