"""Encoder workers and images by reference, on real Kafka."""

import json
import sqlite3
from contextlib import closing

import pytest
import timm
import torch

from harness.audit import differences, query
from lookback.core.formats.view_files import STATUS_FILE, read_view
from tests.support import assert_refused, command, picture, rows, run_embedded


def backbone(folder, seed):
    torch.manual_seed(seed)
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return str(folder)


def encoded_by_workers(stages):
    beats = read_view(stages.out / STATUS_FILE)["beats"]
    return [beat["counts"]["images"] for beat in beats if beat["stage"] == "encoder"]


def send(stages, numbers):
    stages.send("images", [(str(number), picture(number, number % 2 * 3)) for number in numbers])
    stages.send("labels", [(str(number), {"label": number % 2}) for number in numbers])
    stages.await_rows("labels", numbers.stop)


@pytest.mark.slow
def test_workers_come_and_go_and_follow_a_promotion(stages_with, tmp_path):
    first, second = backbone(tmp_path / "first", 0), backbone(tmp_path / "second", 1)
    model = {"model__backbone": first, "model__side": 32, "model__classifier": "lda", "threads": 1}
    stages = stages_with(live=True, partitions=2, kafka__session_timeout="2s", **model)
    stages.start("learn", "join", "encode", "encode#2")
    stages.settings["model.backbone"] = second
    stages.start("encode#other")
    stages.settings["model.backbone"] = first
    assert_refused(stages.refusal("encode#other"), "refused: the weights", second)
    del stages.processes["encode#other"]
    stages.await_log("learn", "Encoder workers encode the images")
    stages.await_(lambda: all("Encoding partitions" in stages.log(one) for one in ("encode", "encode#2")), "both")
    send(stages, range(40))
    stages.await_(lambda: len(found := encoded_by_workers(stages)) == 2 and sum(found) >= 40, "the workers' counts")

    stages.kill("encode#2")
    send(stages, range(40, 80))
    done = command("rebuild", stages.out, "--backbone", second, "--classifier=lda", "--set=model.side=32", "--promote")
    assert done.returncode == 0, done.stderr
    stages.await_log("encode", f"Encoding with {second}")
    stages.await_(lambda: stages.log("learn").rfind("workers encode") > stages.log("learn").rfind("Promoted"), "them")
    stages.await_(lambda: len(encoded_by_workers(stages)) == 1, "the killed worker to be forgotten")
    (before,) = encoded_by_workers(stages)
    send(stages, range(80, 100))
    stages.await_(lambda: encoded_by_workers(stages)[0] >= before + 20, "the new backbone's work")

    stages.stop("encode")
    send(stages, range(100, 120))
    stages.stop("learn", "join")
    predictions = rows(stages.out, "predictions")
    assert sorted(int(row["id"]) for row in predictions) == list(range(120))
    assert sum(row["predicted"] == str(int(row["id"]) % 2) for row in predictions if int(row["id"]) >= 80) >= 36
    assert not rows(stages.out, "rejected")
    with closing(sqlite3.connect(stages.out / "features.sqlite")) as features:
        assert features.execute("SELECT count(DISTINCT digest) FROM features").fetchone() == (120,)


@pytest.mark.parametrize("stages_of_encoders", [pytest.param([], marks=pytest.mark.slow), ["encode"]])
def test_a_named_object_is_learned_and_a_faulty_one_is_rejected_by_name(stages_with, object_store, stages_of_encoders):
    prefix, model = object_store.new_prefix(), {"model__classifier": "lda", "model__side": 8, "model__color": False}
    stages = stages_with(live=True, objects__allow=prefix, encoders__count=len(stages_of_encoders), **model)
    stages.settings |= {
        f"objects.{name}": value for name, value in object_store.settings().items() if "key" not in name
    }
    stages.environment = object_store.variables()
    uris = {name: f"{prefix}/{name}.png" for name in ("kept", "changed", "gone", "late")} | {"foreign": "s3://other/a"}
    for name in ("kept", "changed", "gone"):
        object_store.put(uris[name], picture(0))
    stages.start("learn", "join", *stages_of_encoders)
    stages.await_log("learn", "Predicting")
    stages.send("images", [(name, b"", {"uri": uri}) for name, uri in uris.items()])
    stages.await_rows("predictions", 3)
    stages.await_rows("rejected", 2)
    object_store.put(uris["changed"], picture(1))
    object_store.put(uris["late"], picture(2))
    object_store.delete(uris["gone"])
    stages.send("labels", [(name, {"label": "cat"}) for name in ("kept", "changed", "gone", "late")])
    stages.await_rows("labels", 4)
    stages.stop(*stages.processes)
    rejected = {row["id"]: row for row in rows(stages.out, "rejected")}
    reasons = {"changed": "changed", "gone": "unreadable", "late": "unreadable", "foreign": "not_allowed"}
    assert {id_: row["reason"] for id_, row in rejected.items()} == reasons
    assert all(uris[id_] in row["detail"] for id_, row in rejected.items())
    assert sorted(query(stages.out, "SELECT id FROM examples WHERE learned = 'cat'")) == [("kept",), ("late",)]


@pytest.mark.slow
def test_a_replay_with_workers_gives_the_embedded_result(broker, tmp_path):
    same = {"preset": "pixels", "limit": 1500, "alerts.kinds": ["unfamiliar", "blurred"], "model.side": 14}
    same |= {"model.color": False}
    flags = [f"--set={key}={json.dumps(value)}" for key, value in same.items()]
    own = [f"--broker={broker}", "--name=encoders", f"--out={tmp_path / 'run'}", f"--set=kafka.state={tmp_path}"]
    done = command("run", *flags, *own, "--encoders=2")
    assert done.returncode == 0, done.stderr
    assert "Encoder workers encode the images" in done.stderr
    assert differences(run_embedded(tmp_path / "embedded", **same), tmp_path / "run") == []
