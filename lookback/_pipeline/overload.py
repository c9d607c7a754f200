"""Says that the learner is behind, by how much, and what would help."""

import logging
import time

from lookback.core.settings.schema import Settings
from lookback.core.spans import describe_span

logger = logging.getLogger(__name__)

_LOG_EVERY_S = 60


class OverloadNotice:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._logged_at: float | None = None

    def text(self, waiting: int, rate: float, workers: int = 0, partitions: int = 1, is_busy: bool = True) -> list[str]:
        """A problem for the heartbeat, which is logged now and then. `rate` is in images a second."""
        if not waiting:
            if self._logged_at is not None:
                logger.info("The learner has caught up")
            self._logged_at = None
            return []
        pace = f", which take {describe_span(round(waiting / rate))} at {rate:,.0f} a second" if rate >= 1 else ""
        text = f"It is behind by {waiting:,} images{pace}. {self._remedy(workers, partitions, is_busy)}"
        if self._logged_at is None or time.monotonic() > self._logged_at + _LOG_EVERY_S:
            self._logged_at = time.monotonic()
            logger.warning("The learner does not keep up. %s", text)
        return [text]

    def _remedy(self, workers: int, partitions: int, is_busy: bool) -> str:
        settings = self._settings
        if not settings.broker:
            return "If that lasts, use a GPU, or run on Kafka with encoder workers: --broker local --encoders 2."
        if not workers:
            remedy = "Start encoder workers with `lookback encode` or --encoders"
        elif is_busy:
            remedy = "The learner is the limit, and more workers would not help. Send fewer images"
        elif workers < partitions:
            remedy = f"Start more encoder workers, up to the {partitions} partitions of the images"
        else:
            remedy = "Each partition of the images has its worker. Give the workers more threads or a GPU"
        return f"{remedy}." if settings.overload.skip_after else f"{remedy}, or set overload.skip_after to skip some."
