"""A webhook's receiver, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def receiving(refusals=()):
    """Answers with each of the statuses in `refusals` in turn, and then accepts every message."""
    statuses, receiver = iter(refusals), SimpleNamespace(accepted=[], login=None)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (status := next(statuses, 200)) == 200:
                receiver.accepted.append(message)
            receiver.login = self.headers["Authorization"]
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        receiver.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield receiver
        finally:
            server.shutdown()
