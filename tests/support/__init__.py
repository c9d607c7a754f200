"""What many tests share: small images and data sets, and ways to run Lookback."""

import io
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
from PIL import Image

from harness.forked import Forked
from harness.patterns import pattern
from harness.stages import LOOKBACK, clean_environment
from harness.stages import rows as rows
from harness.stages import wait_for as wait_for
from lookback.core.settings.loading import given_settings, load_settings
from lookback.core.settings.resuming import resumed_settings

TABLES = (
    "predictions",
    "labels",
    "updates",
    "metrics",
    "truth",
    "holdout",
    "rejected",
    "expired",
    "selections",
    "actions",
)


def settings_of(**values):
    """Settings from keywords, with `__` for the dot of a section."""
    return load_settings({key.replace("__", "."): value for key, value in values.items()}, variables=False)


def run_embedded(out, stop=None, **values):
    from lookback._pipeline.run_learner import learn

    given = {key.replace("__", "."): value for key, value in values.items()} | {"out": out}
    return learn(resumed_settings(given_settings(given, variables=False)), stop or threading.Event())


class LiveLink:
    """The part of a hand-fed link that does nothing: it has no end, no listener and no position."""

    def ending(self):
        return None

    def send(self, outcome):
        pass

    def position(self):
        return {}


def command(*args, env=None, cwd=None, timeout=200):
    """With `env`, a new Python is started, since some variables count only then."""
    if env is None:
        with tempfile.TemporaryDirectory() as folder:
            outputs = Path(folder, "out"), Path(folder, "err")
            with Forked(args, clean_environment(), *outputs, cwd) as process:
                return subprocess.CompletedProcess(args, process.wait(timeout), *(one.read_text() for one in outputs))
    return subprocess.run(
        [*LOOKBACK, *map(str, args)],
        capture_output=True,
        text=True,
        env=clean_environment(**env),
        cwd=cwd,
        timeout=timeout,
    )


def assert_refused(done, *words):
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr
    for word in words:
        assert word in done.stderr


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, kind, **options)
    return file.getvalue()


def picture(seed, label=0):
    return encoded(pattern(label, np.random.default_rng(seed)))


def write_idx(folder, train, test=0, classes=6):
    """A data set of patterns. Returns the training pixels and labels."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    written = {}
    for split, count in {"train": train, "t10k": test}.items():
        if count:
            labels = (np.arange(count) % classes).astype(np.uint8)
            pixels = np.stack([pattern(label, rng) for label in labels])
            (folder / f"{split}-images-idx3-ubyte").write_bytes(
                struct.pack(">4I", 0x803, *pixels.shape) + pixels.tobytes()
            )
            (folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels.tobytes())
            written[split] = pixels, labels
    return written["train"]
