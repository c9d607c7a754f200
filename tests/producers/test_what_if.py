"""The settings that a recording keeps."""

import tomllib

import pytest

from lookback.core.formats.recording import GRID_FILE, RECORDING_FILE, SETTINGS_FILE, recorded_edition
from lookback.core.settings.defaults import latest_edition
from lookback.core.settings.loading import flatten
from lookback.core.settings.resuming import settings_in_edition
from lookback.producers.recorder import Stretch
from lookback.producers.what_if import write_what_if


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("given", [None, "auto", "14d", "90d"])
def test_a_recording_and_its_grid_replay_with_the_wait_of_their_run(tmp_path, is_format_1, given):
    live = settings_in_edition(
        {"live": True} | ({"wait": given} if given else {}), 0 if is_format_1 else latest_edition()
    )
    (tmp_path / RECORDING_FILE).write_text("{}")
    write_what_if(tmp_path, live, Stretch(images=9, labeled=9, first=0, last=10**6))
    own, grid = (tomllib.loads((tmp_path / name).read_text()) for name in (SETTINGS_FILE, GRID_FILE))
    for name, values in ((SETTINGS_FILE, own), (GRID_FILE, grid["settings"])):
        replay = settings_in_edition(flatten(values), recorded_edition(tmp_path / name))
        assert replay.wait == (given or ("14d" if is_format_1 else "auto"))
