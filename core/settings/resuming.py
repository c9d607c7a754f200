"""Finds the run that a command names, and gives the command the defaults with which that run began."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import RUN_FILE, read_run_file
from lookback.core.settings.defaults import latest_edition
from lookback.core.settings.identity import Identity, run_path, settings_identity
from lookback.core.settings.loading import settings_from, value_of, values_in_edition
from lookback.core.settings.schema import Settings

logger = logging.getLogger(__name__)

Values = dict[str, Any]


def resumed_settings(
    given: Values, newest: int | None = None, ask_topics: Callable[[Settings], Identity] | None = None
) -> Settings:
    """The settings of the stored run that `given` continues, or else those of a new run. What is given always stands.

    `newest` is the edition of the defaults for a new run, if not the latest. `ask_topics` says what Kafka holds.
    """
    latest = latest_edition()
    if not _changed_since(0, given):
        return settings_from(given)
    editions = range(latest + 1)
    values = [_new_run_values(given, edition if newest is None else min(edition, newest)) for edition in editions]
    candidates = _valid(given, dict(enumerate(values)))
    kept, is_settled = values[latest], False
    for edition, candidate in reversed(candidates.items()):
        folder = run_path(candidate)
        # A run that began under another edition was given these values by another command.
        if (folder / RUN_FILE).exists() and (run := read_run_file(folder))["defaults"] == edition:
            kept = values[edition] | _matching(given, run["identity"], editions[edition:])
            is_settled = settings_identity(settings_from(given, kept)).items() <= run["identity"].items()
            break
    if ask_topics and candidates and not is_settled:
        kept = kept | _matching(given, ask_topics(candidates[max(candidates)]), editions)
    settings = settings_from(given, kept)
    if latest in candidates and (older := _differences(settings, settings_from(given), kept)):
        logger.info("Keeping earlier defaults: %s", older)
    return settings


def settings_in_edition(given: Values, edition: int) -> Settings:
    """The settings that a new run got under this edition of the defaults."""
    return settings_from(given, _new_run_values(given, edition))


def _new_run_values(given: Values, edition: int) -> Values:
    """A run that starts from another's model takes the model's defaults from it, so that the two fit."""
    values = _changed_since(edition, given)
    if start := given.get("model.start"):
        with contextlib.suppress(LookbackError):  # The learner reports it. Other stages need not see that folder.
            folder = settings_from({"model.start": start}).model.start
            assert folder
            theirs = _matching(given, read_run_file(folder)["identity"], range(edition + 1))
            values |= {name: value for name, value in theirs.items() if name.startswith("model.")}
    return values


def _changed_since(edition: int, given: Values) -> Values:
    return {name: value for name, value in values_in_edition(given, edition).items() if name not in given}


def _matching(given: Values, stored: Identity, editions: Iterable[int]) -> Values:
    """For each default that has changed, its value in `stored`, if that was its default in one of these editions."""
    names, matching = _changed_since(0, given), {}
    for candidate in _valid(given, {edition: _changed_since(edition, given) for edition in editions}).values():
        identity = settings_identity(candidate)
        for name in names:
            key = name if name in identity else name.partition(".")[0]
            if key in identity and key in stored and identity[key] == stored[key]:
                matching[name] = value_of(candidate, name)
    return matching


def _valid(given: Values, values: Mapping[int, Values]) -> dict[int, Settings]:
    """The settings under each edition whose defaults go together with what is given."""
    valid = {}
    for edition, kept in values.items():
        with contextlib.suppress(LookbackError):
            valid[edition] = settings_from(given, kept)
    return valid


def _differences(settings: Settings, other: Settings, names: Iterable[str]) -> str:
    values = {name: value_of(settings, name) for name in sorted(names)}
    return ", ".join(f"{name}={value}" for name, value in values.items() if value != value_of(other, name))
