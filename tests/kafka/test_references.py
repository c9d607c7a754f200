"""Images that travel by name, on real Kafka and real object storage."""

import threading

import pytest

from lookback.core.objects import Objects
from lookback.producers.datasets.load import load_dataset
from tests.producers.http.support import Served
from tests.support import command, picture, settings_of


def test_uploads_and_named_objects_are_learned_recorded_and_forgotten(broker, object_store, tmp_path):
    prefix, keys = object_store.new_prefix(), object_store.variables()
    named = {"objects__uploads": f"{prefix}/up", "objects__allow": f"{prefix}/own", "objects__timeout": "2s"}
    named |= {f"objects__{name}": value for name, value in object_store.settings().items()}
    with Served(broker, tmp_path, model__classifier="lda", **named) as served:
        served.start("serve", "join", "learn")
        served.await_health()
        with object_store.frozen():
            status, answer = served.call("/images?id=a", picture(9))
        assert (status, answer["reason"]) == (503, "store_unavailable")
        assert served.call("/images?id=a&wait=60", picture(0))[0] == 200
        assert served.call("/images?id=a", picture(1))[0] == 409
        assert served.call("/images?id=a&wait=60", picture(0))[0] == 200
        uris = {"b": object_store.put(f"{prefix}/own/b.png", picture(2, 1)), "gone": f"{prefix}/own/gone.png"}
        uris["private"] = object_store.put(f"{prefix}/private.png", picture(3))
        served.send("images", [(id_, b"", {"uri": uri}) for id_, uri in uris.items()])
        assert served.call("/labels", [{"id": "a", "label": "cat"}, {"id": "b", "label": "dog"}])[0] == 200
        served.await_standing({"a": "cat", "b": "dog"})
        reasons = {row["id"]: row["reason"] for row in served.await_rows("rejected", 3)}
        assert reasons == {"a": "conflict", "gone": "unreadable", "private": "not_allowed"}
        served.stop("serve", "join", "learn")

    lines = (f'objects.{name} = "{value}"\n' for name, value in object_store.settings().items())
    (config := tmp_path / "keys.toml").write_text("".join(lines))
    done = command("record", served.out, "--out", tmp_path / "recording", "--config", config)
    config.unlink()
    assert done.returncode == 0, done.stderr
    recorded = load_dataset(settings_of(data=tmp_path / "recording")).train
    assert dict(zip(recorded.ids, recorded.images, strict=True)) == {"a": picture(0), "b": picture(2, 1)}

    assert "uploads under" in command("forget", served.out, "a", "b", env=keys).stdout
    left = Objects(settings_of(data=prefix, objects=object_store.settings()), threading.Event()).walk(prefix)
    assert {one.uri for one in left} == {uris["b"], uris["private"]}
    secret = keys["LOOKBACK_OBJECTS__SECRET_KEY"].encode()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and secret in path.read_bytes()] == []


@pytest.mark.slow
def test_a_watched_prefix_is_learned_through_a_restart_of_the_join_and_the_store(stages_with, object_store):
    prefix = object_store.new_prefix()
    stages = stages_with(watch=True, data=prefix, labels=f"{prefix}/labels.csv", model__classifier="lda")
    stages.environment = object_store.variables()
    for number in range(6):
        object_store.put(f"{prefix}/{number}.png", picture(number, number % 2))
    stages.start("produce", "join", "learn")
    stages.await_rows("predictions", 6)
    stages.kill("join")
    object_store.stop()
    try:
        stages.await_log("produce", "The object storage at")
    finally:
        object_store.start()
    object_store.put(f"{prefix}/labels.csv", b"file,label\n" + b"".join(b"%d,%d\n" % (n, n % 2) for n in range(6)))
    stages.start("join#2")
    assert len(stages.await_rows("labels", 6)) == 6
    stages.stop("produce", "join#2", "learn")
