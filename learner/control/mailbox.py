"""How a command reaches the learner: it leaves a file in the run folder, and the learner removes it when done."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from lookback.core import times
from lookback.core.atomic_write import replacing
from lookback.core.errors import LookbackError

FOLDER = ".requests"
MODEL_SUFFIX = ".model"


class Confirmation(BaseModel):
    """The undone labels that may be learned. With neither ids nor classes, all may."""

    ids: list[str] = []
    classes: list[str] = []


class Request(BaseModel):
    """A request for what format 1 could not do has format 2, so that a learner of format 1 refuses it."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1, 2] = 1
    snapshot: int | None = None
    """The version to roll back to."""
    keep_labels: bool = False
    """Whether that rollback leaves the later labels to be learned again."""
    paused: bool | None = None
    confirm: Confirmation | None = None
    renames: list[tuple[str, str]] = []
    forget: list[str] = []
    promote: str | None = None
    """The name of a rebuilt model's file, beside the request."""


def new_name(run: Path, suffix: str) -> Path:
    return run / FOLDER / f"{times.now()}-{uuid.uuid4().hex[:8]}{suffix}"


def leave(run: Path, request: Request) -> Path:
    path = new_name(run, ".json")
    if request.keep_labels or request.confirm or request.renames or request.forget or request.promote:
        request = request.model_copy(update={"format": 2})
    with _writing(path.parent):
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(request.model_dump_json().encode())
    return path


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Nothing has changed. Free some space and ask again" if is_full else "Run this as the folder's owner"
        raise LookbackError(f"Cannot write to {folder}: {error.strerror}. {remedy}.") from None


@contextlib.contextmanager
def attachment(path: Path) -> Iterator[None]:
    """Make room for a file that a request will name, and remove the file unless a request still waits."""
    with _writing(path.parent):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    try:
        yield
    finally:
        if not pending(path.parents[1]):
            path.unlink(missing_ok=True)


def discard_attachment(path: Path, request: Request) -> None:
    if request.promote:
        (path.parent / request.promote).unlink(missing_ok=True)


def pending(run: Path) -> list[Path]:
    return sorted((run / FOLDER).glob("*.json"))


def read(path: Path) -> Request:
    try:
        return Request.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        raise LookbackError(f"The learner cannot read {path}. Use its version of Lookback, as its user.") from None


def answer(path: Path, refusal: str | None) -> None:
    refused = path.with_suffix(".refused")
    try:
        if refusal:
            refused.write_text(refusal, encoding="utf-8")
        else:
            refused.unlink(missing_ok=True)  # An attempt that a crash cut short may have been refused.
    except OSError:  # An empty file takes no space, and still tells the command that its request has failed.
        with contextlib.suppress(FileNotFoundError):
            os.truncate(path, 0)
            path.replace(refused)
    path.unlink(missing_ok=True)


def raise_if_refused(path: Path) -> None:
    """Raise the learner's refusal of an answered request, if it left one."""
    with contextlib.suppress(FileNotFoundError):
        refusal = path.with_suffix(".refused").read_text(encoding="utf-8")
        path.with_suffix(".refused").unlink()
        raise LookbackError(
            refusal
            or f"The request failed, as the disk that holds {path.parents[1]} is full. Free some space and ask again."
        )
