"""Wires the learner to its run folder, to its input and, in a replay, to the scorer."""

import contextlib
import logging
import shlex
import threading
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from lookback._pipeline.asking_link import AskingLink
from lookback._pipeline.learner_status import publishing_status
from lookback._pipeline.progress import show_progress
from lookback._pipeline.replay_link import EmbeddedLink
from lookback._pipeline.replay_scorer import Scorer
from lookback._pipeline.views import keep_views
from lookback._pipeline.watch_link import WatchedLink
from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file, write_run_file
from lookback.core.kafka.replay_header import REPLAY_ORIGIN
from lookback.core.monitoring.monitor import Monitor, monitoring
from lookback.core.settings.identity import run_path, settings_identity
from lookback.core.settings.schema import Settings
from lookback.core.times import SECOND
from lookback.learner.archive import revisions
from lookback.learner.asking.choosers import make_chooser
from lookback.learner.loop import Link, Loop
from lookback.learner.model.encoders import feature_cache
from lookback.learner.model.encoders.pixels import PixelCache
from lookback.learner.model.loading import begin, present_settings, saved_kind, saved_state
from lookback.learner.model.model import Model
from lookback.learner.rebuilding.scoring import assess
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.folder import as_begun, claim_run, stored_run
from lookback.learner.storage.upkeep import Upkeep
from lookback.learner.strategies.built_in import make_strategy
from lookback.processors.sqlite_join import forget_waiting
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.datasets.load import load_dataset
from lookback.producers.datasets.reading import doubts, log_reading
from lookback.producers.replay.plan import Plan, make_plan
from lookback.producers.watch.watcher import watched_folder

logger = logging.getLogger(__name__)

_MANY_LATE = 0.15


def learn(
    settings: Settings,
    stop: threading.Event,
    *,
    progress: bool = False,
    dataset: Dataset | None = None,
    cache: PixelCache | None = None,
    features: Path | None = None,
) -> Path:
    """Run the learner until its replay ends or `stop` is set, and return the run folder.

    Without a broker this is the whole pipeline. Many runs in one process may share `dataset` and `cache`.
    Runs in any process may share a folder of `features`.
    """
    if settings.watches_in_process:
        watched_folder(settings)
    elif settings.live and not settings.broker:
        raise LookbackError("A live run needs a source. Add --watch for a folder, or --broker HOST:PORT or local.")
    if settings.encoders.count and not settings.broker:
        raise LookbackError("Encoder workers read from Kafka. Add --broker HOST:PORT or local, or drop --encoders.")
    with monitoring(settings, "learner", stop) as monitor:
        return _learn(settings, stop, monitor, progress, dataset, cache, features)


def _learn(
    settings: Settings,
    stop: threading.Event,
    monitor: Monitor,
    progress: bool,
    dataset: Dataset | None,
    cache: PixelCache | None,
    features: Path | None,
) -> Path:
    folder = run_path(settings)
    settings = as_begun(settings, folder)
    budget_factor = make_strategy(settings).budget_factor
    loaded = None if settings.live or dataset else load_dataset(settings, stop)
    plan = make_plan(data, settings) if (data := dataset or loaded) else None
    embedded = (
        (AskingLink if settings.ask.share else EmbeddedLink)(settings, plan) if plan and not settings.broker else None
    )
    make_chooser(settings.ask.choose)  # A refused run must leave no folder.
    identity = plan.header.identity if plan else settings_identity(settings)

    with contextlib.ExitStack() as stack:
        _announce(settings.model_copy(update={"model": present_settings(folder, settings)}), plan, budget_factor)
        if plan and loaded:  # A sweep says this once for all its runs.
            log_reading(loaded)
            for warning in (*plan.warnings, *doubts(loaded, plan.stream, settings)):
                logger.warning("%s", warning)
        del data, loaded  # The plan holds the images that are sent, which may be few of them.
        stored = stored_run(folder, settings, identity)
        model = make_model(settings, folder, cache, features)
        stack.callback(model.feature_cache.close)
        is_start = (settings.model.start or settings.model.weights) and not (stored and saved_state(folder))
        inherited = begin(model, settings).get("novelty") if is_start else None
        link: Link | None = embedded
        kafka = watched = None
        if settings.broker and not (stored and stored["finished"]):  # Connect first: a refused run leaves no folder.
            from lookback.core.kafka.cluster import Cluster
            from lookback.learner.kafka.connect import connect

            link = kafka = stack.enter_context(connect(Cluster(settings, stop), plan.header if plan else None))
        store = stack.enter_context(claim_run(folder, settings, identity, _describe_data(plan)))
        loop = Loop(settings, store, model, clock := Clock(), plan.ticks.origin if plan else REPLAY_ORIGIN)
        if inherited and settings.model.start:
            loop.learner.novelty.inherit(inherited, settings.model.start.resolve().name)
        if loop.clerk and settings.watches_in_process:
            watched = WatchedLink(settings, store.database, loop.clerk.new_answers)
            link = stack.enter_context(contextlib.closing(watched))
        elif kafka:
            kafka.serve(loop.learner, loop.clerk.new_answers if loop.clerk else list)
        if loop.finished or not link:
            logger.info("The run in %s is already finished. Give another --out to run it again.", folder)
        else:
            if loop.next_tick:
                logger.info("Resuming %s after %s images", folder, f"{loop.totals()['images']:,}")
            if loop.learner.paused:
                logger.warning("Learning is paused, until `lookback resume %s`", shlex.quote(str(folder)))
            total = len(plan.stream) if plan else None
            attach(settings, store, loop)
            reports = [stack.enter_context(publishing_status(settings, store, loop, monitor, kafka or watched, stop))]
            if settings.live:
                reports.append(stack.enter_context(Upkeep(settings, store, clock)).step)
            if progress:
                reports.append(stack.enter_context(show_progress(loop.totals, total, loop.learner.labels_biased)))
            loop.run(link, stop, Scorer(plan, settings) if plan else None, reports)
        if loop.finished:
            if dataset:  # A sweep keeps its runs' tables, and not a copy of the images for each.
                revisions.empty(store.archive)
            elif plan and not plan.holdout:
                _assess(settings, store, loop)
            store.mark_finished()
            model.feature_cache.close()
            (folder / feature_cache.FILE).unlink(missing_ok=True)
            if settings.updates_per_tick:
                _report_unlearned(settings, loop.totals())
    return folder


def make_model(
    settings: Settings, folder: Path, cache: PixelCache | None = None, features: Path | None = None
) -> Model:
    """An untrained model, of the kind that the run in `folder` has."""
    keep_s = settings.wait_length / SECOND if settings.live else None
    return Model(settings, cache, feature_cache.FeatureCache(features or folder, keep_s), saved_kind(folder))


def attach(settings: Settings, store: Store, loop: Loop) -> None:
    """Connect the learner to what else keeps images in its folder."""
    keep_views(settings, store, loop)
    store.on_forget = partial(forget_waiting, store.database)


def _assess(settings: Settings, store: Store, loop: Loop) -> None:
    """Note how good a finished replay's model is. A model that came trained may know any of its images already."""
    run, curriculum = read_run_file(store.folder), loop.learner.trainer.curriculum
    if "assessment" in run or not curriculum or settings.model.start or settings.model.classes:
        return
    if not loop.learner.labels_biased():  # Images that the queue chose would make any model look bad.
        assessment = assess(loop.learner.model, store.archive, store.ledger, settings)
        write_run_file(store.folder, run | {"assessment": assessment})
    if curriculum.credit > len(store.archive) * settings.archive.passes / 2:
        logger.info(
            "The budget left this network little time to rehearse its labels. `lookback rebuild %s --promote` trains "
            "it fully, which is often far more accurate.",
            shlex.quote(str(store.folder)),
        )


def _report_unlearned(settings: Settings, totals: Counter[str]) -> None:
    """A replay learns only until its last image."""
    late, labels = totals["after_the_end"], totals["labels"]
    if not totals["updates"] and not totals["refused_updates"]:
        longer = "a shorter --delay" if settings.order == "recorded" else "a longer tick, as in --set tick=10m"
        if settings.ask.share:
            longer = "a higher --ask or --limit" if not labels else f"a smaller --batch, or {longer}"
        logger.warning("Nothing was learned, as no label came before the last image. Try %s.", longer)
    elif late > _MANY_LATE * labels:
        remedy = "For all, add --delay none."
        if settings.ask.share:  # Even with no delay, a label comes in the tick after it was asked for.
            remedy = f"For more, {'lower --batch' if settings.delay == 'none' else 'add --delay none'}."
        text = "%s of %s labels came after the last image, and were scored but not learned. %s"
        logger.warning(text, f"{late:,}", f"{labels:,}", remedy)


def _describe_data(plan: Plan | None) -> dict[str, Any] | None:
    if plan is None:
        return None
    return {
        "images": len(plan.stream),
        "holdout_images": len(plan.holdout or ()),
        "classes": list(plan.classes),
        "task_ends": plan.task_ends,
        **plan.inputs,
    }


def _describe_model(settings: Settings) -> str:
    model, name = settings.model, settings.model.chosen_classifier
    parts = {
        f"one hidden layer of {model.hidden} units" if name == "mlp" else name: True,
        f"on {'fine-tuned' if model.finetune else 'frozen'} {model.backbone} features": model.backbone,
        f"from {model.start or model.weights}": model.start or model.weights,
        f"Adam at {model.learning_rate:g}": not model.has_sums,
        "class-balanced": model.balanced and not model.has_sums,
        "tracking the class mix": settings.decision.track,
    }
    return ", ".join(text for text, applies in parts.items() if applies)


def _announce(settings: Settings, plan: Plan | None, budget_factor: int) -> None:
    logger.info(
        "Strategy %s; model: %s; budget: %g per %s tick, batches of %d",
        settings.strategy,
        _describe_model(settings),
        settings.updates_per_tick * budget_factor,
        settings.tick,
        settings.batch,
    )
    if plan:
        images = f"{len(plan.stream):,}"
        logger.info(
            "Replay of %s: %s images, order %s, delay %s",
            settings.data,
            images,
            settings.order,
            settings.delay,
        )
