"""Hands a sweep's jobs to worker processes, and replaces a worker that dies.

A library's pool does not fit. One killed worker breaks a `ProcessPoolExecutor` and hangs a `multiprocessing.Pool`.
Pebble replaces a dead worker, but shares their ways of starting one. A spawned worker runs the caller's script again,
and a forked one hangs if the caller has used torch's threads.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any

from lookback._sweeps.jobs import Job
from lookback.analysis.sweeps.sweep import run_folder

_POLL_S = 0.2
_SAVE_S = 30


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        # The worker inherits the signal mask. Ctrl-C then reaches only the sweep, which stops its workers in order.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "lookback._sweeps.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def start(self, job: Job, sweep: Path) -> None:
        with contextlib.suppress(OSError):  # If the worker has died, `result` reports that.
            self.connection.send((job.settings, run_folder(sweep, job.name)))

    def result(self) -> dict[str, Any] | None:
        """The result of the worker's job, or None if the worker died."""
        try:
            result: dict[str, Any] = self.connection.recv()
        except (EOFError, OSError):
            return None
        return result

    def ask_to_stop(self) -> None:
        self._process.terminate()
        self.connection.close()

    def reap(self) -> int:
        self.connection.close()
        try:
            return self._process.wait(_SAVE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()


def run_jobs(
    jobs: Sequence[Job], sweep: Path, most: int, stop: threading.Event, record: Callable[[Job, dict[str, Any]], None]
) -> None:
    """Run the jobs on at most `most` workers, recording each result. No worker outlives the call."""
    waiting = deque(jobs)
    workers: list[_Worker] = []
    busy: dict[_Worker, Job] = {}
    try:
        while (waiting or busy) and not stop.is_set():
            while waiting and len(busy) < most:
                if len(workers) == len(busy):
                    workers.append(_Worker())
                worker = next(worker for worker in workers if worker not in busy)
                busy[worker] = waiting.popleft()
                worker.start(busy[worker], sweep)
            ready = wait([worker.connection for worker in busy], _POLL_S)
            for worker in [worker for worker in busy if worker.connection in ready]:
                job = busy.pop(worker)
                if result := worker.result():
                    record(job, result)
                elif not stop.wait(_POLL_S):  # A signal to the whole group may reach a worker first.
                    record(job, {"summary": {}, "error": _explain_death(worker.reap())})
                    workers.remove(worker)
    finally:
        for worker in workers:
            worker.ask_to_stop()
        for worker in workers:
            worker.reap()


def _explain_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "Its worker was killed, perhaps for lack of memory. Run the sweep again, with fewer --jobs if so."
    cause = f"by signal {-status}" if status < 0 else f"with status {status}"
    return f"Its worker ended {cause} before the run did. Run the sweep again to resume it."
