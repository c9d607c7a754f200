"""Runs `lookback` in a process that is forked from one which has imported torch, as that import takes seconds.

The process is real, and takes signals as any other. A command that loads no model gains nothing from this.
"""

import atexit
import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["lookback.cli.app", "lookback._pipeline.run_learner", "harness.forked"])
_PR_SET_PDEATHSIG = 1


class Forked:
    """As much of `subprocess.Popen` as the tests use. Output is appended to the files at these paths."""

    def __init__(self, words, env, stdout, stderr, cwd=None):
        self.args = ["lookback", *map(str, words)]
        self._process = _CONTEXT.Process(target=_run, args=(self.args, env, stdout, stderr, cwd or Path.cwd()))
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(words, env, stdout, stderr, cwd):
    from lookback.__main__ import main

    os.setsid()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = words
    sys.path[:] = [path for path in sys.path if path != str(Path(__file__).parents[1])]
    try:
        main()
    except SystemExit:  # multiprocessing would leave without running them.
        atexit._run_exitfuncs()
        raise
