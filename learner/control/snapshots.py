"""A live run's earlier models, each a zip file in its folder."""

import contextlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lookback.core.atomic_write import replacing
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import FORMAT, require_known_format
from lookback.core.times import SECOND, parse_time, parse_when

if TYPE_CHECKING:  # That module imports torch.
    from lookback.learner.storage.packing import Packed

FOLDER = "snapshots"
_NAME = re.compile(r"(\d{4}(?:0[1-9]|1[0-2])[0-3]\dT\d{6}Z)-v(\d+)(-replaced)?\.zip")
_MOST_REPLACED = 3
"""How many models that a promotion replaced are kept, whatever `snapshots.keep` says."""


class SnapshotError(LookbackError):
    """A snapshot cannot be read or written. The run itself is unharmed."""


class Snapshot(NamedTuple):
    version: int
    time: int
    """When the snapshot was taken, rounded down to the second."""
    path: Path

    def about(self) -> dict[str, Any]:
        """Its `format`, its exact `time`, and the `labels` and `measured_accuracy` of the run then."""
        about: dict[str, Any] = json.loads(self._read("about.json"))
        require_known_format(about["format"], self.path)
        return about

    @property
    def was_replaced(self) -> bool:
        return self.path.stem.endswith("-replaced")

    def rewrite(self, packed: "Packed") -> None:
        about = self.about()
        with _saving(self.path):
            _write(self.path, about, packed)

    def packed(self) -> tuple[str, bytes]:
        return self._read("state.json").decode(), self._read("arrays.npz")

    def _read(self, name: str) -> bytes:
        try:
            with zipfile.ZipFile(self.path) as archive:
                return archive.read(name)
        except (OSError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise SnapshotError(f"Cannot read {self.path}: {error}. Choose another snapshot.") from None


def list_snapshots(run: Path) -> list[Snapshot]:
    """The run's snapshots, oldest first."""
    named = ((_NAME.fullmatch(path.name), path) for path in (run / FOLDER).glob("*.zip"))
    return sorted(Snapshot(int(name[2]), parse_time(name[1]), path) for name, path in named if name)


def choose_snapshot(snapshots: Sequence[Snapshot], to: str, now: int) -> Snapshot | None:
    """The snapshot that `--to` names: by its version, or as the last one taken by a time."""
    if to.isdecimal():
        fitting = [snapshot for snapshot in snapshots if str(snapshot.version) == to]
    else:
        moment = parse_when("--to", to, now) or 0
        # A snapshot's time is rounded down to the second, so one from the moment's own second may be later than it.
        # Such a snapshot fits only if the moment is exactly its listed time.
        fitting = [snapshot for snapshot in snapshots if snapshot.time == moment or snapshot.time + SECOND <= moment]
    return fitting[-1] if fitting else None


def write_snapshot(
    run: Path, version: int, about: dict[str, Any], packed: "Packed", keep: int, is_replaced: bool = False
) -> None:
    """`is_replaced` says that a promotion is about to replace this model."""
    taken = datetime.fromtimestamp(about["time"] // SECOND, UTC)
    path = run / FOLDER / f"{taken:%Y%m%dT%H%M%SZ}-v{version}{'-replaced' * is_replaced}.zip"
    with _saving(path):
        path.parent.mkdir(exist_ok=True)
        _write(path, about, packed)
        for same in list_snapshots(run):
            if same.version == version and same.path != path:
                same.path.unlink()
        every = list_snapshots(run)
        pinned = [snapshot for snapshot in every if snapshot.was_replaced][-_MOST_REPLACED:]
        held = [snapshot for snapshot in every if snapshot not in pinned]
        while len(held) > keep:
            held.pop(least_missed([snapshot.time for snapshot in held])).path.unlink()


def _write(path: Path, about: dict[str, Any], packed: "Packed") -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare `ZipInfo` has a fixed date. A name would get today's, and a zip file allows none before 1980.
        archive.writestr(zipfile.ZipInfo("about.json"), json.dumps(about | {"format": FORMAT}))
        archive.writestr(zipfile.ZipInfo("state.json"), packed.text)
        archive.writestr(zipfile.ZipInfo("arrays.npz"), packed.archive())


@contextlib.contextmanager
def _saving(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SnapshotError(
            f"Cannot save a snapshot in {path.parent}: {error.strerror}. Check its permissions and the free space."
        ) from None


def least_missed(times: Sequence[int]) -> int:
    """The index of the snapshot whose removal leaves the smallest gap for its age. The newest and oldest stay.

    >>> least_missed([seconds * SECOND for seconds in (0, 10, 20, 30, 40)])
    1
    """
    ages = [max(times[-1] - time, 0) + 10 * SECOND for time in times]
    return min(range(1, len(times) - 1), key=lambda place: ages[place - 1] / ages[place + 1], default=0)
