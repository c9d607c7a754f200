"""How a command reaches the learner: it leaves a file in the run folder, and the learner removes it when done."""

import contextlib
import uuid
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from lookback.core import times
from lookback.core.atomic_write import replacing
from lookback.core.errors import LookbackError

FOLDER = ".requests"


class Request(BaseModel):
    format: Literal[1] = 1
    snapshot: int | None = None
    """The version to roll back to."""
    paused: bool | None = None


def leave(run: Path, request: Request) -> Path:
    path = run / FOLDER / f"{times.now()}-{uuid.uuid4().hex[:8]}.json"
    try:
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(request.model_dump_json().encode())
    except OSError as error:
        raise LookbackError(
            f"Cannot write to {path.parent}: {error.strerror}. Run this as the folder's owner."
        ) from None
    return path


def pending(run: Path) -> list[Path]:
    return sorted((run / FOLDER).glob("*.json"))


def read(path: Path) -> Request:
    try:
        return Request.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        raise LookbackError(f"The learner cannot read {path}. Use its version of Lookback, as its user.") from None


def answer(path: Path, refusal: str | None) -> None:
    if refusal:
        path.with_suffix(".refused").write_text(refusal, encoding="utf-8")
    path.unlink(missing_ok=True)


def raise_if_refused(path: Path) -> None:
    """Raise the learner's refusal of an answered request, if it left one."""
    with contextlib.suppress(FileNotFoundError):
        refusal = path.with_suffix(".refused").read_text(encoding="utf-8")
        path.with_suffix(".refused").unlink()
        raise LookbackError(refusal)
