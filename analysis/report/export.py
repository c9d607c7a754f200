"""Writes a page's figures and tables as files, in place of those of the folder's last export."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from lookback.analysis.report import chart_style
from lookback.analysis.report.page import Chart, Page, Table
from lookback.analysis.report.table_formats import FORMATS
from lookback.analysis.text import counted
from lookback.core.errors import LookbackError

LISTING = ".lookback-export.json"
"""The files of the last export, each with its hash. No other file is ever removed, and nor is one that was edited."""

_FIGURES = ("svg", "png", "pdf")


def export_page(page: Page, folder: Path) -> list[str]:
    """Returns a warning if files that look like another export's are still there."""
    files = dict(_files(page))
    edited = _remove_last_export(folder)
    write_file(folder / LISTING, json.dumps({name: _hash(data) for name, data in files.items()}, indent=2).encode())
    for name, data in files.items():
        write_file(folder / name, data)
    if not (strays := sorted({*edited, *_lookalikes(folder)} - {folder / name for name in files})):
        return []
    return [
        f"{folder} also has {counted(len(strays), 'file')} that this export did not write, such as {strays[0]}. "
        "Remove what belongs to another run, or give --export a new folder."
    ]


def write_file(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise LookbackError(f"Cannot write {path}: {error.strerror}. Choose a place that you may write.") from None


def _files(page: Page, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for item in page.items():
        if isinstance(item, Chart):
            for kind, data in chart_style.render(item, _FIGURES).items():
                yield f"{prefix}{item.name}.{kind}", data
        elif isinstance(item, Table):
            table = replace(item, caption=f"{item.caption} {page.subtitle}".strip())
            for kind, write in FORMATS.items():
                yield f"{prefix}{item.name}.{kind}", write(table).encode()
    for name, inner in page.folded.items():
        yield from _files(inner, f"{prefix}{name}/")


def _remove_last_export(folder: Path) -> list[Path]:
    """Returns the files that had to stay."""
    try:
        listed = dict(json.loads((folder / LISTING).read_bytes()))
    except (OSError, ValueError, TypeError):
        return []
    paths = {folder / str(name): digest for name, digest in listed.items()}
    paths = {path: digest for path, digest in paths.items() if folder.resolve() in path.resolve().parents}
    for path, digest in paths.items():
        with contextlib.suppress(OSError):
            if _hash(path.read_bytes()) == digest:
                path.unlink()
                if path.parent != folder:
                    path.parent.rmdir()  # This fails until the folder is empty.
    return [path for path in paths if path.exists()]


def _lookalikes(folder: Path) -> Iterator[Path]:
    """Files that come in all three kinds of a figure or a table, as from an export that left no listing."""
    for first, *others in (_FIGURES, tuple(FORMATS)):
        for path in (*folder.glob(f"*.{first}"), *folder.glob(f"*/*.{first}")):
            siblings = [path.with_suffix(f".{kind}") for kind in others]
            if all(map(Path.exists, siblings)) and (path.parent == folder or not (path.parent / LISTING).exists()):
                yield from (path, *siblings)


def _hash(data: bytes) -> str:
    return sha256(data).hexdigest()
