"""An alert's way from a watched folder to everything that shows it."""

import json
import urllib.request

from PIL import Image

from lookback._launch.local_broker import free_port
from tests.learner.cameras import NAMES, clothes
from tests.pipeline.test_watching import running
from tests.support import command, encoded, rows, wait_for
from tests.support.receiver import receiving


def test_an_alert_reaches_the_table_the_log_status_prometheus_and_the_webhook(tmp_path, capfd):
    photos, out, port, items = tmp_path / "photos", tmp_path / "run", free_port(), clothes()

    def drop(numbers, covered=None):
        for name in NAMES:
            (photos / name).mkdir(parents=True, exist_ok=True)
            for n in numbers:
                file = encoded(Image.new("L", (28, 28), 9)) if name == covered else next(items)[0]
                (photos / name / f"{n:03}.png").write_bytes(file)

    def metrics():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            return reply.read().decode()

    drop(range(30), covered="south")
    flags = ["--watch", "--data", photos, "--out", out, "--metrics-port", port, "--set=files.source_folders=true"]
    quick = ["--set=files.settle=200ms", "--set=output.checkpoint=200ms"]
    with receiving() as receiver, running(*flags, *quick, f"--set=alerts.webhook={receiver.url}/secret") as process:
        (alert,) = wait_for(lambda: rows(out, "alerts"), "the alert")
        assert (alert["source"], alert["kind"]) == ("south", "blank")
        wait_for(lambda: 'lookback_alert{kind="blank",source="south",stage="learner"} 1' in metrics(), "the metric")
        warnings = wait_for(lambda: json.loads(command("status", out, "--json").stdout)["warnings"], "the warning")
        assert any(alert["detail"] in warning and "south" in warning for warning in warnings)
        assert 'lookback_lag_records{stage="learner"} 0' in metrics()
        drop(range(30, 60))
        wait_for(lambda: len(receiver.accepted) == 2, "the alert's end")
        wait_for(lambda: "lookback_alert{" not in metrics(), "the metric to go")
        process.terminate()
        assert process.wait(60) == 0
    told = [(message["event"], message["run"], message["source"], message["kind"]) for message in receiver.accepted]
    assert told == [("began", "run", "south", "blank"), ("ended", "run", "south", "blank")]
    assert [row["number"] for row in rows(out, "alert_ends")] == [1]
    assert f"Alert 1 began (blank, source 'south'): {alert['detail']}" in capfd.readouterr().err
    assert "/secret" not in (out / "run.json").read_text()
