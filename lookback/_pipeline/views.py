"""Writes the files that the dashboard reads."""

import logging

import pyarrow as pa

from lookback.analysis.dashboard.overview import Overview
from lookback.core.formats.view_files import GALLERY_FILE
from lookback.core.settings.schema import Settings
from lookback.learner.loop import Loop
from lookback.learner.storage.checkpoint import Store

logger = logging.getLogger(__name__)


def keep_views(settings: Settings, store: Store, loop: Loop) -> None:
    """Have each checkpoint bring the overview and the gallery up to date."""
    overview, gallery = Overview.up_to_date(store.folder), loop.learner.gallery
    if not settings.output.thumbnails:
        (store.folder / GALLERY_FILE).unlink(missing_ok=True)
    gallery.load(store.folder)
    has_warned = False

    def on_commit(number: int, tables: dict[str, pa.Table]) -> None:
        nonlocal has_warned
        overview.add(number, tables)
        try:
            if settings.output.thumbnails:
                gallery.write(store.folder)
            overview.write(store.folder)
        except OSError as error:
            if not has_warned:
                logger.warning("The dashboard will show old figures, as its files cannot be written: %s", error)
            has_warned = True

    store.on_commit = on_commit
