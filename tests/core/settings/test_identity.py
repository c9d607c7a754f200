import pytest

from lookback.core.errors import LookbackError
from lookback.core.settings.identity import require_same, run_path, settings_identity
from tests.support import settings_of


def test_other_spellings_and_connections_are_the_same_run():
    one = settings_of(wait="60s", budget="10/s", delay="paper:d=5,p=0.5")
    other = settings_of(wait="1m", budget=1, delay="paper:p=0.5", delay_options={"d": 5}, speed=2, threads=2)
    assert settings_identity(one) == settings_identity(other)
    assert run_path(one) == run_path(other) != run_path(settings_of())


def test_a_mismatch_is_refused_by_name():
    stored, given = settings_identity(settings_of()), settings_identity(settings_of(seed=3, pool__size=9))
    with pytest.raises(LookbackError, match=r"seed is 0 there and 3 here; pool.size is 4096 there and 9 here"):
        require_same(stored, given, "runs/a", "go elsewhere")
