import json

import pytest

from lookback.core.errors import LookbackError
from lookback.core.settings.identity import run_path, settings_identity
from lookback.core.settings.loading import as_variables, load_settings
from tests.support import settings_of

SECURE = {"kafka__protocol": "SASL_SSL", "kafka__username": "ann", "kafka__password": "hunter2"}


def test_each_source_overrides_the_one_before(tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_text('preset = "paper"\nbatch = 1\nseed = 1\nbudget = 0.5\n[pool]\nsize = 7\n')
    monkeypatch.setenv("LOOKBACK_SEED", "2")
    monkeypatch.setenv("LOOKBACK_BUDGET", "2")
    monkeypatch.setenv("LOOKBACK_POOL__KEEP", "false")
    settings = load_settings({"budget": "3"}, config)
    assert (settings.tick, settings.order, settings.batch, settings.seed, settings.budget) == (
        "100ms",
        "tasks",
        1,
        2,
        "3",
    )
    assert (settings.pool.size, settings.pool.keep) == (7, False)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (config := tmp_path / "settings.toml").write_bytes(b'\xef\xbb\xbfdelay = "fixed:3"\r\n[pool]\r\nsize = 7\r\n')
    assert load_settings({}, config, variables=False) == settings_of(delay="fixed:3", pool__size=7)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"pool__sise": 1}, "Did you mean 'pool.size'"),
        ({"pool": 3}, "is a section"),
        ({"budget": "fast"}, "20/s"),
        ({"budget": "-1"}, "not a rate"),
        ({"wait": "3 fortnights"}, "not a duration"),
        ({"tick": "100"}, "needs a unit"),
        ({"order": "random"}, "'shuffled', 'tasks', 'recurring' or 'recorded'"),
        ({"preset": "best"}, "paper, table1"),
        ({"broker": "localhost"}, "HOST:PORT"),
        ({"name": "a b"}, "letters, digits"),
        ({"batch": 0}, "batch"),
        ({"kafka__retention": "1d", "wait": "2d"}, "longer than the wait"),
        ({"kafka__protocol": "SASL_SSL"}, "kafka.username"),
        ({"kafka__username": "ann", "kafka__password": "x"}, "kafka.protocol"),
        ({"kafka__topics__imags": "x"}, "'images'"),
    ],
)
def test_a_mistake_names_its_cause_or_remedy(values, words):
    with pytest.raises(LookbackError, match=words):
        settings_of(**values)


def test_settings_reach_a_child_through_variables(monkeypatch):
    settings = settings_of(
        preset="table1", name="007", data="null", tasks__classes=[["a", "b"]], strategy_options={"x": [1]},
        kafka__properties={"linger.ms": 7, "socket.keepalive.enable": True}, kafka__topics={"images": "cam"}, **SECURE,
    )  # fmt: skip
    for name, value in as_variables(settings).items():
        monkeypatch.setenv(name, value)
    assert load_settings({}) == settings


def test_secrets_stay_out_of_what_is_written_or_shown():
    settings = settings_of(
        kafka__properties={"sasl.oauthbearer.client.secret": "hunter2"},
        kafka__join_properties={"sasl_plain_password": "hunter2"},
        **SECURE,
    )
    assert "hunter2" not in json.dumps([settings.without_secrets(), settings_identity(settings), repr(settings)])
    with pytest.raises(LookbackError) as refusal:
        settings_of(kafka__password=["hunter2"])
    assert "hunter2" not in str(refusal.value)


def test_a_tilde_is_the_home_folder_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = settings_of(out="~/run", kafka__state="~/state")
    assert (run_path(settings), settings.kafka.state) == (tmp_path / "run", tmp_path / "state")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"watch": "maybe"}, "watch"),
        ({"tick": "1h", "monitor__dry_after": 1_000_000}, "1000000"),
        ({"strategy": 'rule.py:Rule:classes=["a","b"]'}, "strategy_options.NAME"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(values, words):
    with pytest.raises(LookbackError, match=words):
        settings_identity(settings_of(**values))
