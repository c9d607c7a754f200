"""What the queue offers, and how it follows labels, restarts and commands."""

import json
from collections import Counter
from itertools import islice

import numpy as np

from lookback.core.asking.desk import DESK_FILE, Desk, Given
from lookback.core.events import EXPIRED, Labeled, Rejection
from lookback.learner.asking.clerk import Clerk
from lookback.learner.stream.ticks import Tick
from tests.learner.cameras import Cameras, clothes
from tests.learner.control.live import LiveRun
from tests.support import rows


def chosen(cameras, count):
    return cameras.learner.queue.listing(count).chosen


def test_with_no_label_it_offers_varied_images():
    cameras, sizes = Cameras(), {"Trouser": 150, "Sneaker": 15, "Bag": 15, "Coat": 15}
    shots = [item for name, size in sizes.items() for item in islice(clothes(only=[name]), size)]
    cameras.tick([("north", file, None) for file, _ in shots])
    offers = chosen(cameras, 20)
    assert {(offer.reason, offer.predicted) for offer in offers} == {("unfamiliar", None)}
    assert {shots[int(offer.id)][1] for offer in offers} == sizes.keys()


def test_it_prefers_what_the_model_gets_wrong_and_what_was_never_labeled():
    cameras, items = Cameras(), clothes(without=["Bag"])
    cameras.tick([("north", *item) for item in islice(items, 300)])
    cameras.bench.rest()
    shots = [next(items) for _ in range(280)] + list(islice(clothes(only=["Bag"]), 20))
    truth = {
        one.id: label
        for one, (_, label) in zip(cameras.tick([("north", f, None) for f, _ in shots]), shots, strict=True)
    }
    offers = chosen(cameras, 30)
    assert np.mean([offer.predicted != truth[offer.id] for offer in offers]) > 0.45
    assert sum(truth[offer.id] == "Bag" for offer in offers) >= 4


def test_a_copy_of_an_image_whose_label_is_on_its_way_is_not_asked_for():
    cameras, items = Cameras(ask__audit=0), clothes()
    files = [next(items)[0] for _ in range(40)]
    cameras.tick([("north", file, None) for file in files * 2])
    cameras.learner.queue.out = first = {offer.id for offer in chosen(cameras, 15)}
    pictures = [int(id_) % 40 for id_ in (*first, *(offer.id for offer in chosen(cameras, 15)))]
    assert len(set(pictures)) == 30


def test_a_quiet_source_gets_its_turn_and_memory_is_bounded():
    cameras, items = Cameras(ask__size=64), clothes()
    for _ in range(20):
        cameras.tick([("busy" if n else "quiet", next(items)[0], None) for n in range(100)])
        cameras.learner.queue.listing(1)
    assert len(cameras.learner.waiting.images) < 64 + 300
    assert Counter(offer.source for offer in chosen(cameras, 12))["quiet"] >= 4


def test_an_image_leaves_with_its_label_or_its_expiry_and_returns_with_a_withdrawal():
    cameras, (file, label) = Cameras(), next(clothes())
    cameras.tick([("north", file, label), ("north", file, None), ("north", file, None)])
    cameras.learner.learn(Tick(1, cameras.time, rejections=[Rejection("1", "image", "join", EXPIRED, "")]))
    assert list(cameras.learner.waiting.images) == ["2"]
    cameras.send(pairs=[Labeled("0", 0, cameras.time + 1, None, b"")])
    cameras.restart()
    assert {id_: cameras.learner.waiting.picture(id_) for id_ in cameras.learner.waiting.images} == {
        "0": file,
        "2": file,
    }


def test_wrong_labels_lead_the_suspects_until_corrected_or_confirmed():
    cameras, names = Cameras(), ["Trouser", "Bag", "Sneaker"]
    shots = list(islice(clothes(only=names), 200))
    given = [names[names.index(label) - (n % 10 == 0)] for n, (_, label) in enumerate(shots)]
    cameras.tick([("north", file, label) for (file, _), label in zip(shots, given, strict=True)])
    (suspects := cameras.learner.queue.suspects).look()
    top = suspects.offers()[:20]
    assert sum(int(one.id) % 10 == 0 and one.predicted == shots[int(one.id)][1] for one in top) >= 17
    later = cameras.time + 1
    cameras.send(
        pairs=[Labeled(top[0].id, 0, later, top[0].predicted, b""), Labeled(top[1].id, 0, later, top[1].label, b"")]
    )
    assert not {top[0].id, top[1].id} & {one.id for one in suspects.offers()}
    suspects.look()
    assert {one.id for one in top[:3]} & {one.id for one in suspects.offers()} == {top[2].id}


def test_the_command_follows_a_restart_a_rename_a_promotion_and_an_erasure(tmp_path):
    items = list(islice(clothes(only=["Bag", "Coat"]), 120))
    run = LiveRun(tmp_path / "run", model__classifier="lda")
    run.feed({f"={n}": item[0] for n, item in enumerate(items)}, {f"={n}": items[n][1] for n in range(20)})

    def queue(*flags):
        return [json.loads(line) for line in run("queue", "--json", *flags).splitlines()]

    first = queue("--n=10", "--for=ann")
    assert [one["reason"] == "audit" for one in first] == [False, False, False, False, True] * 2
    assert all((one["predicted"] is None) == (one["reason"] == "audit") for one in first)
    run.feed()
    asks = rows(run.folder, "asks")
    assert {one["id"] for one in first} <= {row["id"] for row in asks if row["person"] == "ann"}
    run("classes", "--rename=Bag=Sack")
    rest = queue("--n=200", "--peek")
    assert {one["id"] for one in rest if one["reason"] != "suspect"} == {f"={n}" for n in range(20, 120)} - {
        one["id"] for one in first
    }
    assert {one["predicted"] for one in rest} == {"Sack", "Coat", None}
    run("rebuild", "--set=model.side=14", "--promote")
    run("forget", rest[0]["id"])
    assert rest[0]["id"] not in [one["id"] for one in queue("--n=200", "--peek")]
    assert run("queue", "--n=1", "--csv").splitlines()[1].startswith("\"'=")
    assert len(Desk(run.folder).leased()) == 11


def test_a_desk_that_was_deleted_or_restored_loses_no_new_answer(tmp_path, caplog):
    learner = Cameras().learner
    Desk(tmp_path).answer([Given("old", "1", "cat")], None)
    clerk = Clerk(tmp_path, learner, None)
    assert [label.label for label in clerk.new_answers()] == ["cat"]
    state = clerk.before_checkpoint(0)
    assert Clerk(tmp_path, learner, state).new_answers() == []
    (tmp_path / DESK_FILE).unlink()
    Desk(tmp_path).answer([Given("new", "2", "dog")], None)
    assert [label.label for label in Clerk(tmp_path, learner, state).new_answers()] == ["dog"]
    assert "is not the one" in caplog.text
