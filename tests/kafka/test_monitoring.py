"""One live run on real Kafka, as a browser, Prometheus and the commands see it, control it and record it."""

import contextlib
import itertools
import json
import re
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import lookback
from harness.stages import Stages
from lookback._launch.children import spawn
from lookback._launch.local_broker import free_port
from lookback.analysis.dashboard.health import folder_health
from lookback.core.asking.desk import Desk
from lookback.core.asking.listing import Listing
from lookback.core.monitoring.prometheus import COUNTERS, GAUGES
from tests.support import LOOKBACK, assert_refused, command, picture, rows, wait_for

ROOT = Path(__file__).parents[2]
CLASSES = ["<script>alert(1)</script>", "<img src=x onerror=alert(2)>", "plain"]


class Run:
    def __init__(self, stages):
        self.stages, self.out, self.serials = stages, stages.out, itertools.count()
        self.images = self.labels = 0
        self.ports = {"learn": free_port(), "join": free_port()}

    def start(self, stage):
        self.stages.settings["monitor.port"] = self.ports[stage]
        self.stages.start(stage)

    def send(self, count, shift=0):
        """Send images, and labels `shift` classes off, or none. Returns the true accuracy on them."""
        truth = {f"secret-id-{n}": n % 3 for n in itertools.islice(self.serials, count)}
        self.stages.send("images", [(id_, picture(n, label)) for n, (id_, label) in enumerate(truth.items())])
        self.images += count
        if shift is not None:
            self.stages.send("labels", [(id_, {"label": CLASSES[(n + shift) % 3]}) for id_, n in truth.items()])
            self.labels += count
            self.stages.await_rows("labels", self.labels)
        found = [row for row in self.stages.await_rows("predictions", self.images) if row["id"] in truth]
        return sum(row["predicted"] == CLASSES[truth[row["id"]]] for row in found) / count

    def await_empty_pool(self):
        def is_idle():
            last = max(row["model_version"] for row in rows(self.out, "updates") or [{"model_version": 0}])
            learner = self.status()["learner"]
            return not learner["pool_examples"] and last == learner["model_version"]

        self.stages.await_(is_idle, "an empty pool")

    def status(self):
        return folder_health(self.out)


@pytest.fixture(scope="module")
def run(broker, tmp_path_factory):
    values = {"live": True, "budget": 4, "model__classifier": "mlp", "model__learning_rate": 0.02}
    values |= {"archive__passes": 0, "snapshots__every": "200ms"}
    with Stages(broker, tmp_path_factory.mktemp("monitored"), snapshots__keep=500, **values) as stages:
        found = Run(stages)
        found.start("join")
        found.start("learn")
        found.send(600)
        found.await_empty_pool()
        found.send(600)
        yield found
        stages.print_logs()


@contextlib.contextmanager
def serving(port, *line):
    process = spawn(list(map(str, line)))
    try:
        wait_for(lambda: fetched(port, "/") is not None, f"port {port}")
        yield process
    finally:
        process.kill()
        process.wait()


def fetched(port, path, **options):
    """The body, a refusal's status, or None if nobody listens."""
    try:
        with urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}{path}", **options)) as answer:
            return answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.status
    except OSError:
        return None


def test_prometheus_scrapes_the_stages_and_accepts_the_rules(run, prometheus, tmp_path):
    server, promtool = prometheus

    def is_audited():
        if listing := Listing.read(run.out):
            with contextlib.closing(Desk(run.out)) as desk:
                desk.hand_out(listing.only("audit"), 1, None)  # These images have their labels already.
        return "lookback_audit_accuracy" in fetched(run.ports["learn"], "/metrics")

    wait_for(is_audited, "the audited accuracy")
    wait_for(lambda: "lookback_lag_records" in fetched(run.ports["learn"], "/metrics"), "the lag")
    texts = [fetched(port, "/metrics") for port in run.ports.values()]
    for text in texts:
        subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
        assert set(re.findall(r"\{(.*)\}", text)) <= {'stage="learner"', 'stage="join"'}
    names = set(re.findall(r"^lookback_\w+", texts[0], re.MULTILINE))
    assert names == {f"lookback_{name}_total" for name in COUNTERS} | {f"lookback_{name}" for name in GAUGES}
    names.add("lookback_alert")  # It has a series only while an alert is open.
    assert set(re.findall(r"lookback_\w+", (ROOT / "examples/alerts.yml").read_text())) <= names
    assert set(re.findall(r"`(lookback_\w+)`", (ROOT / "docs/guides/monitoring.md").read_text())) == names

    config = (ROOT / "examples/prometheus.yml").read_text().replace("15s", "1s")
    config = config.replace("alerts.yml", str(ROOT / "examples/alerts.yml"))
    config = re.sub(r":940([01])", lambda port: f":{list(run.ports.values())[int(port[1])]}", config)
    (file := tmp_path / "prometheus.yml").write_text(config)
    subprocess.run([promtool, "check", "config", file], check=True)
    flags = [f"--config.file={file}", f"--storage.tsdb.path={tmp_path}/data"]
    with serving(port := free_port(), server, *flags, f"--web.listen-address=127.0.0.1:{port}"):

        def scraped():
            answer = fetched(port, "/api/v1/query?query=lookback_images_total")
            found = json.loads(answer)["data"]["result"] if isinstance(answer, str) else []
            return {one["metric"]["stage"]: int(one["value"][1]) for one in found}

        wait_for(lambda: scraped() == {"learner": run.images, "join": run.images}, "the scrape")
        wait_for(lambda: set(re.findall(r'"health":"(\w+)"', fetched(port, "/api/v1/rules"))) == {"ok"}, "the rules")


def test_a_rollback_restores_the_accuracy_while_the_run_goes_on(run):
    run.await_empty_pool()
    before, good = run.send(150, None), int(run.status()["learner"]["model_version"])
    run.stages.await_(lambda: any(run.out.glob(f"snapshots/*-v{good}.zip")), "the snapshot")
    assert re.search(rf"^ +{good} ", command("snapshots", run.out).stdout, re.MULTILINE)
    run.send(900, shift=1)
    run.await_empty_pool()
    assert run.send(150, None) < 0.5 < 0.95 < before

    assert command("rollback", run.out, "--to", good, "--pause").returncode == 0
    run.send(300, shift=1)
    assert run.send(150, None) > 0.95
    run.stages.await_(lambda: "Learning is paused" in command("status", run.out).stdout, "the warning")
    assert command("rollback", run.out, "--to", good).returncode == 0  # This undoes the labels of the pause too.
    assert command("resume", run.out).returncode == 0
    assert run.send(150) > 0.95
    summary = lookback.open_run(run.out).summary()
    assert (summary["images"], summary["labeled"]) == (run.images, run.labels)
    assert [row["action"] for row in rows(run.out, "actions") if row["action"] != "snapshot"] == [
        "rollback",
        "pause",
        "rollback",
        "resume",
    ]


def test_a_recording_replays_what_came_and_when(run, tmp_path):
    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second := int(time.time()) + 1))
    wait_for(lambda: time.time() > second, "the next second")
    run.send(90)
    last = f"secret-id-{run.images - 1}"
    changes = [{"label": "old news", "time": "2020-01-01T00:00:00Z"}, b"{not json", {"label": "corrected"}]
    run.stages.send("labels", [(last, change) for change in changes])
    run.stages.await_(lambda: rows(run.out, "labels")[-1]["label"] == "corrected", "the correction")

    done = command("record", run.out, "--out", tmp_path / "stretch", "--since", since)
    assert "Recorded 90 images" in done.stdout, done.stderr
    assert_refused(command("record", run.out, "--out", tmp_path / "stretch"), "new or empty")
    assert_refused(command("record", run.out, "--out", tmp_path / "none", "--until", "1d"), "no image")
    assert [path.name for path in tmp_path.iterdir()] == ["stretch"]

    replay = lookback.run(data=tmp_path / "stretch", out=tmp_path / "replay")
    ids = set(pq.read_table(tmp_path / "stretch/images.parquet")["id"].to_pylist())
    for table, columns in {"predictions": ("id", "time"), "labels": ("id", "revision", "label")}.items():
        live, again = ({tuple(map(row.get, columns)) for row in rows(out, table)} for out in (run.out, replay.path))
        assert again == {row for row in live if row[0] in ids}
    delays = [sum(row["delay_s"] for row in rows(out, "labels") if row["id"] in ids) for out in (run.out, replay.path)]
    assert delays[1] == pytest.approx(delays[0], abs=0.01)

    only = [f"--only={value}" for value in ("budget=4.0", "delay_options.scale=1", "delay_options.scale=2")]
    done = command("sweep", tmp_path / "stretch", "--out", tmp_path / "what-if", "--seeds=1", "--jobs=1", *only)
    assert re.search(r"\(x 1\) +as it ran\n.*\(x 2\) +[-+]\d", done.stdout), done.stdout + done.stderr
    scaled = [sum(row["delay_s"] for row in rows(run_, "labels")) for run_ in sorted(tmp_path.glob("what-if/runs/*"))]
    assert sorted(scaled) == pytest.approx([delays[0], 2 * delays[0]], abs=0.02)
    assert lookback.open_run(next(tmp_path.glob("what-if/runs/*"))).settings["model"]["learning_rate"] == 0.02
    run.labels += 1  # The correction.


def test_the_page_follows_the_run(run, page):
    with serving(port := free_port(), *LOOKBACK, "dashboard", run.out, "--port", port) as dashboard:
        assert fetched(port, "/status", headers={"Host": "elsewhere.example"}) == 403
        assert fetched(port, "/status", method="POST") == 405
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#images")).to_have_text(f"{run.images:,}")
        run.stages.send("images", [("<b>broken</b>", b"junk")])
        run.send(60, shift=1)
        run.send(30, None)
        run.await_empty_pool()
        summary = lookback.open_run(run.out).summary()
        for name in ("images", "labeled", "waiting", "updates", "rejected"):
            expect(page.locator(f"#{name}")).to_have_text(f"{summary[name]:,}")
        expect(page.locator("#observed_accuracy")).to_have_text(f"{summary['observed_accuracy']:.1%}")
        expect(page.locator("#estimate")).to_have_text("Cannot be trusted")
        expect(page.locator("#estimate-note")).to_have_text(folder_health(run.out)["estimate_doubt"])
        for name in CLASSES:
            recall = f"{summary['per_class'][name]['recall']:.1%}"
            expect(page.locator("#classes tr", has_text=name)).to_contain_text(recall)
            expect(page.locator("#mix-chart")).to_contain_text(name)
        expect(page.locator("#recent-mistakes")).to_contain_text("is <")
        expect(page.locator("#rejections")).to_contain_text("<b>broken</b>")
        assert page.locator("main script, main b, main img:not([src^=data], [src^=picture])").count() == 0
        assert page.locator("#recent-images img").first.evaluate("image => image.naturalWidth") == 8

        warnings = page.locator("#warnings")
        run.stages.kill("join")
        expect(warnings).to_contain_text("The join has stopped")
        run.send(30, None)
        flags = "--broker", run.stages.address, "--name", run.stages.name, "--json"
        join, learner = json.loads(command("status", *flags).stdout)["stages"]
        assert (join["state"], learner["state"]) == ("silent", "running")
        assert join["lag"] >= 30
        run.start("join")
        expect(warnings).not_to_contain_text("join")
        run.stages.kill("learn")
        expect(warnings).to_contain_text("The learner has stopped")
        dashboard.kill()
        expect(warnings).to_contain_text("The dashboard does not answer")
