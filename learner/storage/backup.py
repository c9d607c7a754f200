"""Copies a run folder whose learner may be running, so that the copy resumes.

The checkpoint is read in one transaction, and it names the parts that belong to it. A part never changes, so any file
of that name will do. The other databases, which hold people's answers, are copied after the checkpoint, so they have
all that it has read. Plain files, such as snapshots, are copied before it, so none is ahead of it. The copy is then
like the folder after a crash.
"""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.formats.parts import (
    MergingError,
    is_stub,
    part_name,
    part_names,
    require_intact,
    rereading,
    table_of,
)
from lookback.core.formats.read_only import read_only_uri
from lookback.core.formats.run_file import RUN_FILE, STAGING, read_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.learner.storage import parts
from lookback.learner.storage.checkpoint import CHECKPOINT

PRIVATE_KAFKA = ".kafka"
_COPIED_APART = {*SCHEMAS, CHECKPOINT, PRIVATE_KAFKA, RUN_FILE}
_LEFT_OUT = (".lock", ".owner.*", STAGING, parts.MERGING, ".*.draft", "*.sqlite-*", ".status.json", ".queue.json")


def back_up(run: Path, out: Path) -> bool:
    """Returns whether the copy has the topics of the run's private Kafka. `out` appears whole or not at all."""
    read_run_file(run)
    try:
        _require_free(run, out := out.resolve())
        out.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=f".{out.name}.unfinished-", dir=out.parent) as scratch,
            _stopped_kafka(run) as has_kafka,
        ):
            (draft := Path(scratch, "run")).mkdir()
            shutil.copymode(run, draft)
            _copy_all(run, draft, has_kafka)
            draft.replace(out)  # This fails if anything has been put there meanwhile.
        parts.sync_folder(out.parent)
    except (OSError, sqlite3.Error) as error:
        raise LookbackError(
            f"Cannot copy {run} to {out}: {error}. No copy was made. Check the permissions and the free space."
        ) from None
    return has_kafka


def _require_free(run: Path, out: Path) -> None:
    if out.is_relative_to(run.resolve()):
        raise LookbackError(f"{out} lies in the run folder. Give --out a folder outside it.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise LookbackError(f"{out} is already in use, and is left as it is. Give --out a new or empty folder.")
    if out.is_mount() or out == Path.cwd():
        raise LookbackError(f"The finished copy cannot be renamed to {out}. Give --out a new folder inside it.")


@contextlib.contextmanager
def _stopped_kafka(run: Path) -> Iterator[bool]:
    """Whether the run has a private Kafka that is stopped. It is then kept from starting."""
    with contextlib.ExitStack() as stack:
        is_stopped = False
        if (run / PRIVATE_KAFKA).is_dir():
            with contextlib.suppress(Timeout):
                is_stopped = bool(stack.enter_context(FileLock(run / PRIVATE_KAFKA / ".lock", timeout=0)))
        yield is_stopped


def _copy_all(run: Path, draft: Path, has_kafka: bool) -> None:
    description = (run / RUN_FILE).read_bytes()  # It must not say that a replay is finished before its tables do.
    _copy_parts(run, draft, part_names(run))  # Most are copied now, so that the checkpoint's transaction is short.
    others = [path for path in _files(run, _COPIED_APART) if path.suffix != ".sqlite"]
    for path in others:
        _copy_file(path, draft / path.relative_to(run))
    _copy_checkpoint(run, draft)
    for path in _files(run, _COPIED_APART):
        if path.suffix == ".sqlite":
            with _reading(path) as database:
                _copy_database(database, path, draft / path.relative_to(run))
    for path in _files(run / PRIVATE_KAFKA, set()) if has_kafka else ():
        _copy_file(path, draft / path.relative_to(run))
    (draft / RUN_FILE).write_bytes(description)
    for path in (*draft.rglob("*"), draft):
        if not path.is_symlink():
            parts.sync_folder(path)


@rereading
def _copy_checkpoint(run: Path, draft: Path) -> None:
    if not (run / CHECKPOINT).exists():
        raise LookbackError(f"{run} has no {CHECKPOINT}, so no copy of it could resume. Copy its files as they are.")
    with _reading(run / CHECKPOINT) as database:
        listed = {name for (name,) in database.execute("SELECT name FROM parts")}
        if lost := _copy_parts(run, draft, listed - part_names(draft)):
            with _reading(run / CHECKPOINT) as now:
                is_listed = now.execute("SELECT 1 FROM parts WHERE name = ?", lost[:1]).fetchone()
            if is_listed:
                raise DamagedRunError(f"{run / lost[0]} is missing, so no copy was made. Restore it from an older one.")
            raise MergingError(run / table_of(lost[0]))
        _copy_database(database, run / CHECKPOINT, draft / CHECKPOINT)
    stubbed = {table_of(name) for name in listed if is_stub(name)}
    for name in part_names(draft) - listed - {part_name(table, 0) for table in SCHEMAS.keys() - stubbed}:
        (draft / name).unlink()


def _copy_parts(run: Path, draft: Path, names: set[str]) -> list[str]:
    """Returns the names of the parts that are gone. A committed part may still be on its way to its table."""
    lost = []
    for name in sorted(names):
        places = run / name, parts.draft_path(run, name), parts.staged_path(run, name), run / name
        if any(_copy_file(place, draft / name) for place in places):
            try:
                require_intact(draft / name, table_of(name))
            except DamagedRunError:
                raise DamagedRunError(f"{run / name} is damaged, so no copy was made. Restore it first.") from None
        else:
            lost.append(name)
    return lost


def _files(folder: Path, but: set[str]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name not in but and not any(map(path.match, _LEFT_OUT)):
            if path.is_dir():
                yield from _files(path, set())
            elif path.is_file():
                yield path


def _copy_file(path: Path, copy: Path) -> bool:
    """False if the file has gone, as an old snapshot or an answered request may."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy2(path, copy)
    except FileNotFoundError:
        return False
    return True


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction. It takes SQLite's locks if it may, since a stopped run can start at any time."""
    uri = f"{path.absolute().as_uri()}?mode=rw" if os.access(path, os.W_OK) else read_only_uri(path.absolute())
    with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=60)) as database:
        database.execute("BEGIN")
        database.execute("SELECT count(*) FROM sqlite_schema").fetchall()
        yield database


def _copy_database(database: sqlite3.Connection, path: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(copy)) as target:
        database.backup(target)
    shutil.copymode(path, copy)
