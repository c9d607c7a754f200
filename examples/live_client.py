"""Usage: live_client.py HOST:PORT DIR. Sends DIR/<class>/*.jpg, and each label 200 images later."""

import json, random, sys, time, uuid  # noqa: E401, I001
from pathlib import Path
from confluent_kafka import Consumer, Producer

broker, photos = {"bootstrap.servers": sys.argv[1]}, list(Path(sys.argv[2]).glob("*/*.jpg"))
producer, consumer = Producer(broker), Consumer({**broker, "group.id": "example", "auto.offset.reset": "earliest"})
consumer.subscribe(["lookback.predictions"])
truth = dict(stream := [(str(uuid.uuid4()), photo) for photo in random.sample(photos, len(photos))])
for n in range(len(stream) + 200):
    if n < len(stream):
        producer.produce("lookback.images", stream[n][1].read_bytes(), key=stream[n][0])
    if n >= 200:
        producer.produce("lookback.labels", json.dumps({"label": stream[n - 200][1].parent.name}), stream[n - 200][0])
    time.sleep(0.01)
while not producer.flush() and truth and (message := consumer.poll(60)):
    if not message.error() and (photo := truth.pop(message.key().decode(), None)):
        print(photo.parent.name, "was predicted as", json.loads(message.value())["label"], sep="\t")
consumer.close()
