"""How long topics keep their records, and when that is too short."""

import pytest

from lookback.core.kafka.topic_specs import topic_config
from lookback.core.kafka.topics import _check_configs
from tests.support import settings_of

DAY_MS = 86_400_000


@pytest.mark.parametrize(
    ("values", "days"),
    [({}, 28), ({"live": True}, 104), ({"wait": "1d"}, 15), ({"live": True, "kafka__retention": "30d"}, 30)],
)
def test_the_topics_that_lookback_makes_need_no_warning(values, days, caplog):
    config = topic_config(settings := settings_of(**values), "images")
    assert int(config["retention.ms"]) == days * DAY_MS
    _check_configs(settings, {"images": config})
    assert not caplog.messages


@pytest.mark.parametrize(("values", "warns"), [({}, False), ({"live": True}, True), ({"wait": "1d"}, False)])
def test_a_week_of_retention_is_short_only_for_a_long_run(values, warns, caplog):
    _check_configs(settings_of(**values), {"images": {"retention.ms": str(7 * DAY_MS)}})
    assert ("only 7 days" in caplog.text) == warns
