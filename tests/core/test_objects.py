import json
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.object_store import ACCESS_KEY, SECRET_KEY
from lookback.core.errors import BadRecordError, LookbackError, StoppedError
from lookback.core.events import Image, Labeled
from lookback.core.image_bytes import Reference
from lookback.core.kafka import wire
from lookback.core.objects import Objects, reference_to
from lookback.core.settings.identity import settings_identity
from lookback.core.settings.loading import as_variables, load_settings
from lookback.core.settings.schema import Settings


@pytest.fixture
def prefix(object_store):
    return object_store.new_prefix()


def objects_for(store, prefix, stop=None, **more):
    return Objects(Settings(objects=store.settings(allow=prefix, **more)), stop or threading.Event())


def refusal(objects, reference):
    with pytest.raises(BadRecordError) as caught:
        objects.fetch(reference)
    return caught.value.reason, str(caught.value)


def incoming(value, headers):
    headers = {name: text.encode() if isinstance(text, str) else text for name, text in dict(headers).items()}
    return wire.Incoming("t", 0, 0, b"a", value, headers, 0)


def test_threads_fetch_objects_by_their_literal_names(object_store, prefix):
    names = ["a.jpg", "a b+c.jpg", "é/ü.jpg", "a%20b.jpg", "a?x=1#y.jpg", "a@2x.jpg", "a.gz", "a..b"]
    references = [reference_to(object_store.put(f"{prefix}/{name}", name.encode()), name.encode()) for name in names]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(objects_for(object_store, prefix).fetch, references)) == [n.encode() for n in names]


def test_a_missing_changed_or_large_object_is_rejected_by_name(object_store, prefix):
    objects, uri = objects_for(object_store, prefix, max_bytes=10), object_store.put(f"{prefix}/a/1.jpg", b"second")
    for reference, expected in [
        (Reference(f"{prefix}/none.jpg"), "unreadable"),
        (Reference(f"{prefix}/a"), "unreadable"),
        (Reference(f"{prefix}/a/1.jpg/b"), "unreadable"),
        (Reference(f"{prefix}/{'a' * 1060}"), "unreadable"),
        (Reference(uri, size=5), "changed"),
        (reference_to(uri, b"first!"), "changed"),
        (Reference(object_store.put(f"{prefix}/large.jpg", bytes(11))), "too_large"),
    ]:
        reason, message = refusal(objects, reference)
        assert reason == expected
        assert reference.uri in message


def test_only_allowed_prefixes_are_fetched(object_store, prefix):
    objects, server = objects_for(object_store, f"{prefix}/in/"), object_store.endpoint.removeprefix("http://")
    object_store.put(f"{prefix}/inner/a.jpg", b"private")
    outside = ["inner/a.jpg", "in/../inner/a.jpg", "in/..\\inner/a.jpg", "in//a.jpg", "in/./a.jpg", "in/a\n"]
    for uri in [
        *(f"{prefix}/{key}" for key in outside),
        prefix.replace("photos", "photos-2") + "/in/a.jpg",
        prefix.replace("//", f"//key:hunter2@{server}/") + "/in/a.jpg",
        f"{object_store.endpoint}/photos/in/a.jpg?Signature=hunter2",
        __file__,
    ]:
        reason, message = refusal(objects, Reference(uri))
        assert reason == "not_allowed"
        assert "hunter2" not in message
    assert refusal(objects, Reference(f"{prefix}/in/%2e%2e/inner/a.jpg"))[0] == "unreadable"
    assert refusal(objects_for(object_store, "s3://photos"), Reference("s3://photos"))[0] == "unreadable"
    nothing_allowed = Objects(Settings(objects=object_store.settings()), threading.Event())
    assert refusal(nothing_allowed, Reference(f"{prefix}/inner/a.jpg"))[0] == "not_allowed"


def test_wrong_keys_reject_no_image_and_a_stop_ends_the_wait(object_store, prefix, caplog):
    (stop := threading.Event()).set()
    objects = objects_for(object_store, prefix, stop, secret_key="hunter2")
    with pytest.raises(StoppedError):
        objects.fetch(Reference(object_store.put(f"{prefix}/a.jpg", b"a")))
    assert "ACCESS_DENIED" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_silent_server_is_given_up_in_time_and_asked_again(object_store, prefix):
    objects, uri = objects_for(object_store, prefix, timeout="1s"), object_store.put(f"{prefix}/a.jpg", b"a")
    with ThreadPoolExecutor(1) as pool:
        with object_store.frozen():
            fetched, deadline = pool.submit(objects.fetch, Reference(uri)), time.monotonic() + 60
            while not objects.problem and time.monotonic() < deadline:
                time.sleep(0.05)
            assert object_store.endpoint in objects.problem
        assert (fetched.result(), objects.problem) == (b"a", None)


@pytest.mark.slow
def test_an_outage_is_waited_out(object_store, prefix, caplog):
    caplog.set_level(logging.INFO)
    objects, uri = objects_for(object_store, prefix), object_store.put(f"{prefix}/a.jpg", b"a" * 5000)
    object_store.stop()
    with ThreadPoolExecutor(1) as pool:
        fetched = pool.submit(objects.fetch, Reference(uri))
        object_store.start()
        assert fetched.result() == b"a" * 5000
    assert "Waiting for it" in caplog.text
    assert "answers again" in caplog.text


def test_keys_reach_child_processes_and_nothing_else(monkeypatch):
    given = {"endpoint": "http://127.0.0.1:1/", "access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "allow": "s3://b/"}
    settings = Settings(objects=given)
    written = json.dumps([settings.without_secrets(), settings_identity(settings), repr(settings)])
    assert ACCESS_KEY not in written
    assert SECRET_KEY not in written
    for name, value in as_variables(settings).items():
        monkeypatch.setenv(name, value)
    assert load_settings({}) == settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data", "s3://key:hunter2@bucket/a"),
        ("objects.allow", "s3://bucket/a/../hunter2"),
        ("objects.uploads", "/hunter2"),
        ("objects.endpoint", "http://key:hunter2@127.0.0.1:1"),
        ("objects.secret_key", "hunter2"),
    ],
)
def test_odd_settings_are_refused_and_not_quoted(name, value):
    with pytest.raises(LookbackError, match="objects") as caught:
        load_settings({name: value})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("reference", [Reference("s3://b/é.jpg"), reference_to("s3://b/a.jpg", b"")])
def test_a_reference_travels_as_headers_with_an_empty_value(reference):
    image, pair = Image("a", 5, reference, origin="t:0:0"), Labeled("a", 5, 6, "cat", reference)
    for event, write, read in [
        (image, wire.write_image, wire.read_image),
        (image, wire.write_rerouted, wire.read_rerouted),
        (pair, wire.write_labeled, wire.read_labeled),
    ]:
        _, value, headers = write(event)
        assert (value, dict(headers)["uri"]) == (b"", reference.uri)
        assert read(incoming(value, headers)) == read(incoming(None, headers)) == event


def test_a_record_with_a_value_keeps_its_own_use_of_those_headers():
    assert wire.read_image(incoming(b"file", {"uri": "anything", "size": "XL"})).data == b"file"


@pytest.mark.parametrize("headers", [{"size": "-1"}, {"sha256": "abc"}, {"uri": b"\xff"}, {"uri": "a" * 2000}])
def test_a_malformed_reference_is_rejected(headers):
    with pytest.raises(BadRecordError, match=next(iter(headers))):
        wire.read_image(incoming(b"", {"uri": "s3://b/a"} | headers))
