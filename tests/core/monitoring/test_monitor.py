"""A stage's health check, and its logs as JSON."""

import json
import threading
import urllib.error
import urllib.request

import pytest

from lookback._launch.local_broker import free_port
from lookback.core.errors import LookbackError
from lookback.core.monitoring.monitor import monitoring
from tests.support import command, settings_of, wait_for


def checked(port):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/health") as answer:
            return answer.status, json.load(answer)["state"]
    except urllib.error.HTTPError as error:
        return error.status, json.load(error)["state"]


def test_a_stage_is_healthy_only_while_it_makes_steps():
    settings = settings_of(monitor__port=(port := free_port()), monitor__stalled_after="500ms")
    with monitoring(settings, "join", threading.Event()) as monitor:
        assert checked(port) == (503, "starting")
        wait_for(lambda: monitor.pulse() or checked(port) == (200, "running"), "health")
        wait_for(lambda: checked(port) == (503, "stalled"), "the stall")
        with pytest.raises(LookbackError, match="--metrics-port"), monitoring(settings, "join", threading.Event()):
            pass


def test_json_logs_include_the_error_that_ends_a_command(tmp_path):
    done = command("run", "--log-format=json", f"--data={tmp_path}/a\nb")
    (line,) = map(json.loads, done.stderr.splitlines())
    assert (done.returncode, line["level"], line["stage"]) == (2, "error", "run")
    assert "a\nb" in line["message"]
