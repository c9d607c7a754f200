"""The record in core/settings/defaults.py is complete, and stored runs keep their settings by it."""

import json
import re
from pathlib import Path

import pytest

from lookback._sweeps.jobs import request_hash
from lookback.core.errors import LookbackError
from lookback.core.formats.recording import recorded_edition
from lookback.core.formats.run_file import read_run_file, write_run_file
from lookback.core.settings import defaults
from lookback.core.settings.defaults import UNSET, Added, Changed
from lookback.core.settings.identity import identity_hash, require_same, run_path, settings_identity
from lookback.core.settings.loading import (
    PRESETS,
    as_variables,
    flatten,
    given_settings,
    load_settings,
    setting_names,
    unused_settings,
    value_of,
)
from lookback.core.settings.resuming import resumed_settings, settings_in_edition
from lookback.core.settings.schema import Settings
from lookback.producers.recorder import Stretch
from lookback.producers.what_if import write_what_if
from tests.support.later_version import grown_settings

FIRST = Path(__file__).with_name("first_defaults.json")
"""The defaults of format 1, and each preset as it first was. Only a new preset is ever added to it."""
NAMING = r"preset|data|labels|watch|broker|name|partitions|columns\..*|files\.(?!settle|patience).*"
"""Settings outside a run's identity that choose its data or its folder."""


def unrecorded():
    """The settings that affect a run, and that the record does not lead from their first values to today's."""
    first, wrong = json.loads(FIRST.read_text()), set()
    replayed = {None: first["defaults"]} | first["presets"]
    for change in defaults.CHANGES:
        values = replayed[getattr(change, "preset", None)]
        if values.get(change.name, UNSET) != (UNSET if isinstance(change, Added) else change.before):
            wrong.add(change.name)
        values[change.name] = change.now
    identity = {*settings_identity(Settings()), "delay_options", "strategy_options"}
    names = [
        name for name in setting_names() if {name, name.partition(".")[0]} & identity or re.fullmatch(NAMING, name)
    ]
    today = {None: {name: value_of(Settings(), name) for name in names}}
    for preset, values in (today | {preset: flatten(values) for preset, values in PRESETS.items()}).items():
        wrong |= {name for name in names if replayed.get(preset, {}).get(name, UNSET) != values.get(name, UNSET)}
    return wrong


def test_every_added_setting_and_changed_default_is_recorded():
    assert not unrecorded(), "Append an entry to CHANGES in core/settings/defaults.py. See CONTRIBUTING.md."


def test_a_missing_entry_is_noticed(monkeypatch):
    recorded = len(defaults.CHANGES)
    with grown_settings():
        assert not unrecorded()
        changes = defaults.CHANGES
        for change in changes[recorded:]:
            with monkeypatch.context() as patch:
                patch.setattr(defaults, "CHANGES", [other for other in changes if other is not change])
                assert unrecorded() == {change.name}


@pytest.mark.parametrize(
    ("given", "folder", "request_"),
    [
        ({}, "sample-edr-f0829a", "50b2c2b72ee25ff8"),
        ({"preset": "paper"}, "sample-edr-57f195", "23aea62dd1fbae3f"),
        ({"preset": "table1"}, "sample-edr-f3ce80", "02676fb98ec6df78"),
        ({"preset": "pixels"}, "sample-edr-7c97c8", "bc8a8d114ac586de"),
        ({"preset": "photos"}, "sample-edr-51bee7", "f97fcb67fe790a4e"),
        ({"files.shrink": 64, "columns.id": "file", "broker": "local"}, "sample-edr-824768", "e137e0ac2ea1f7fd"),
    ],
)
def test_the_names_that_format_1_gave_stay(given, folder, request_):
    def names():
        settings = settings_in_edition(given, 0)
        return run_path(settings).name, request_hash(settings, "sample")

    assert names() == (folder, request_)
    with grown_settings():
        assert names() == (folder, request_)
        assert identity_hash(settings_identity(settings_in_edition({"live": True}, 0))) == "41a46da6ef13c2a3"
        assert run_path(load_settings(given, variables=False)).name != folder


@pytest.fixture
def begin(tmp_path, monkeypatch):
    """Run a command as far as its `run.json`."""
    monkeypatch.chdir(tmp_path)

    def begin(given):
        settings = resumed_settings(given)
        (folder := run_path(settings)).mkdir(parents=True)
        write_run_file(folder, {"identity": settings_identity(settings), "settings": settings.without_secrets()})
        return settings

    return begin


@pytest.mark.parametrize(
    "given",
    [{}, {"out": "here"}, {"live": True}, {"preset": "pixels"}, {"model.backbone": "random"}],
    ids=["by default", "with --out", "live", "a preset that changed", "refused under the new defaults"],
)
def test_the_same_command_keeps_the_folder_and_the_values(begin, given):
    first = begin(given)
    folder, stored = run_path(first), flatten(first.without_secrets())
    with grown_settings():
        again = resumed_settings(given)
        assert run_path(again) == folder
        assert flatten(again.without_secrets()) == stored | {"pool.later": False, "decision.later": 0}
        assert again.without_secrets() == read_run_file(folder)["settings"]
        assert not unused_settings(again)


def test_a_run_keeps_the_values_of_its_own_time_through_many_changes(begin, monkeypatch):
    with grown_settings():
        middle = begin({})
        assert (middle.pool.size, middle.pool.later) == (99, True)
        with monkeypatch.context() as patch:
            patch.setitem(PRESETS, "table1", {"pool": {"size": 7}})
            patch.setattr(defaults, "CHANGES", [*defaults.CHANGES, Changed("pool.size", UNSET, 7, "table1")])
            sizes = [settings_in_edition({"preset": "table1"}, len(defaults.CHANGES) - back) for back in (0, 1)]
            assert [settings.pool.size for settings in sizes] == [7, 99]
            assert settings_in_edition({"preset": "table1"}, 0).pool.size == 4096
            assert resumed_settings({}) == middle


def test_old_values_that_are_given_today_name_a_run_of_their_own(begin):
    with grown_settings():
        old = settings_in_edition({}, 0)
        begin({name: value_of(old, name) for name in setting_names() if not name.startswith("kafka")})
        assert (run_path(old) / "run.json").exists()
        assert resumed_settings({}) == Settings()


def test_a_live_run_takes_what_is_given_and_keeps_a_value_that_became_the_default(begin):
    begin({"live": True, "wait": "91d"})
    with grown_settings():
        assert resumed_settings({"live": True, "wait": "1d"}).wait == "1d"
        again = resumed_settings({"live": True})
        assert (again.wait, again.pool.size) == ("13w", 4096)


def test_an_added_setting_that_is_given_is_refused_by_name(begin):
    stored = settings_identity(begin({"out": "here"}))
    with grown_settings():
        given = settings_identity(resumed_settings({"out": "here", "pool.later": True}))
        with pytest.raises(LookbackError, match=r"run: pool.later is False there and True here\."):
            require_same(stored, given, "here", "go elsewhere")


@pytest.mark.parametrize("is_old", [True, False])
def test_a_new_recording_brings_the_settings_of_its_run(tmp_path, is_old):
    (tmp_path / "recording.json").write_text("{}")
    edition, config = len(defaults.CHANGES), tmp_path / "settings.toml"
    with grown_settings():
        ran = settings_in_edition({"preset": "pixels", "batch": 3}, edition if is_old else len(defaults.CHANGES))
        write_what_if(tmp_path, ran, Stretch(images=9, labeled=9, first=0, last=9))
        replay = resumed_settings(given_settings({}, config, variables=False), recorded_edition(config))
        assert settings_identity(replay) == settings_identity(ran)


def test_a_supervised_stage_is_given_every_value(monkeypatch):
    settings = load_settings({"preset": "photos", "model.side": None}, variables=False)
    for name, value in as_variables(settings).items():
        monkeypatch.setenv(name, value)
    given = given_settings({})
    assert (given["limit"], given["model.side"]) == (None, None)
    with grown_settings():
        assert resumed_settings(given).pool.size == settings.pool.size
