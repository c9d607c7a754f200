"""A watched folder of unlabeled photos, its learner and its labeling server, each in a thread."""

import contextlib
import http.client
import json
import threading
import uuid

from lookback._review.folder import Folder
from lookback._review.server import listen_for_people, serve
from lookback.core.asking.listing import Listing
from tests.support import picture, rows, run_embedded, wait_for

KINDS = ("ant", "bee", "cat")
QUICK = {"model__classifier": "lda", "files__settle": "100ms", "output__checkpoint": "300ms"}


def drop_photos(folder, count):
    folder.mkdir()
    for n in range(count):
        (folder / f"été {n}.png").write_bytes(picture(n, n % len(KINDS)))
    return folder


def truth(id_):
    return KINDS[int(id_.removeprefix("été ").removesuffix(".png")) % len(KINDS)]


def standing(run):
    """The labels that stand, from the run's table."""
    latest = {row["id"]: row["label"] for row in sorted(rows(run, "labels"), key=lambda row: row["revision"])}
    return {id_: label for id_, label in latest.items() if label}


@contextlib.contextmanager
def _in_thread(work):
    stop = threading.Event()
    thread = threading.Thread(target=work, args=[stop])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def learning(photos, run, **values):
    def has_listed():
        listing = Listing.read(run)
        listed = listing and len(listing.chosen) + sum(offer.is_shown for offer in listing.audits)
        return listing and listed + sum(listing.classes.values()) >= len(list(photos.iterdir()))

    with _in_thread(lambda stop: run_embedded(run, stop, watch=True, data=str(photos), **QUICK | values)):
        wait_for(lambda: run.exists() and Folder(run).learner()["state"] == "running" and has_listed(), "the queue")
        yield


@contextlib.contextmanager
def serving(run, token=None, port=0):
    """Yields the port."""
    with (
        listen_for_people("127.0.0.1", port, token) as listener,
        _in_thread(lambda stop: serve(Folder(run), listener, token, stop)),
    ):
        yield listener.getsockname()[1]


def request(port, path, body=None, **headers):
    """The response, with its body as `data`."""
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        response.data = response.read()
        return response


class Person:
    """Does what the page does."""

    def __init__(self, port, name):
        self._port, self._name, self._told = port, name, {"replaced_after": 0, "checked_after": 0}
        self.notices = []

    def get(self, path):
        return json.loads(request(self._port, path).data)

    def post(self, route, **fields):
        return json.loads(request(self._port, f"/review/{route}", {"person": self._name, **fields}).data)

    def take(self, count, **fields):
        return self.post("take", count=count, **fields)["offers"]

    def answer(self, id_, label=None, **fields):
        return self.post("answers", answers=[{"key": uuid.uuid4().hex, "id": id_, "label": label} | fields])["results"][
            0
        ]

    def pulse(self, **fields):
        body = self.post("pulse", **self._told, **fields)
        self._told = {name: body.get(name) for name in self._told}
        self.notices += [f"{id_}: {text}" for id_, text in body.get("notices", ())]
        return body
