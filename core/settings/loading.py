"""Builds the settings from defaults, a preset, a TOML file, variables and flags, in rising order."""

import difflib
import json
import tomllib
from collections.abc import Collection, Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails, to_jsonable_python
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from lookback.core.errors import LookbackError
from lookback.core.formats.recording import is_recording
from lookback.core.settings.defaults import UNSET, earlier_values, latest_edition
from lookback.core.settings.schema import PAPER_HALF_LIFE, Settings

_PAPER: dict[str, Any] = {
    "order": "tasks",
    "batch": 32,
    "delay": "paper:p=0.4,d=100",
    "budget": "1",
    "edr": {"half_life": PAPER_HALF_LIFE, "utility": "loss"},
    "pool": {"size": 4096},
    "reservoir": {"size": 128, "balanced": False},
    "archive": {"size": 0},
    "model": {"classifier": "mlp", "hidden": 64, "outputs": 10, "learning_rate": 0.001, "balanced": False},
    "decision": {"track": False},
    "alerts": {"kinds": []},
}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": _PAPER,
    "table1": {**_PAPER, "delay": "queue:p=0.4,d=100", "pool": {"keep": False}, "carry_over": False},
    "pixels": {"model": {"backbone": "random", "classifier": "kernel", "temperature": 0.9}},
    "photos": {"model": {"backbone": "facebook/dinov2-small", "side": 98, "quantize": True, "classifier": "kernel"}},
}
_PREFIX = "LOOKBACK_"
_NO_VALUE = "<no value>"
"""Stands for None in a variable. An empty variable would let the default or the preset in."""


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_nested_delimiter="__", env_ignore_empty=True, env_parse_none_str=_NO_VALUE
    )


def load_settings(
    flags: Mapping[str, Any], config: Path | None = None, variables: bool = True, base: Mapping[str, Any] | None = None
) -> Settings:
    """The settings of a new run, from every source."""
    return settings_from(given_settings(flags, config, variables, base))


def given_settings(
    flags: Mapping[str, Any], config: Path | None = None, variables: bool = True, base: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """What the user gave, on top of `base`, by dotted name. Keys may be nested or dotted, as in `pool.size`."""
    layers = [base or {}, read_toml(config) if config else {}, _read_variables() if variables else {}, flags]
    given: dict[str, Any] = {}
    for layer in layers:
        given |= flatten(layer)
    if is_recording(given.get("data")):
        given = {"order": "recorded", "delay": "recorded"} | given
    return given


def settings_from(given: Mapping[str, Any], kept: Mapping[str, Any] | None = None) -> Settings:
    """Fill in what is not given: first from `kept`, then from the preset, then from the defaults."""
    try:
        return Settings.model_validate(_nest(_preset_values(given) | flatten(kept or {}) | dict(given)))
    except ValidationError as error:
        raise LookbackError("\n".join(map(_explain, error.errors()))) from None


def values_in_edition(given: Mapping[str, Any], edition: int) -> dict[str, Any]:
    """Each setting whose default, or whose value in the given preset, has changed since: with the value it had."""
    values = earlier_values(edition, given.get("preset"), _preset_values(given))
    return {name: value_of(Settings(), name) if value is UNSET else value for name, value in values.items()}


def value_of(settings: Settings, name: str) -> Any:
    """One setting by its dotted name, as JSON holds it."""
    return to_jsonable_python(attrgetter(name)(settings))


def departures(settings: Settings, edition: int, names: Collection[str]) -> dict[str, Any]:
    """The named settings and sections that differ from an edition's defaults, nested by section."""
    plain = settings_from({}, values_in_edition({}, edition))
    values = {name: value_of(settings, name) for name in setting_names() if {name, name.partition(".")[0]} & {*names}}
    return _nest({name: value for name, value in values.items() if value != value_of(plain, name)})


def _preset_values(given: Mapping[str, Any]) -> dict[str, Any]:
    preset = given.get("preset")
    if preset is not None and str(preset) not in PRESETS:
        raise LookbackError(f"There is no preset {preset!r}. Choose one of: {', '.join(PRESETS)}.")
    return flatten(PRESETS.get(str(preset), {}))


def unused_settings(settings: Settings) -> list[str]:
    """The settings that were changed for `lookback run`, but mean nothing to a run of this kind."""
    names = ["delay", "order", "limit", "holdout", "speed", "wrong_labels"] if settings.live else []
    names += ["files.folders", "columns.holdout"] if settings.live else []
    names += [] if settings.broker else ["partitions"]
    names += [] if settings.broker and settings.live else ["overload.skip_after"]
    if settings.learns_from_archive:  # A size of 0 still turns replay off.
        names += ["reservoir.offer", "reservoir.size"] if settings.reservoir.size else ["reservoir.offer"]
    given = {"preset": settings.preset}
    plain = [settings_from(given, values_in_edition(given, edition)) for edition in range(latest_edition() + 1)]
    return [name for name in names if all(value_of(settings, name) != value_of(other, name) for other in plain)]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise LookbackError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise LookbackError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise LookbackError(
            f'{path} is not valid TOML: {error}. Write text in straight quotes, as in delay = "fixed:100", and a '
            "path with backslashes in single ones. Pasted text may hold no-break spaces or a code fence."
        ) from None


def parse_value(text: str) -> Any:
    """Read a value typed on the command line: a number, list or truth value if it is one, else text.

    >>> [parse_value(text) for text in ("3", "true", "[1, 2]", "2h", "007")]
    [3, True, [1, 2], '2h', '007']
    """
    try:
        return json.loads(text)
    except ValueError:
        return text


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested settings into dotted keys.

    >>> flatten({"seed": 1, "pool": {"size": 8}})
    {'seed': 1, 'pool.size': 8}
    """
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def setting_names(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from setting_names(type(field.default), f"{name}.")
        else:
            yield prefix + name


def as_variables(settings: Settings) -> dict[str, str]:
    """The variables that give a child process these settings, with no secret in its arguments."""

    def plain(value: object) -> str:
        if value is None:
            return _NO_VALUE
        return value.get_secret_value() if isinstance(value, SecretStr) else str(value)

    return {
        _PREFIX + name.upper(): json.dumps(value, default=plain) if isinstance(value, dict) else plain(value)
        for name, value in settings.model_dump().items()
    }


def _read_variables() -> dict[str, Any]:
    try:
        return EnvSettingsSource(_Variables)()
    except SettingsError as error:
        raise LookbackError(
            f"A {_PREFIX} variable cannot be read: {error}. Give a whole section as JSON, "
            f"or one of its settings as in {_PREFIX}POOL__SIZE=512."
        ) from None


def _nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for dotted, value in flat.items():
        *sections, key = dotted.split(".", 2)  # Client properties have dots of their own.
        target = nested
        for section in sections:
            target = target.setdefault(section, {})
            if not isinstance(target, dict):
                raise LookbackError(f"There is no setting {dotted!r}: {section!r} is given a single value.")
        target[key] = value
    return nested


def _explain(error: ErrorDetails) -> str:
    name = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, list(setting_names()), n=1, cutoff=0.5)
        remedy = f"Did you mean {close[0]!r}?" if close else "docs/settings.md lists them all."
        return f"There is no setting {name!r}. {remedy}"
    if error["type"] == "string_pattern_mismatch":
        form = "'local' or HOST:PORT" if name == "broker" else "letters, digits, '.', '_' and '-' only"
        return f"Setting {name}: write {form}."
    if error["type"] == "model_type":
        return f"{name!r} is a section. Name one of its settings, as in pool.size."
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if error["type"].startswith(("literal_error", "greater_than", "less_than")):  # No secret is of these kinds.
        message += f", not {error['input']!r}"
    return f"Setting {name}: {message}." if name else f"Settings: {message}."
