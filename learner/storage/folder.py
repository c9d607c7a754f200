"""Opens a run folder: locks it, checks that it holds this run, and explains what its disk refuses."""

import contextlib
import errno
import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lookback.core import times
from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.formats.run_file import RUN_FILE, read_run_file, require_known_format, write_run_file
from lookback.core.settings.defaults import added_in
from lookback.core.settings.identity import LIVE_CHANGES, Identity, require_same
from lookback.core.settings.model import ModelSettings
from lookback.core.settings.schema import Settings
from lookback.learner.control import mailbox
from lookback.learner.storage import ownership
from lookback.learner.storage.checkpoint import CHECKPOINT, Store, connect
from lookback.learner.storage.merging import Merge
from lookback.learner.storage.reading import saved_outline

if TYPE_CHECKING:  # That module imports torch.
    from lookback.learner.storage.packing import Packed

logger = logging.getLogger(__name__)

_LIBRARIES = ("lookback-stream", "torch", "numpy", "pillow", "pyarrow", "confluent-kafka", "faust-streaming")
_PROBE_S, _COMMAND_S = 1, 300
"""How long a command such as `lookback pause` may have the lock: to see if it is free, and to do its work."""


class _OwnedStore(Store):
    """A store that commits nothing once another process has taken its folder."""

    def __init__(self, folder: Path, database: sqlite3.Connection, require_owner: Callable[[], None]) -> None:
        super().__init__(folder, database)
        self._require_owner = require_owner

    def commit(self, state: "Packed", tables: dict[str, pa.Table], wait: bool = True, is_whole: bool = True) -> None:
        self._require_owner()
        super().commit(state, tables, wait, is_whole)

    def commit_merges(self, merges: Sequence[Merge]) -> None:
        self._require_owner()
        super().commit_merges(merges)


def is_locked(folder: Path) -> bool:
    with _explained(folder):
        return ownership.is_owned(folder)


@contextlib.contextmanager
def open_store(folder: Path, patience_s: float = _PROBE_S) -> Iterator[Store]:
    """Lock a run folder and open its checkpoint. Whatever is not committed on leaving is dropped."""
    with _explained(folder), contextlib.ExitStack() as stack:
        require_owner = stack.enter_context(ownership.owning(folder, patience_s))
        database = stack.enter_context(contextlib.closing(connect(folder)))
        require_known_format(database.execute("PRAGMA user_version").fetchone()[0], folder / CHECKPOINT)
        database.execute("PRAGMA journal_mode = WAL")
        store = stack.enter_context(contextlib.closing(_OwnedStore(folder, database, require_owner)))
        store.recover()
        yield store


@contextlib.contextmanager
def claim_run(folder: Path, settings: Settings, identity: Identity, data: dict[str, Any] | None) -> Iterator[Store]:
    """Open the folder for this run, creating it if need be. Refuse a folder that holds anything else."""
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
    stored_run(folder, settings, identity)  # Refuse before anything is touched.
    with open_store(folder, _COMMAND_S if mailbox.pending(folder) else _PROBE_S) as store:
        now = times.format_time(times.now())
        run = stored_run(folder, settings, identity) or {
            "started": now,
            "finished": False,
            "rows": None,
            "data": data,
            "identity": identity,
            "changes": [],
        }
        if not run["finished"]:
            for name in LIVE_CHANGES:
                if (before := run["identity"][name]) != identity[name]:
                    logger.info("Changing %s from %s to %s", name, before, identity[name])
                    run["changes"].append({"time": now, "setting": name, "from": before, "to": identity[name]})
            versions = {"python": python_version()} | {name: version(name) for name in _LIBRARIES}
            run |= {"identity": identity, "settings": settings.without_secrets(), "directory": str(Path.cwd())}
            write_run_file(folder, run | {"versions": versions})
        yield store


def as_begun(settings: Settings, folder: Path) -> Settings:
    """A command may name the model that was promoted, in place of the one that the run began with."""
    if not (folder / RUN_FILE).exists() or not (kind := saved_outline(folder).get("model", {}).get("kind")):
        return settings
    of_the_run = {"start": settings.model.start, "max_classes": settings.model.max_classes}
    if ModelSettings(**added_in("model") | kind | of_the_run) != settings.model:
        return settings
    begun = ModelSettings(**read_run_file(folder)["settings"]["model"] | {"max_classes": settings.model.max_classes})
    return settings.model_copy(update={"model": begun})


def stored_run(folder: Path, settings: Settings, identity: Identity) -> dict[str, Any] | None:
    """What `run.json` says, if the folder holds this run. None if it is free. Touches nothing."""
    if not (folder / RUN_FILE).exists():
        if not (folder / CHECKPOINT).exists() and any(folder.glob("[!.]*")):
            raise LookbackError(f"{folder} has other files in it. Give --out a new or empty folder.")
        return None
    run = read_run_file(folder)
    free = LIVE_CHANGES if settings.live else ()
    remedy = "give this run another --out"
    # The versions that wrote format 1 took nearly every subfolder for a class, and knew fewer kinds of file.
    if run["format"] == 1 and run["identity"].get("data") != identity.get("data"):
        remedy += (
            ". An earlier version of Lookback began it, and may have read the same files differently. "
            "`lookback check` shows how they are read now. If a subfolder is no longer a class, add "
            f"--set files.folders.NAME=class --out {folder}. Otherwise finish the run with that version"
        )
    require_same(run["identity"], identity, str(folder), remedy, free)
    return run


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    full = LookbackError(
        f"The disk that holds {folder} is full. The last checkpoint is intact: free some space and run again."
    )
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL:
            raise full from None
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise DamagedRunError(f"{folder / CHECKPOINT} is damaged: {error}. Restore it from a copy.") from None
        if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise LookbackError(
                f"Cannot write {folder / CHECKPOINT}: {error}. Check whether the disk is full or read-only, "
                "then run again. The last checkpoint is intact."
            ) from None
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise full from None
        if error.errno in (errno.EACCES, errno.EROFS, errno.EEXIST, errno.ENOTDIR, errno.ENOENT, errno.EPERM):
            raise LookbackError(
                f"Cannot write to {error.filename or folder}: {error.strerror}. Give --out a folder that you may write."
            ) from None
        raise
