"""`lookback serve` and the client, with a real broker behind them."""

import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness.audit import read_topic
from harness.stages import running
from lookback import Client, ServerError
from lookback._launch.local_broker import Broker, free_port
from lookback.core.events import Prediction
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.topic_identity import noted_wait
from lookback.core.kafka.topics import prepare_topics
from lookback.producers.http import messages
from tests.producers.http.support import IDS, STANDING, WEBHOOKS, Served, recent_webhooks
from tests.support import encoded, picture, rows, settings_of


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    with Served(broker, tmp_path_factory.mktemp("serve"), files__shrink=100) as served:
        served.start("serve", "join", "learn")
        served.await_health()
        yield served


@pytest.fixture
def client(served):
    with Client(served.url) as client:
        yield client


def test_the_client_sends_images_and_labels_and_reads_predictions(served, client, tmp_path):
    (file := tmp_path / "one.png").write_bytes(picture(1))
    taken = datetime.now(UTC).replace(microsecond=0)
    first = client.predict(file, time=taken, source="gate", wait=60)
    assert first.time == taken
    odd = ["007", "../a b/é?#%2F+.png", "two\nlines", "{id}"]
    assert [client.send_image(picture(2), id_) for id_ in odd] == odd
    assert [client.prediction(id_, wait=30).id for id_ in odd] == odd
    assert client.prediction("never sent") is None

    client.send_labels({first.id: "fox", "007": np.int64(3), odd[1]: "fox"})
    client.send_label(first.id, "owl")
    client.send_label(odd[1], None)
    served.await_standing({first.id: "owl", "007": "3", odd[1]: None})
    later = client.predict(picture(3))
    assert next(iter(later.top.items())) == (later.label, later.confidence)
    assert {"owl", "3"} <= later.top.keys()
    assert client.prediction(first.id) == first
    assert [row["source"] for row in rows(served.out, "predictions") if row["id"] == first.id] == ["gate"]


def test_the_client_polls_for_predictions_and_gets_each_once(served, client):
    start = client.predictions("latest")
    posted = [client.send_image(picture(number), source=f"cam-{number % 2}") for number in range(7)]
    found, cursor = [], start.cursor
    while not set(posted) <= {one.id for one in found}:
        page = client.predictions(cursor, limit=3, wait=60)
        assert 0 < len(page.predictions) <= 3
        found, cursor = found + page.predictions, page.cursor
    assert len({one.id for one in found}) == len(found)
    assert found == [client.prediction(one.id) for one in found]
    assert {one.id for one in client.predictions(start.cursor, source="cam-1").predictions} == set(posted[1::2])
    messages.PredictionPage.model_validate(served.call("/predictions")[1])  # OpenAPI is made from this model.
    with pytest.raises(ServerError, match="not a cursor") as raised:
        client.predictions(cursor[:-2])
    assert (raised.value.status, raised.value.reason) == (400, "bad_cursor")


def test_the_queue_gives_each_image_to_one_person_with_its_picture_and_audits_with_no_guess(served, client):
    ids = [f"queue/ {n}?#%41é" for n in range(60)]
    for n, id_ in enumerate(ids):
        client.send_image(picture(100 + n, n % 2), id_, source="line")
    client.send_labels({id_: f"kind {n % 2}" for n, id_ in enumerate(ids[:10])})

    def is_ready():
        listed = {one.id: one for one in client.queue(5000, peek=True) if one.reason != "suspect"}
        return listed.keys() & set(ids) == set(ids[10:]) and any(one.predicted for one in listed.values())

    assert client.prediction(ids[-1], wait=60)
    served.await_(lambda: served.call("/queue?peek=true", b"")[0] == 200, "the learner's first listing")
    served.await_(is_ready, "the images in the queue")
    served.await_(lambda: client.queue(reason="audit", peek=True), "an audit")
    first = client.queue(10, person="Ana & Bo")
    status, answer = served.call("/queue?person=Cy", {"n": 5000})
    second = messages.HandedOut.model_validate(answer).images  # OpenAPI is made from this model.
    assert (status, len(first), client.queue(reason="unsure")) == (200, 10, [])
    assert {"kind 0", "kind 1"} <= set(answer["classes"])
    assert not {one.id for one in first} & {one.id for one in second}
    audits = [one for one in (*first, *second) if one.reason == "audit"]
    assert {(one.predicted, one.confidence, len(one.similar)) for one in audits} == {(None, None, 0)}

    shown, sent = (np.asarray(Image.open(io.BytesIO(data)), int) for data in (client.picture(ids[11]), picture(111, 1)))
    assert abs(shown - sent).mean() < 8
    assert served.call("/pictures/never-sent")[1]["reason"] == "unknown_image"
    client.send_label(first[0].id, "kind 0")
    served.await_standing({first[0].id: "kind 0"})
    served.await_(lambda: "Ana & Bo" in {row["person"] for row in rows(served.out, "asks")}, "the rows of asks")


def test_an_id_may_come_again_only_with_the_same_bytes(client):
    assert client.predict(picture(4), "again", wait=60) == client.predict(picture(4), "again")
    with pytest.raises(ServerError) as raised:
        client.send_image(picture(5), "again")
    assert (raised.value.status, raised.value.reason) == (409, "conflict")


def test_the_label_of_a_refused_image_does_not_correct_the_first(served, client):
    client.predict(picture(4), "reused", wait=60)
    client.send_label("reused", "owl")
    served.await_standing({"reused": "owl"})
    assert served.call("/images?id=reused", picture(5))[0] == 409
    assert served.call("/labels", {"id": "reused", "label": "bat"})[1]["ambiguous"] == ["reused"]

    def reasons():
        return [row["reason"] for row in rows(served.out, "rejected") if row["id"] == "reused"]

    served.await_(lambda: reasons() == ["conflict", "ambiguous"], "both rejections")
    assert served.standing()["reused"] == "owl"
    with pytest.warns(UserWarning, match="reused"):
        client.send_label("reused", "eel")
    assert served.call("/images?id=reused", picture(4))[0] == 202
    served.call("/labels", {"id": "reused", "label": "cat"})
    served.await_standing({"reused": "cat"})
    assert [row["label"] for row in rows(served.out, "labels") if row["id"] == "reused"] == ["owl", "cat"]


@pytest.mark.slow
def test_an_id_that_only_the_learner_remembers_does_not_stay_pending(broker, tmp_path):
    with Served(broker, tmp_path, wait="1s", partitions=1) as served:
        served.start("join", "learn")
        cluster = Cluster(settings_of(**served.settings), threading.Event())
        images = prepare_topics(cluster)["images"]
        served.await_(lambda: noted_wait(cluster, images), "the join to note its wait")
        del served.settings["wait"]  # The server must take it from the join.
        served.start("serve")
        served.await_health()
        for id_ in ("same", "other"):
            assert served.call(f"/images?id={id_}&wait=60", picture(1))[0] == 200
        served.await_rows("expired", 2)
        served.call("/labels", {"id": "same", "label": "owl"})
        assert served.await_rows("expired", 3)[2]["reason"] == "too_late"
        assert served.call("/images?id=new&wait=60", picture(1))[0] == 200
        assert served.call("/predictions/other")[0] == 404
        for id_, seed, words in (("same", 1, "no longer kept"), ("other", 2, "other bytes")):
            status, answer = served.call(f"/images?id={id_}&wait=60", picture(seed))
            assert (status, words in answer["error"]) == (409, True)

        def late_labels():
            notices = (json.loads(record.value()) for record in read_topic(served.address, served.topic("rejected")))
            return [one["late_label"]["label"] for one in notices if "late_label" in one]

        assert served.call("/labels", {"id": "unknown", "label": None}) == (
            200,
            {"accepted": 1, "unmatched": ["unknown"]},
        )
        served.await_(lambda: late_labels() == ["owl", None], "both labels to travel with their rejections")


def test_of_images_posted_at_once_under_one_id_only_one_is_taken(served):
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda number: served.call("/images?id=race", picture(number))[0], range(6))
    assert sorted(answers) == [202] + [409] * 5


@pytest.mark.parametrize("year", [2001, 2101])
def test_an_image_of_any_time_gets_its_own_prediction(client, year):
    time = datetime(year, 1, 1, microsecond=1, tzinfo=UTC)
    assert client.predict(picture(4), time=time, wait=60).time == time


def test_another_sources_prediction_is_never_given_for_a_posted_image(broker, tmp_path):
    with Served(broker, tmp_path) as served:
        served.start("serve")
        served.await_health()
        assert served.call("/images?id=overtaken", picture(1))[0] == 202
        others = [wire.write_prediction(Prediction(id_, 0, [], 0)) for id_ in ("overtaken", "known")]
        served.send("predictions", [(one.key.decode(), one.value) for one in others])
        assert served.call("/predictions/overtaken?wait=60")[0] == 409
        assert served.call("/predictions/known?wait=60")[0] == 200
        for id_ in ("overtaken", "known"):
            assert served.call(f"/images?id={id_}", picture(1))[0] == 409


def test_labels_whose_ids_fit_no_image_are_accepted_and_listed(served, client):
    id_ = client.send_image(picture(4))
    assert served.call("/labels", {"id": "4.png", "label": "owl"}) == (200, {"accepted": 1, "unmatched": ["4.png"]})
    assert client.send_labels({id_: "owl", "early": "owl"}) == ["early"]
    assert (client.send_label(id_, "owl"), client.send_label("4.png", "owl")) == (True, False)


def test_an_export_of_old_work_labels_new_images(served, client):
    client.send_image(picture(4), "old/1.png")
    annotation = {"id": 900, "updated_at": "2020-01-01T00:00:00Z", "result": [{"value": {"choices": ["owl"]}}]}
    export = [{"id": 900, "data": {"image": "s3://b/old/1.png"}, "annotations": [annotation]}]
    assert served.call("/label-studio/export", export)[0] == 200
    served.await_standing({"old/1.png": "owl"})


def test_a_webhook_with_unusable_annotations_succeeds_and_lists_them_as_rejected(served, client):
    for id_ in ("a/twin.png", "b/twin.png", "usable.png"):
        client.send_image(picture(4), id_)
    chosen = {801: ("usable.png", ["owl"]), 802: ("usable.png", ["owl", "fox"]), 803: ("twin.png", ["owl"])}
    body = {
        "action": "ANNOTATIONS_CREATED",
        "task": [{"id": n, "data": {"image": image}} for n, (image, _) in chosen.items()],
        "annotation": [{"id": n, "result": [{"value": {"choices": choices}}]} for n, (_, choices) in chosen.items()],
    }
    for _ in range(2):
        status, answer = served.call("/label-studio/webhook", body)
        assert (status, len(answer["rejected"])) == (200, 2)
    served.await_standing({"usable.png": "owl"})

    def listed():
        return {row["reason"]: row["detail"] for row in rows(served.out, "rejected") if row["stage"] == "server"}

    served.await_(lambda: len(listed()) == 2, "both rejections")
    assert [listed()["malformed"], listed()["ambiguous"]] == answer["rejected"]
    assert "several choices in task 802" in served.log("serve")
    assert sum(b'"server"' in one.value() for one in read_topic(served.address, served.topic("rejected"))) == 2
    export = [body["task"][1] | {"annotations": [body["annotation"][1]]}]
    assert served.call("/label-studio/export", export)[0] == 422


def test_a_large_photo_is_shrunk_before_kafka(served, client):
    client.send_image(encoded(np.zeros((3000, 4000, 3), np.uint8), "JPEG"), "large")
    (sent,) = (one.value() for one in read_topic(served.address, served.topic("images")) if one.key() == b"large")
    assert Image.open(io.BytesIO(sent)).size == (100, 75)


def test_images_of_other_producers_are_known_too(served, client):
    served.send("images", [("direct", picture(6)), ("junk", b"junk")])
    assert client.prediction("direct", wait=60).id == "direct"
    with pytest.raises(ServerError, match="The learner rejected junk"):
        client.prediction("junk", wait=60)


def test_with_no_token_a_web_page_is_not_answered(served):
    assert served.call("/labels", {"id": "a", "label": "cat"}, Origin="http://page.example")[0] == 403
    assert served.call("/predictions/a", Host="page.example")[0] == 403


def test_recorded_webhooks_leave_the_right_labels_across_a_kill(served, client):
    for id_ in IDS[1:]:
        client.send_image(picture(7), id_)
    for body in recent_webhooks():
        if b"ANNOTATIONS_DELETED" in body and b'{"id": 5}' in body:
            served.await_standing({"deleted.png": "dog"})
            served.kill("serve")
            served.start("serve")
            served.await_health()
        assert served.call("/label-studio/webhook", body)[0] == 200
    client.send_image(picture(7), f"late/{IDS[0]}")
    standing = {f"late/{id_}" if id_ == IDS[0] else id_: label for id_, label in STANDING.items()}
    served.await_standing(standing | {"deleted.png": None, "cleared.png": None})
    assert not served.standing().keys() & {"skipped.png", "untouched.png", "suggested.png"}


def test_success_waits_for_the_broker_and_a_webhook_outlasts_an_outage(kafka_installed, tmp_path):
    broker = Broker(tmp_path / "broker", free_port())
    with Served(broker.address, tmp_path / "serve", serve__timeout="1s") as served:
        served.start("serve")
        served.await_health(503)
        assert served.call("/label-studio/webhook", WEBHOOKS[1])[0] == 202
        with running(broker):
            served.await_health()
            with Client(served.url, retries=8) as client:
                client.send_image(picture(0), "kept")
            assert {record.key() for record in read_topic(broker.address, served.topic("images"))} == {b"kept"}
            label = served.await_(lambda: read_topic(broker.address, served.topic("labels")), "the label")[0]
            assert (label.key(), json.loads(label.value())["label"]) == (b"plain.png", "cat")
        assert served.call("/images", picture(1))[0] == 503
        served.await_health(503)
        served.stop("serve")


def test_one_command_runs_everything_and_shows_its_token_nowhere(kafka_installed, tmp_path):
    token = "a-token-for-this-test"
    (photos := tmp_path / "photos" / "gate").mkdir(parents=True)
    (photos / "plain.png").write_bytes(picture(1))
    with (
        Served("local", tmp_path, token, watch=True, data=photos.parent) as served,
        Client(served.url, token=token) as client,
    ):
        served.start("serve")
        served.await_health()
        client.send_label(client.predict(picture(0), "one", wait=60).id, "cat")
        assert served.call("/label-studio/webhook", recent_webhooks()[1])[0] == 200
        served.await_standing({"one": "cat", "gate/plain.png": "cat"})
        assert served.call("/predictions/one", Authorization="")[0] == 401
        listings = Path(f"/proc/{served.processes['serve'].pid}/task").glob("*/children")
        lines = [Path(f"/proc/{pid}/cmdline").read_text() for one in listings for pid in one.read_text().split()]
        served.stop("serve")
    assert len(lines) == 5
    assert token not in "".join([*lines, served.log("serve"), (served.out / "run.json").read_text()])
