"""The learner takes each image once, whatever the workers repeat, lose or send for an old order."""

import pytest

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.image_bytes import ABSENT
from lookback.core.kafka import wire
from lookback.core.kafka.encoded import Batch, read_batch, write_batch
from lookback.learner.workers.encoding import encode_records
from lookback.learner.workers.ordered_encoder import ordered_encoder
from tests.learner.kafka.topics import ENCODED, IMAGES, live_run
from tests.support import rows, settings_of

FIXED = {"model__side": 8, "model__color": False}


def work(topics, order, start, end, order_id=None, max_bytes=1 << 20):
    records = topics.logs[IMAGES, 0][start:end]
    results = encode_records(records, ordered_encoder(settings_of(), order), list, order.picture)
    batch = Batch(0, start, end, [(record.offset, one) for record, one in zip(records, results, strict=True)])
    for outgoing in write_batch(batch, order_id or order.id, max_bytes):
        topics.write(ENCODED, 0, outgoing)


def test_each_image_is_predicted_once_as_workers_repeat_lose_and_leave(tmp_path):
    with live_run(tmp_path, **FIXED) as (topics, link, run):
        delegation, ids = link.delegation, []

        def script():
            yield
            delegation.ready = [delegation.order().recipe]
            yield
            order = delegation.order()
            for number in range(0, 40, 2):
                topics.image(number)
            work(topics, order, 0, 6)
            work(topics, order, 2, 8)  # Another worker has taken over.
            work(topics, order, 8, 20, order_id="an earlier one")
            yield
            work(topics, order, 10, 12)  # Kafka has lost the batch before it.
            yield
            ids.extend([order.id, (order := delegation.order()).id])
            work(topics, order, order.positions[0], 14)
            yield from range(3)
            delegation.ready = []

        steps = script()
        ticks = run(2, lambda _: next(steps, None))
    images = [image for tick in ticks for image in tick.images]
    assert ids[0] != ids[1]
    assert [int(image.id) for image in images] == list(range(0, 40, 2))
    assert [bool(image.encoded) for image in images] == [True] * 14 + [False] * 6
    assert len(rows(tmp_path, "predictions")) == 20


def test_with_a_count_of_workers_the_learner_waits_for_one(tmp_path):
    with live_run(tmp_path, encoders__count=1, **FIXED) as (topics, link, run):
        topics.image(0)
        behind = []
        assert not [tick for tick in run(7, lambda _: behind.append(link.behind())) if tick.images]
    assert behind[-1] == 1


def order_of(tmp_path, **values):
    with live_run(tmp_path, **values) as (topics, link, run):
        run(0, lambda _: None)
        return topics, link.delegation.order()


def test_faults_are_left_to_the_learner_and_a_batch_fits_its_topic(tmp_path):
    topics, order = order_of(tmp_path, encoders__picture=0, **FIXED)
    for number in range(0, 60, 2):
        topics.image(number)
    for key, value in [(b"junk", b"junk"), (None, b"no id"), (b"huge", bytes(5000))]:
        topics.write(IMAGES, 0, wire.Outgoing(key, value, []))
    work(topics, order, 0, 35, "id", max_bytes=2000)
    batches = [read_batch(record, "id", IMAGES) for record in topics.logs[ENCODED, 0]]
    *images, junk, nameless, huge = (item for batch in batches for _, item in batch.items)
    assert max(len(record.value) for record in topics.logs[ENCODED, 0]) < 2000
    assert [0, *(batch.end for batch in batches)] == [*(batch.start for batch in batches), 35]
    assert [(image.id, image.data, len(image.encoded.input)) for image in images] == [
        (str(number), ABSENT, 64) for number in range(0, 60, 2)
    ]
    assert [junk, nameless] == topics.logs[IMAGES, 0][30:32]
    with pytest.raises(BadRecordError, match="`encoded` has no room"):
        wire.read_image(huge)


def test_an_order_loads_no_code_and_another_encoder_is_refused(tmp_path):
    _, order = order_of(tmp_path, **FIXED)
    named = order.model_copy(update={"model": order.model | {"classifier": "absent.py:net", "preprocess": "no.py:f"}})
    assert ordered_encoder(settings_of(), named).recipe == order.recipe
    with pytest.raises(LookbackError, match="refused: the weights of its backbone 'random'"):
        ordered_encoder(settings_of(model__backbone="random"), order)
    promoted = order.model_copy(update={"is_promoted": True})
    assert ordered_encoder(settings_of(model__backbone="random"), promoted).recipe == order.recipe
