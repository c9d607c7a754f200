from collections import deque

from harness.stages import wait_for
from lookback.core.monitoring import webhook
from tests.support.receiver import receiving


def test_messages_wait_out_a_failure_and_come_in_order(caplog, monkeypatch):
    monkeypatch.setattr(webhook, "_FIRST_RETRY_S", 0.01)
    unsent = deque([{"n": 1}, {"n": 2}])
    with receiving([503, 302]) as receiver, webhook.posting(f"{receiver.url}/secret", unsent, {"run": "mine"}):
        wait_for(lambda: not unsent, "both messages")
    assert receiver.accepted == [{"run": "mine", "n": 1}, {"run": "mine", "n": 2}]
    assert caplog.text.count("answered 503") == 1
    assert "secret" not in caplog.text


def test_a_refused_message_does_not_hold_up_the_next(caplog):
    unsent = deque([{"n": 1}, {"n": 2}])
    with receiving([422]) as receiver, webhook.posting(receiver.url.replace("//", "//me:p%40ss@"), unsent, {}):
        pass
    assert (receiver.accepted, receiver.login) == ([{"n": 2}], "Basic bWU6cEBzcw==")
    assert "dropped" in caplog.text


def test_what_was_not_delivered_is_kept(caplog):
    unsent = deque([{"n": 1}])
    with receiving([500] * 9) as receiver, webhook.posting(receiver.url, unsent, {}):
        pass
    assert list(unsent) == [{"n": 1}]
    assert "A run that resumes sends them" in caplog.text
