import gc
import threading
import time
import weakref

import pytest

from lookback.core.errors import LookbackError
from lookback.core.kafka.client_config import aiokafka_config, librdkafka_config
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.oauth import tokens_for
from tests.kafka.token_server import token_server
from tests.support import settings_of, wait_for

SECRET = "s3cret: never+shown%21"
OAUTH = {"kafka__protocol": "SASL_PLAINTEXT", "kafka__mechanism": "OAUTHBEARER"}
CLIENT = {"kafka__username": "owner", "kafka__password": SECRET}


def oidc(server, **changed):
    return settings_of(**OAUTH | CLIENT | {"kafka__oauth_url": server.url} | changed)


def test_both_libraries_get_one_token_and_its_extensions():
    with token_server(SECRET) as server:
        settings = oidc(server, kafka__oauth_scope="a b", kafka__oauth_extensions={"logicalCluster": "lkc-1"})
        ours, joins = librdkafka_config(settings, {}, {}), aiokafka_config(settings)
        assert server.forms == [{"grant_type": "client_credentials", "scope": "a b"}]
        assert ours["oauth_cb"]("")[3] == joins["sasl_oauth_token_provider"].extensions() == {"logicalCluster": "lkc-1"}
        assert SECRET not in repr([ours, joins])


def test_a_token_is_renewed_by_half_its_life_and_only_while_it_is_needed(monkeypatch):
    with token_server(SECRET, life_s=1000) as server:
        tokens, now = tokens_for(oidc(server).kafka), time.time
        for shift_s, is_renewed in [(400, False), (600, True), (-3600, True)]:
            before = tokens.current()
            monkeypatch.setattr(time, "time", lambda shift_s=shift_s: now() + shift_s)
            tokens.renew_if_due()
            assert (tokens.current() != before) == is_renewed
        reference = weakref.ref(tokens)
        del tokens
        wait_for(lambda: gc.collect() >= 0 and reference() is None, "the renewals to end")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (None, r"answered 401 \(invalid_client\). Check .*kafka.password"),
        ((503, {}), "answered 503"),
        ((200, "<html>"), "no usable access_token"),
        ((200, {"access_token": "a", "expires_in": "soon"}), "no usable access_token"),
    ],
)
def test_a_token_server_that_gives_no_token_is_named(answer, words):
    with token_server("another") as server, pytest.raises(LookbackError, match=words) as refusal:
        server.answer = answer
        Cluster(oidc(server, kafka__connect_timeout="1ms"), threading.Event())
    assert server.url in str(refusal.value) and SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("token = 1", "is not a function"),
        ("def token(): raise KeyError('region')", "failed with KeyError: 'region'"),
        ("def token(): return 'hunter2'", "must return the token"),
        ("def token(): return 'Bearer hunter2', 4e9", "must return the token"),
        ("def token(): return 'hunter2', 900", "in seconds since 1970"),
        ("import time\ndef token(): return 'hunter2', time.time() * 1000", "in seconds since 1970"),
    ],
)
def test_a_function_that_gives_no_token_is_named(tmp_path, code, words):
    (tmp_path / "login.py").write_text(code)
    with pytest.raises(LookbackError, match=f"login.py:token .*{words}") as refusal:
        tokens_for(settings_of(**OAUTH, kafka__oauth_function=f"{tmp_path}/login.py:token").kafka)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (OAUTH | CLIENT, "either kafka.oauth_url or kafka.oauth_function"),
        (OAUTH | {"kafka__oauth_url": "http://127.0.0.1/token"}, "needs kafka.username"),
        (OAUTH | CLIENT | {"kafka__oauth_url": "http://me:hunter2@127.0.0.1/token"}, "as kafka.username"),
        (OAUTH | CLIENT | {"kafka__oauth_url": "127.0.0.1/token"}, "whole address"),
        (OAUTH | CLIENT | {"kafka__oauth_function": "login:token"}, "takes no kafka.username"),
        (OAUTH | {"kafka__oauth_function": "login"}, "module:function"),
        (OAUTH | {"kafka__oauth_function": "login:token", "kafka__oauth_extensions": {"a-b": "c"}}, "letters"),
        ({"kafka__oauth_function": "login:token"}, "need kafka.mechanism OAUTHBEARER"),
        ({"kafka__mechanism": "OAUTHBEARER"}, "needs kafka.protocol"),
    ],
)
def test_settings_that_cannot_log_in_are_refused(given, words):
    with pytest.raises(LookbackError, match=words) as refusal:
        settings_of(**given)
    assert "hunter2" not in str(refusal.value)
