"""Gives a run folder to one writer at a time, even on a file system whose locks exclude nobody.

A writer takes a file lock, which is enough on most file systems. On Docker Desktop's bind mounts, two processes can
both get that lock. So each writer also holds a lease: a file of its own, which it renews by raising a number.
It takes that lease before it looks for others, so of two writers at least one sees the other.
A lease is judged only by whether it changes, because the clocks of two machines need not agree.
"""

import contextlib
import itertools
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from lookback.core.errors import LookbackError

_LOCK, _LEASE = ".lock", ".owner"
_RENEW_S = 0.25
_LOOK_S, _LOOKS = 0.05, 60
"""A lease that is not renewed for this many looks has lapsed. Counting looks leaves out a host's sleep."""


class BusyError(LookbackError):
    """Another process has the run folder."""


def is_owned(folder: Path) -> bool:
    with contextlib.suppress(Timeout), FileLock(folder / _LOCK, timeout=0):
        return _has_live_lease(folder)
    return True


@contextlib.contextmanager
def owning(folder: Path, patience_s: float) -> Iterator[Callable[[], None]]:
    """Own the folder, or raise `BusyError`. Yields a check to call before each commit."""
    deadline = time.monotonic() + patience_s
    while True:
        with contextlib.ExitStack() as stack:
            if own := _try_to_own(folder, stack):
                yield lambda: _require_lease(own)
                return
        if time.monotonic() >= deadline:
            raise BusyError(f"Another Lookback process is writing to {folder}. Stop it first, or use another folder.")
        # Pause at random, so that two writers that saw each other do not meet again.
        time.sleep(random.SystemRandom().uniform(0, _RENEW_S))


def _try_to_own(folder: Path, stack: contextlib.ExitStack) -> Path | None:
    """Return this writer's lease file, or None if another writer has the folder."""
    try:
        stack.enter_context(FileLock(folder / _LOCK, timeout=0))
    except Timeout:
        return None
    own = stack.enter_context(_leased(folder))
    return None if _has_live_lease(folder, own) else own


def _require_lease(own: Path) -> None:
    if not own.exists():
        raise LookbackError(
            f"This process no longer owns {own.parent}. Another one took the folder while this one was frozen, or "
            f"{own.name} was deleted. Start it again, and it will resume from the last checkpoint."
        )


@contextlib.contextmanager
def _leased(folder: Path) -> Iterator[Path]:
    path = folder / f"{_LEASE}.{uuid.uuid4().hex}.{_pid_namespace()}.{os.getpid()}"
    done = threading.Event()

    def renew() -> None:
        for number in itertools.count():
            # "r+" never creates the file, so a lease that another writer has removed stays removed.
            with contextlib.suppress(OSError), path.open("r+b") as file:
                file.write(b"%020d" % number)
            if done.wait(_RENEW_S):
                return

    with contextlib.ExitStack() as stack:
        stack.callback(_remove, path)
        path.write_bytes(b"0" * 20)
        (thread := threading.Thread(target=renew, name="owner", daemon=True)).start()
        stack.callback(thread.join)
        stack.callback(done.set)
        yield path


def _remove(own: Path) -> None:
    with contextlib.suppress(OSError):  # The next writer removes a lease that is left.
        own.unlink()


def _has_live_lease(folder: Path, own: Path | None = None) -> bool:
    """Watch the other writers' leases until one changes. If none does, remove them."""
    first = {path: _read(path) for path in folder.glob(f"{_LEASE}.*") if path != own}
    watched = [path for path in first if not _has_exited(path)]
    for _ in range(_LOOKS):
        if not watched:
            break
        time.sleep(_LOOK_S)
        now = {path: content for path in watched if (content := _read(path)) is not None}
        if any(content != first[path] for path, content in now.items()):
            return True
        watched = list(now)
    for path in first:
        path.unlink(missing_ok=True)
    return False


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _has_exited(lease: Path) -> bool:
    """Whether the lease's process is known to be gone. This spares a restart the wait."""
    *_, namespace, pid = lease.name.split(".")
    if namespace and namespace == _pid_namespace() and pid.isdecimal():
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _pid_namespace() -> str:
    """A name shared by exactly the processes that see the same process ids. It is empty where Linux gives none."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return ""
