"""A run with all that makes a page hard: missing labels, corrections, 40 long class names and three cameras."""

import contextlib
import socket
import threading
from unittest import mock

import numpy as np

from lookback._launch.local_broker import free_port
from lookback.analysis.dashboard.server import serve
from lookback.learner.learner import Learner
from tests.support import encoded, run_embedded, wait_for

CLASSES = [f"surface_defect_on_the_outer_housing_variant_{n:02d}_as_seen_under_the_ring_light" for n in range(40)]
CAMERAS = [f"hall-2/assembly-line-north/inspection-station-{name}/overhead-camera" for name in ("a", "b", "<c>")]
IMAGES, START = 900, 1_700_000_000
_LOOKS = np.random.default_rng(0).integers(0, 256, (len(CLASSES), 8, 8))


def photos():
    """A third get no label. Of the others, some are corrected to the right class or a wrong one, or withdrawn."""
    rng = np.random.default_rng(1)
    for n in range(IMAGES):
        kind, camera = int(rng.integers(len(CLASSES))), int(rng.integers(len(CAMERAS)))
        pixels = (_LOOKS[kind] + rng.normal(0, 40 + 40 * camera, (8, 8))).clip(0, 255).astype(np.uint8)
        image = {
            "id": f"{CAMERAS[camera]}/2023-11-14_shift-early_batch-0007_frame-{n:05d}_exposure-auto.png",
            "image": b"junk" if n % 20 == 19 else encoded(pixels),
            "time": START + n,
            "source": CAMERAS[camera],
        }
        right, wrong = CLASSES[kind], CLASSES[kind - 1]
        labels = [[wrong, right], [right, wrong], [right, None], [right]][min(n % 11, 3)]
        if n % 3 == 0:
            yield image
            continue
        for place, label in enumerate(labels):
            yield image | {"label": label, "label_time": START + n + 30 + 90 * place}


def run_plant(folder, stop_at_tick=None, **values):
    stop, learn = threading.Event(), Learner.learn

    def learn_then_stop(learner, tick):
        if tick.index == stop_at_tick:
            stop.set()
        return learn(learner, tick)

    values |= {"order": "recorded", "delay": "recorded", "tick": "10s", "model__classifier": "lda"}
    with mock.patch.object(Learner, "learn", learn_then_stop):
        return run_embedded(folder, stop, data=f"{__name__}:photos", **values)


@contextlib.contextmanager
def dashboard(folder):
    """Yields the address of the folder's dashboard, which a thread serves."""
    port, stop = free_port(), threading.Event()
    thread = threading.Thread(target=serve, args=(folder, "127.0.0.1", port, (), False, stop))
    thread.start()

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    try:
        wait_for(listens, "the dashboard")
        yield f"http://127.0.0.1:{port}"
    finally:
        stop.set()
        thread.join()
