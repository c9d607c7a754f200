"""Writes the files that the dashboard reads."""

import logging

import orjson
import pyarrow as pa

from lookback.analysis.dashboard.overview import Overview
from lookback.core.formats.view_files import GALLERY_FILE
from lookback.core.settings.schema import Settings
from lookback.learner.loop import Loop
from lookback.learner.storage.checkpoint import Store

logger = logging.getLogger(__name__)

_SOURCES = "SELECT id, source FROM images WHERE id IN (SELECT value FROM json_each(?)) AND time IS NOT NULL"
"""Several times as fast as `Ledger.find`. An entry of format 1 has no time, and no source either."""


def keep_views(settings: Settings, store: Store, loop: Loop) -> None:
    """Have each checkpoint bring the overview and the gallery up to date."""

    def known_sources(ids: list[str]) -> dict[str, str | None]:
        """The labels of a checkpoint are of images that its ledger holds."""
        return dict(store.database.execute(_SOURCES, [orjson.dumps(ids).decode()]))

    overview, gallery = Overview.up_to_date(store.folder, known_sources), loop.learner.gallery
    gallery.load(store.folder)
    if not settings.output.thumbnails:  # An earlier start may have had them on.
        (store.folder / GALLERY_FILE).unlink(missing_ok=True)
    has_warned = False

    def on_commit(number: int, tables: dict[str, pa.Table]) -> None:
        nonlocal has_warned
        overview.add(number, tables)
        try:
            gallery.write(store.folder, loop.learner.model.encoder.ranges)
            overview.write(store.folder)
        except OSError as error:
            if not has_warned:
                logger.warning("The dashboard will show old figures, as its files cannot be written: %s", error)
            has_warned = True

    store.on_commit = on_commit
