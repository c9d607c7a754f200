import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import pytest

from harness.audit import differences
from lookback._launch.local_broker import free_port
from tests.support import LOOKBACK, assert_refused, clean_environment, command, rows, run_embedded, wait_for


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["run", "--budgett", "1"], ["No such option", "--budget"]),
        (["run", "--budget", "lots"], ["budget", "20/s"]),
        (["run", "--order", "task"], ["'tasks'", "not 'task'"]),
        (["run", "--set", "pool"], ["KEY=VALUE"]),
        (["run", "--set", "kafka.password=x"], ["LOOKBACK_KAFKA__PASSWORD"]),
        (["run", "--set", 'kafka.properties={"sasl.password": "x"}'], ["sasl.password", "--config"]),
        (["run", "--set", "tick=1h", "--set", "edr.half_life=1000000"], ["too long"]),
        (["run", "--config", "absent.toml"], ["absent.toml", "Check the path"]),
        (["run", "--data", "absent"], ["no folder or file absent", "sample, mnist"]),
        (["run", "--strategy", "best", "--broker", "local"], ["no strategy 'best'", "edr, edr-top"]),
        (["run", "--live"], ["--broker"]),
        (["join"], ["needs --broker HOST:PORT"]),
        (["compact", "absent"], ["not a run folder"]),
    ],
)
def test_a_mistake_exits_2_with_cause_and_remedy_and_leaves_nothing(tmp_path, args, words):
    assert_refused(command(*args, cwd=tmp_path), *words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stage", ["run", "learn"])
def test_an_unreachable_broker_is_named(tmp_path, stage):
    address = f"127.0.0.1:{free_port()}"
    done = command(stage, "--broker", address, "--set", "kafka.connect_timeout=1s", cwd=tmp_path)
    assert_refused(done, f"Cannot reach Kafka at {address}", "Connection refused", "lookback broker")


def test_absent_java_is_named(tmp_path):
    done = command("run", "--broker", "local", env={"PATH": str(tmp_path), "JAVA_HOME": ""}, cwd=tmp_path)
    assert_refused(done, "needs Java 17", "drop --broker")


def test_only_the_learner_imports_torch():
    modules = (
        "cli.app _launch.supervisor processors.kafka.worker producers.injector.stage producers.replay.stage "
        "producers.http.server analysis.runs.run"
    )
    imports = "; ".join(f"import lookback.{module}" for module in modules.split())
    assert (
        subprocess.run([sys.executable, "-c", f"import sys; {imports}; sys.exit('torch' in sys.modules)"]).returncode
        == 0
    )


def test_a_run_says_what_it_does_and_where_its_results_are(tmp_path):
    done = command("run", "--limit", 100, "--budget", "5/s", cwd=tmp_path)
    (out,) = (tmp_path / "runs").iterdir()
    assert all(words in done.stderr.splitlines()[0] for words in ("Strategy edr", "model: convnet", "budget: 0.5"))
    assert f"runs/{out.name}" in done.stdout.splitlines()[-1]
    assert "\x1b" not in done.stdout + done.stderr
    assert json.loads(command("summary", out, "--json").stdout)["images"] == 100
    assert "already finished" in command("run", "--limit", 100, "--budget", "5/s", cwd=tmp_path).stderr


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    line = [*LOOKBACK, "run", "--limit=320", "--speed=1"]
    process = subprocess.Popen(line, cwd=tmp_path, stdout=theirs, stderr=theirs, env=clean_environment(TERM="xterm"))
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert "━" in shown.decode()
    assert "of 320 images" in shown.decode()


@pytest.mark.slow
def test_an_embedded_run_resumes_after_each_signal(tmp_path):
    out = tmp_path / "run"
    line = [*LOOKBACK, "run", "--limit=1600", "--speed=0.5", f"--out={out}", "--set=output.checkpoint=200ms"]
    for number, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 0), (signal.SIGTERM, 0)):
        before = len(rows(out, "predictions"))
        with subprocess.Popen(line, env=clean_environment(), stdout=subprocess.PIPE, text=True) as process:
            wait_for(lambda before=before: len(rows(out, "predictions")) > before, "more predictions")
            process.send_signal(number)
            assert process.wait(60) == status
            assert status or "resume" in process.stdout.read()
    assert len(rows(out, "predictions")) < 1600
    assert differences(run_embedded(tmp_path / "undisturbed", limit=1600), run_embedded(out, limit=1600)) == []


def test_a_run_warns_of_unused_settings_and_of_learning_nothing(tmp_path):
    done = command("run", "--limit", 64, "--delay", "fixed:1h", "--partitions", 2, cwd=tmp_path)
    assert done.returncode == 0
    assert "does not use: partitions" in done.stderr
    assert "Nothing was learned" in done.stderr


def test_the_version_is_the_distributions():
    assert command("--version").stdout.strip() == version("lookback-stream")
