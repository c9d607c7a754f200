"""Publishes the learner's heartbeats, and saves every stage's last one in the run folder."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from lookback._pipeline.overload import OverloadNotice
from lookback._pipeline.watch_link import WatchedLink
from lookback.core import times
from lookback.core.asking.bias import BIASED_ESTIMATE
from lookback.core.formats.view_files import STATUS_FILE, read_view, write_view
from lookback.core.monitoring.heartbeat import ENDED, MOST_ALERTS, SILENCE, Heartbeat, OpenAlert
from lookback.core.monitoring.monitor import Monitor
from lookback.core.monitoring.webhook import posting
from lookback.core.settings.schema import Settings
from lookback.learner.alerts.trust import MOST_ERROR
from lookback.learner.loop import Loop
from lookback.learner.storage.checkpoint import Store

if TYPE_CHECKING:
    from lookback.learner.kafka.link import KafkaLink

_COUNTS = (
    "images",
    "labels",
    "correct",
    "updates",
    "refused_updates",
    "evicted",
    "repeated",
    "rejected",
    "expired",
    "skipped",
)
_READ_S = 0.25


@contextlib.contextmanager
def publishing_status(
    settings: Settings,
    store: Store,
    loop: Loop,
    monitor: Monitor,
    link: "KafkaLink | WatchedLink | None",
    stop: threading.Event,
) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each step. Meanwhile every stage's last heartbeat is kept in the run folder."""
    before, due, overload = loop.totals(), 0.0, OverloadNotice(settings)
    kafka = None if isinstance(link, WatchedLink) else link

    def read() -> None:
        totals = loop.totals()
        for name in _COUNTS:
            monitor.counts[name] = totals[name] - before[name]
        monitor.gauges, monitor.estimate_doubt = _gauges(settings, loop), _estimate_doubt(loop)
        monitor.alerts = [
            OpenAlert(**row._asdict()) for row in itertools.islice(loop.learner.alerts.board.open.values(), MOST_ALERTS)
        ]

    def read_link(link: "KafkaLink | WatchedLink") -> None:
        waiting, rate = link.behind(), monitor.heartbeat().rates["images"]
        monitor.gauges = monitor.gauges | {"behind_images": waiting}
        if isinstance(link, WatchedLink):
            monitor.problems, monitor.unread = [*link.problems(), *overload.text(waiting, rate)], link.unread()
        else:
            monitor.order = order = link.delegation.order()
            partitions = len(order.positions) if order else 1
            monitor.problems = overload.text(waiting, rate, len(link.delegation.ready), partitions, link.is_busy())

    def step() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _READ_S
            read()
            if link:
                read_link(link)
            monitor.pulse(kafka.offsets() if kafka else None)

    with contextlib.ExitStack() as stack:
        if webhook := settings.alerts.webhook:
            about = {"run": store.folder.resolve().name}
            stack.enter_context(posting(webhook.get_secret_value(), loop.learner.alerts.board.unsent, about))
        reader = None
        if kafka:
            from lookback.core.monitoring.heartbeat_topic import HeartbeatReader

            monitor.connect(kafka.cluster)
            monitor.outages = kafka.fetcher.problems
            reader = stack.enter_context(contextlib.closing(HeartbeatReader(kafka.cluster)))

        def save(own: Heartbeat) -> None:
            heartbeats = [own]
            if kafka and reader:
                reader.read()
                workers = reader.heard("encoder", SILENCE / times.SECOND)
                kafka.delegation.ready = [
                    one.recipe for one in workers if one.recipe and one.state not in (*ENDED, "stalled")
                ]
                if reader.has_caught_up:
                    heartbeats += [
                        heartbeat for heartbeat in reader.latest(times.now() - SILENCE) if heartbeat.stage != "learner"
                    ]
            with contextlib.suppress(OSError):  # The next checkpoint will say what is wrong with the disk.
                write_view(
                    store.folder / STATUS_FILE, {"beats": [one.model_dump(exclude={"order"}) for one in heartbeats]}
                )

        read()
        save(monitor.heartbeat())
        monitor.listen(save)
        stack.callback(monitor.listen, None)
        with monitor.until_the_end(stop):
            yield step
            read()


def show_stopped(settings: Settings, store: Store, loop: Loop) -> None:
    """Bring the last heartbeat of a learner that is not running up to date with its checkpoint."""
    if status := read_view(store.folder / STATUS_FILE):
        status["beats"][0]["gauges"] = _gauges(settings, loop)
        write_view(store.folder / STATUS_FILE, status)


def _estimate_doubt(loop: Loop) -> str:
    error = loop.learner.estimator.error() or 0
    is_off = error > MOST_ERROR
    off = f"It has lately been off by {100 * error:.0f} points." if is_off else ""
    return loop.learner.alerts.doubt() or (BIASED_ESTIMATE if loop.learner.labels_biased() else off)


def _gauges(settings: Settings, loop: Loop) -> dict[str, float]:
    learner, dry_after = loop.learner, settings.monitor.dry_after
    estimator, total = learner.estimator, learner.metrics.so_far()
    error = estimator.error()
    gauges = {
        "waiting_images": max(total["images"] - total["labeled"] - total["expired"] + total["revived"], 0),
        "pool_examples": learner.pool_size,
        "unlearned_labels": learner.unlearned(),
        "archived_images": len(learner.archive),
        "model_version": learner.model.version,
        "learning_paused": learner.paused,
        "measured_accuracy": estimator.measured(),
        "estimated_accuracy": None if error is None else estimator.current(),  # Shown only with its error.
        "estimate_error": error,
        "estimate_trusted": None if error is None else not _estimate_doubt(loop),
        **learner.audit_scores.current()._asdict(),
        "chosen_images": learner.audit_scores.chosen,
        "labels_biased": learner.labels_biased(),
        "open_alerts": len(learner.alerts.board.open),
        "label_silence_seconds": learner.label_gaps.silence_s(loop.now()),
        "label_silence_limit_seconds": settings.seconds(dry_after) if dry_after else learner.label_gaps.limit_s(),
    }
    return {name: float(value) for name, value in gauges.items() if value is not None}
