"""A stage's `/metrics` and `/health`. Only open alerts have a source as a label, since sources are unbounded."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from lookback.core.monitoring.heartbeat import Heartbeat
from lookback.core.sockets import listen

COUNTERS = {
    "images": "Images that the stage has sent, joined, encoded or predicted",
    "labels": "Labels that the stage has sent or joined. In the learner, images that got their first label",
    "correct": "First labels that their prediction matched",
    "updates": "Updates made",
    "refused_updates": "Updates undone because the loss or weights were not finite",
    "evicted": "Labeled examples that left the pool unused. With an archive, they are learned later",
    "repeated": "Images and labels that had been seen before",
    "rejected": "Inputs that any stage rejected",
    "skipped": "Images passed over under overload.skip_after",
    "expired": "Images that got no label within the wait",
}
GAUGES = {
    "healthy": "1 while the stage is running, else 0",
    "lag_records": "Records on its topics that the stage has not dealt with",
    "behind_images": "Images that wait for the learner, once it has not kept up for 5 seconds. Else 0",
    "waiting_images": "Images with no label yet",
    "pool_examples": "Labeled examples that wait for an update",
    "unlearned_labels": "Standing labels that no update has used",
    "archived_images": "Images in the archive",
    "model_version": "The version that predicts",
    "learning_paused": "1 while learning is paused, else 0",
    "measured_accuracy": "Accuracy on the newest images that have labels",
    "estimated_accuracy": "Accuracy on the newest images, estimated from confidence and novelty",
    "estimate_trusted": "1 while that estimate can be trusted, else 0",
    "estimate_error": "How far that estimate has been off lately, on average",
    "audit_accuracy": "Accuracy of all the run's answers, estimated from random audits",
    "audit_low": "The lower end of its 95% interval",
    "audit_high": "The upper end of that interval",
    "audits": "Images that were drawn at random, to measure accuracy",
    "audits_unanswered": "Audits with no label",
    "chosen_images": "Images that the queue handed out as unsure or unfamiliar",
    "labels_biased": "1 while the queue's choosing biases accuracy against the labels, else 0",
    "open_alerts": "Alerts that have not ended",
    "problems": "Causes that keep the stage from part of its work, such as a folder that is gone",
    "label_silence_seconds": "Time since the last label",
    "label_silence_limit_seconds": "The silence at which labels count as dried up",
}


class _Heartbeats(Collector):
    def __init__(self, heartbeat: Callable[[], Heartbeat]) -> None:
        self._heartbeat = heartbeat

    def collect(self) -> Iterator[Metric]:
        heartbeat = self._heartbeat()
        gauges = heartbeat.gauges | {"healthy": heartbeat.state == "running", "lag_records": heartbeat.lag}
        gauges["problems"] = len(heartbeat.problems)
        for kind, meanings, values in (
            (CounterMetricFamily, COUNTERS, heartbeat.counts),
            (GaugeMetricFamily, GAUGES, gauges),
        ):
            for name, meaning in meanings.items():
                if (value := values.get(name)) is not None:
                    family = kind(f"lookback_{name}", f"{meaning}.", labels=["stage"])
                    family.add_metric([heartbeat.stage], value)
                    yield family
        if heartbeat.alerts:
            alerts = GaugeMetricFamily("lookback_alert", "1 for each open alert.", labels=["stage", "kind", "source"])
            for kind_and_source in sorted({(alert.kind, alert.source or "") for alert in heartbeat.alerts}):
                alerts.add_metric([heartbeat.stage, *kind_and_source], 1)
            yield alerts


@contextlib.contextmanager
def serving(host: str, port: int, heartbeat: Callable[[], Heartbeat]) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_Heartbeats(heartbeat))
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry))
            elif path == "/health":
                fields = heartbeat().model_dump(include={"stage", "state"})
                self._reply(
                    200 if fields["state"] == "running" else 503, "application/json", json.dumps(fields).encode()
                )
            else:
                self._reply(404, "text/plain", b"This port serves /metrics and /health.\n")

        def _reply(self, status: int, kind: str, body: bytes) -> None:
            with contextlib.suppress(OSError):  # The caller has gone.
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Do not log each scrape."""

    listener = listen(host, port, "Choose another --metrics-port or monitor.host.")
    with ThreadingHTTPServer((host, port), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
