"""Finds a run's listing of images to label, and makes it if no learner has."""

import contextlib
from pathlib import Path

from lookback.core.asking.desk import Desk
from lookback.core.asking.listing import Listing
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file
from lookback.learner.storage.ownership import BusyError, is_owned

_MOST_BATCHES = 12


def current_listing(run: Path) -> Listing:
    stored = read_run_file(run)
    settings, listing = stored["settings"], Listing.read(run)
    if not settings["ask"].get("size", 1) or not (settings["live"] or settings["archive"]["size"]):
        raise LookbackError(
            f"{run} keeps no queue, as its ask.size or archive.size is 0. Make a run with a higher one."
        )
    if not (listing and listing.is_complete) and not is_owned(run):
        with contextlib.suppress(BusyError):
            return _make_listing(run)
    if listing:
        return listing
    if not settings["live"]:
        raise LookbackError(f"{run} is a replay that is running. Ask again when it has finished.")
    return Listing()


def _make_listing(run: Path) -> Listing:
    """This opens the run as its learner would, and saves nothing but the listing."""
    from lookback._pipeline.run_learner import make_model
    from lookback.core.clock import Clock
    from lookback.learner.asking.clerk import LISTED
    from lookback.learner.loop import Loop
    from lookback.learner.model.loading import run_settings
    from lookback.learner.storage.folder import open_store

    settings = run_settings(run, "cpu")
    model = make_model(settings, run)
    with open_store(run) as store, contextlib.closing(model.feature_cache), contextlib.closing(Desk(run)) as desk:
        queue = Loop(settings, store, model, Clock()).learner.queue
        model.settle()
        for _ in range(min(queue.suspects.batches_left, _MOST_BATCHES)):
            queue.suspects.look()
        queue.out = desk.out(store.waiting.images, taken=0)
        listing = queue.listing(LISTED, is_whole=True)
        listing.is_complete = True
        listing.write(run)
    return listing
