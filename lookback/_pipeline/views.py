"""Writes the files that the dashboard reads."""

import logging

import orjson
import pyarrow as pa

from lookback.analysis.dashboard.overview import Overview
from lookback.analysis.dashboard.pictures import SOURCES
from lookback.core.clock import monotonic
from lookback.core.formats.view_files import GALLERY_FILE
from lookback.core.pace import WritePace
from lookback.core.settings.schema import Settings
from lookback.learner.loop import Loop
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.merging import LAG

logger = logging.getLogger(__name__)

_GALLERY_BYTES_A_DAY, _OVERVIEW_BYTES_A_DAY = 200_000_000, 100_000_000


def keep_views(settings: Settings, store: Store, loop: Loop) -> None:
    """Have each checkpoint bring the overview and the gallery up to date."""

    def known_sources(ids: list[str]) -> dict[str, str | None]:
        """The labels of a checkpoint are of images that its ledger holds."""
        return dict(store.database.execute(SOURCES, [orjson.dumps(ids).decode()]))

    overview, gallery = Overview.up_to_date(store.folder, known_sources), loop.learner.gallery
    gallery.load(store.folder)
    if not settings.output.thumbnails:  # An earlier start may have had them on.
        (store.folder / GALLERY_FILE).unlink(missing_ok=True)
    has_warned = False
    gallery_pace, overview_pace = WritePace(_GALLERY_BYTES_A_DAY), WritePace(_OVERVIEW_BYTES_A_DAY)

    def on_commit(number: int, tables: dict[str, pa.Table]) -> None:
        nonlocal has_warned
        overview.add(number, tables)
        now = monotonic()
        try:
            # Commands wait for a whole checkpoint, so both files are written with each. In between, the dashboard adds
            # the newest parts to the overview itself. That works until they are merged, `LAG` checkpoints later.
            if store.is_whole or now >= gallery_pace.due:
                gallery_pace.note(gallery.write(store.folder, loop.learner.model.encoder.ranges), now)
            if store.is_whole or now >= overview_pace.due or number % LAG == 0:
                overview_pace.note(overview.write(store.folder), now)
        except OSError as error:
            if not has_warned:
                logger.warning("The dashboard will show old figures, as its files cannot be written: %s", error)
            has_warned = True

    store.on_commit = on_commit
