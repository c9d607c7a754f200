"""A run's alerts, each with its end."""

from collections.abc import Mapping
from typing import Any

from lookback.analysis.runs.database import Database
from lookback.analysis.text import counted
from lookback.core.times import format_time

_ALERTS = """
SELECT number, alerts.kind, alerts.source, alerts.detail, id, epoch_us(alerts.time) AS began, alerts.tick,
    epoch_us(ends.time) AS ended, ends.tick AS end_tick, ends.detail AS end_detail
FROM alerts LEFT JOIN alert_ends ends USING (number) ORDER BY number
"""


def read_alerts(database: Database) -> list[dict[str, Any]]:
    """The summary's `alerts`, oldest first."""
    alerts = database.rows(_ALERTS) if database.counts["alerts"] else []
    for time, tick, images in (("began", "tick", "images_at_start"), ("ended", "end_tick", "images_at_end")):
        counts = iter(database.images_before([alert[tick] + 1 for alert in alerts if alert[tick] is not None]))
        for alert in alerts:
            alert[images] = None if alert.pop(tick) is None else next(counts)
            alert[time] = None if alert[time] is None else format_time(alert[time])
    return alerts


def described(alert: Mapping[str, Any]) -> str:
    """
    >>> alert = {"kind": "dark", "source": "north", "detail": "It is black.", "images_at_start": 40, "ended": None}
    >>> described(alert)
    'dark, on "north", after 40 images, and still open: It is black.'
    """
    source = f', on "{alert["source"]}"' if alert["source"] else ""
    end = f"ended after {alert['images_at_end']:,}" if alert["ended"] else "still open"
    return f"{alert['kind']}{source}, after {counted(alert['images_at_start'], 'image')}, and {end}: {alert['detail']}"
