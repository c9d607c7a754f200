"""The record of how the settings have grown, so that a stored run keeps the values that it began with.

An edition of the defaults is a count of entries in `CHANGES`. Edition 0 is that of format 1.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

UNSET: Any = object()
"""Stands for the value of a preset that does not name the setting."""


class Added(NamedTuple):
    name: str
    before: Any
    """The value under which a run behaves as it did without the setting."""
    now: Any


class Changed(NamedTuple):
    name: str
    before: Any
    now: Any
    preset: str | None = None
    """The preset whose value changed. None if the default did."""


CHANGES: list[Added | Changed] = [
    Changed("wait", before="14d", now="auto"),
    Added("archive.learn_in_replay", before=False, now=True),
    Added("archive.size", before=20_000_000_000, now=20_000_000_000),
    Added("archive.passes", before=12, now=12),
    Changed("archive.size", before=UNSET, now=0, preset="paper"),
    Changed("archive.size", before=UNSET, now=0, preset="table1"),
    Changed("model.classifier", before="lda", now="kernel", preset="pixels"),
    Changed("model.temperature", before=UNSET, now=0.9, preset="pixels"),
    Changed("model.classifier", before="lda", now="kernel", preset="photos"),
    Changed("model.temperature", before=5, now=UNSET, preset="photos"),
    Changed("model.classifier", before="mlp", now="auto"),
    Changed("model.classifier", before=UNSET, now="mlp", preset="paper"),
    Changed("model.classifier", before=UNSET, now="mlp", preset="table1"),
    Added("files.source_folders", before=False, now=False),
    Added("decision.unknown_above", before=None, now=None),
    Added("ask.share", before=None, now=None),
    Added("files.folders", before={}, now={}),
    Added("model.range", before="full", now="auto"),
    Added("model.quantize", before=False, now=False),
    Changed("model.quantize", before=UNSET, now=True, preset="photos"),
    Added("files.encoding", before="utf-8", now="utf-8"),
    Added("columns.holdout", before=None, now=None),
]
"""Only ever append to this, since run folders count its entries. Values are as JSON holds them. See CONTRIBUTING.md."""


def latest_edition() -> int:
    return len(CHANGES)


def earlier_values(edition: int, preset: str | None, preset_values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that an edition gave to the settings that have changed since. `preset_values` are today's."""
    defaults = {change.name: change.now for change in CHANGES if _is_default(change)}
    chosen, names = dict(preset_values), set()
    for change in reversed(CHANGES[edition:]):
        if _is_default(change):
            defaults[change.name] = change.before
        elif isinstance(change, Changed) and change.preset == preset:
            chosen[change.name] = change.before
        else:
            continue
        names.add(change.name)
    values = defaults | {name: value for name, value in chosen.items() if value is not UNSET}
    return {name: values.get(name, UNSET) for name in sorted(names)}


def added_settings() -> dict[str, Any]:
    """Each setting that was added, with the value that a run stored without it has."""
    return {change.name: change.before for change in CHANGES if isinstance(change, Added)}


def added_in(section: str) -> dict[str, Any]:
    """As `added_settings`, for one section and by the names within it."""
    prefix = f"{section}."
    return {name.removeprefix(prefix): old for name, old in added_settings().items() if name.startswith(prefix)}


def without_added(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Drop each added setting that has its old value, so that hashes stay as they were before it was added."""
    added = added_settings()
    return {name: value for name, value in values.items() if added.get(prefix + name, UNSET) != value}


def _is_default(change: Added | Changed) -> bool:
    return isinstance(change, Added) or change.preset is None
