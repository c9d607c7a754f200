"""A live run's earlier models, each a zip file in its folder."""

import json
import re
import zipfile
import zlib
from collections.abc import Sequence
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
_NAME = re.compile(r"(\d{4}(?:0[1-9]|1[0-2])[0-3]\dT\d{6}Z)-v(\d+)\.zip")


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


def write_snapshot(run: Path, version: int, about: dict[str, Any], packed: "Packed", keep: int) -> None:
    path = run / FOLDER / f"{datetime.fromtimestamp(about['time'] // SECOND, UTC):%Y%m%dT%H%M%SZ}-v{version}.zip"
    try:
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            # A bare `ZipInfo` has a fixed date. A name would get today's, and a zip file allows none before 1980.
            archive.writestr(zipfile.ZipInfo("about.json"), json.dumps({"format": FORMAT} | about))
            archive.writestr(zipfile.ZipInfo("state.json"), packed.text)
            archive.writestr(zipfile.ZipInfo("arrays.npz"), packed.archive())
        held = list_snapshots(run)
        while len(held) > keep:
            held.pop(least_missed([snapshot.time for snapshot in held])).path.unlink()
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
