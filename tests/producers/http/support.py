"""Starts `lookback serve`, and calls it as a program that knows nothing of Lookback does."""

import contextlib
import http.client
import json
import re

from harness.stages import Stages
from lookback._launch.local_broker import free_port
from lookback.core import times
from tests.producers.http.studio import FIXTURES
from tests.support import rows

WEBHOOKS = (FIXTURES / "webhooks.jsonl").read_bytes().splitlines()
STANDING = {
    "plain.png": "cat",
    "cam/café (2).png": "dog",
    "two labels.png": "bird",
    "north/007.png": "bird",
    "south/007.png": "dog",
    "accepted.png": "dog",
}
"""What the fixtures' README says, under the ids that a camera might have given."""
IDS = [*STANDING, "deleted.png", "skipped.png", "untouched.png", "suggested.png", "cleared.png"]


def recent_webhooks():
    """As if the last had just been sent: a label and its image must be within the wait of each other."""
    moment, text = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z"), b"\n".join(WEBHOOKS).decode()
    age = times.now() - max(map(times.parse_time, moment.findall(text)))
    return moment.sub(lambda found: times.format_time(times.parse_time(found[0]) + age), text).encode().splitlines()


class Served(Stages):
    def __init__(self, address, folder, token=None, **settings):
        self.port, self.token = free_port(), token
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(address, folder, live=True, serve__port=self.port, **settings)
        self.environment = {"LOOKBACK_SERVE__TOKEN": token} if token else {}

    def call(self, path, body=None, **headers):
        """The status and the answer. A body that is not bytes, or an iterator of them, goes as JSON."""
        shown = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        shown |= {name.replace("_", "-"): value for name, value in headers.items()}
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)) as connection:
            connection.request("GET" if body is None else "POST", path, data, shown)
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def await_health(self, status=200):
        def answers():
            with contextlib.suppress(ConnectionError):
                return self.call("/health")[0] == status

        self.await_(answers, f"a health of {status}")

    def standing(self):
        """The latest label of each image, as the learner has recorded it."""
        return {row["id"]: row["label"] for row in rows(self.out, "labels")}

    def await_standing(self, labels):
        self.await_(lambda: labels.items() <= self.standing().items(), f"the labels {labels}", 60)
