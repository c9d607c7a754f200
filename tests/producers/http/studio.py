"""Drives a real Label Studio, on loopback, through the API that its own pages use.

`LABEL_STUDIO=PROGRAM python -m tests.producers.http.studio` records tests/fixtures/label-studio again.
"""

import contextlib
import json
import os
import re
import secrets
import subprocess
import tempfile
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from lookback._launch.children import end, spawn
from lookback._launch.local_broker import free_port
from tests.support import picture, wait_for

FIXTURES = Path(__file__).parents[2] / "fixtures/label-studio"

_TEMPLATE = """<View><Image name="image" value="$image"/><Choices name="choice" toName="image">
<Choice value="cat"/><Choice value="dog"/><Choice value="bird"/></Choices></View>"""
_VARIABLES = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "USERNAME": "labeler@example.com",
    # By default it sends no webhook to loopback. Other local networks stay barred.
    "USE_DEFAULT_BANNED_SUBNETS": "false",
    "USER_ADDITIONAL_BANNED_SUBNETS": "10.0.0.0/8,169.254.0.0/16,172.16.0.0/12,192.168.0.0/16,fc00::/7,fe80::/10",
}


@contextlib.contextmanager
def running_studio(program, folder):
    port, token = free_port(), secrets.token_hex(20)
    password = secrets.token_hex(8)
    variables = _VARIABLES | {"PASSWORD": password, "USER_TOKEN": token, "BASE_DATA_DIR": str(folder)}
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    environment |= {f"LABEL_STUDIO_{name}": value for name, value in variables.items()}
    line = [program, "start", "--no-browser", "--enable-legacy-api-token", "--internal-host=127.0.0.1", f"-p{port}"]
    folder.mkdir(exist_ok=True)
    with (folder / "log").open("wb") as log:
        process = spawn(line, env=environment, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    studio = Studio(f"http://127.0.0.1:{port}", token, password)

    def answers():
        assert process.poll() is None, (folder / "log").read_text()[-3000:]
        with contextlib.suppress(OSError):
            return studio.call("GET", "/api/projects")

    try:
        wait_for(answers, "Label Studio", 600)
        yield studio
    finally:
        end([process])


class Studio:
    def __init__(self, url, token, password):
        self._url, self._token, self._password = url, token, password
        self.project = None

    def fetch(self, method, path, body=None, kind="application/json"):
        headers = {"Authorization": f"Token {self._token}", "Content-Type": kind}
        request = urllib.request.Request(self._url + path, body, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.read()

    def call(self, method, path, fields=None):
        return json.loads(self.fetch(method, path, fields and json.dumps(fields).encode()) or "null")

    def new_project(self, webhook, **headers):
        self.project = self.call("POST", "/api/projects", {"title": "Pets", "label_config": _TEMPLATE})["id"]
        self.call("POST", "/api/webhooks/", {"project": self.project, "url": webhook, "headers": headers})

    def upload(self, name, data):
        """Returns the new task's id."""
        head = f'--part\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'.encode()
        return self._import(head + data + b"\r\n--part--\r\n", "multipart/form-data; boundary=part")

    def add_task(self, **data):
        return self._import(json.dumps([{"data": data}]).encode(), "application/json")

    def import_tasks(self, file):
        """Returns the new tasks' ids."""
        return json.loads(self.fetch("POST", f"/api/projects/{self.project}/import?return_task_ids=true", file))[
            "task_ids"
        ]

    def begin_labeling(self, tab):
        """Log in with a browser, and open the project's first task."""
        tab.route(lambda url: not url.startswith(f"{self._url}/"), lambda route: route.abort())
        tab.set_default_timeout(120_000)
        tab.goto(f"{self._url}/user/login/")
        tab.fill("#email", _VARIABLES["USERNAME"])
        tab.fill("#password", self._password)
        tab.press("#password", "Enter")
        tab.wait_for_url(lambda url: "login" not in url)
        tab.goto(f"{self._url}/projects/{self.project}/data?labeling=1")

    def label(self, task, choice):
        """Returns the new annotation's id. With no choice, the task is skipped."""
        fields = {"result": _result(choice), "was_cancelled": not choice, "lead_time": 1.5}
        return self.call("POST", f"/api/tasks/{task}/annotations/", fields)["id"]

    def change(self, annotation, choice):
        self.call("PATCH", f"/api/annotations/{annotation}/", {"result": _result(choice)})

    def delete(self, annotation):
        self.call("DELETE", f"/api/annotations/{annotation}/")

    def suggest(self, task, choice):
        self.call("POST", "/api/predictions/", {"task": task, "result": _result(choice), "model_version": "one"})

    def act(self, action, *tasks):
        """One of the data manager's actions on selected tasks."""
        selected = {"selectedItems": {"all": False, "included": tasks}, "model_version": "one"}
        self.call("POST", f"/api/dm/actions?id={action}&project={self.project}", selected)

    def export(self, kind, all_tasks=True):
        query = f"exportType={kind}&download_all_tasks={str(all_tasks).lower()}"
        return self.fetch("GET", f"/api/projects/{self.project}/export?{query}")

    def _import(self, body, kind):
        answer = self.fetch("POST", f"/api/projects/{self.project}/import?return_task_ids=true", body, kind)
        return json.loads(answer)["task_ids"][0]


def _result(choice):
    item = {"id": "Xq3vT0aB7k", "from_name": "choice", "to_name": "image", "type": "choices", "origin": "manual"}
    return [item | {"value": {"choices": [choice]}}] if choice else []


def _work(studio):
    """The steps that the fixtures' README lists."""
    plain, changed, twice, deleted, skipped, _ = (
        studio.upload(name, picture(0))
        for name in ("plain.png", "café (2).png", "two labels.png", "deleted.png", "skipped.png", "untouched.png")
    )
    north, south, suggested, accepted, cleared = (
        studio.add_task(image=f"/data/local-files/?d=photos/{path}")
        for path in ("north/007.png", "south/007.png", "suggested.png", "accepted.png", "cleared.png")
    )
    studio.label(plain, "cat")
    studio.change(studio.label(changed, "cat"), "dog")
    studio.label(twice, "cat")
    studio.label(twice, "bird")
    studio.delete(studio.label(deleted, "dog"))
    studio.label(skipped, None)
    studio.label(north, "bird")
    studio.label(south, "dog")
    studio.suggest(suggested, "cat")
    studio.suggest(accepted, "dog")
    studio.act("predictions_to_annotations", accepted)
    studio.label(cleared, "cat")
    studio.act("delete_tasks_annotations", cleared)


def record(program):
    bodies = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder, running_studio(program, Path(folder)) as studio:
        studio.new_project(f"http://127.0.0.1:{server.server_port}/")
        _work(studio)
        for kind, name in {"JSON": "export.json", "JSON_MIN": "export-min.json", "CSV": "export.csv"}.items():
            (FIXTURES / name).write_bytes(studio.export(kind))
        (FIXTURES / "export-labeled-only.csv").write_bytes(studio.export("CSV", all_tasks=False))
    first_annotation = next(n for n, body in enumerate(bodies) if b'"ANNOTATION_CREATED"' in body)
    lines = b"".join(body + b"\n" for body in bodies[first_annotation - 1 :])
    (FIXTURES / "webhooks.jsonl").write_bytes(re.sub(rb'"token": "\w+"', b'"token": ""', lines))


if __name__ == "__main__":
    record(os.environ["LABEL_STUDIO"])
