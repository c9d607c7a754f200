"""Has Compose resolve the Compose files, and runs the scripts that the containers run. It needs no Docker engine."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.conftest import program

ROOT = Path(__file__).parents[2]
REQUIRED = {"PHOTOS_DIR": "photos", "LABELS_DIR": "labels", "LOOKBACK_SERVE__TOKEN": "a-long-random-text"}
OVERRIDES = [None, "live", "folders", "http"]
DEFINING = {
    None: set(),
    "live": {"LOOKBACK_LIVE"},
    "folders": {"LOOKBACK_LIVE", "LOOKBACK_WATCH", "LOOKBACK_DATA", "LOOKBACK_LABELS"},
    "http": {"LOOKBACK_LIVE", "LOOKBACK_SERVE__HOST"},
}
"""The settings that make each override what it is."""


@pytest.fixture
def resolve(tmp_path):
    """A function that returns the services, given an override, the lines of `.env` and the shell's variables."""
    plugin = ["docker", "compose"]
    has_plugin = shutil.which("docker") and not subprocess.run([*plugin, "version"], capture_output=True).returncode
    compose = plugin if has_plugin else [program("docker-compose")]
    shutil.copytree(ROOT / "docker", tmp_path / "docker")
    for file in ROOT.glob("docker-compose*.yml"):
        shutil.copy(file, tmp_path)

    def services(override=None, dotenv=None, **shell):
        (tmp_path / ".env").write_text("".join(f"{k}={v}\n" for k, v in (REQUIRED | (dotenv or {})).items()))
        files = ["--file=docker-compose.yml", *(f"--file=docker-compose.{one}.yml" for one in (override or "").split())]
        environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | shell
        said = subprocess.check_output([*compose, *files, "config", "--format=json"], cwd=tmp_path, env=environment)
        return json.loads(said)["services"]

    return services


def stages(services):
    return {name: service for name, service in services.items() if "build" in service}


def mounts(service):
    return {mount["target"]: mount for mount in service.get("volumes", [])}


def in_container(command):
    """The command, with the image's own programs replaced by this checkout's."""
    script = ROOT / "docker" / command[0]
    return {"python": [sys.executable], "is-healthy": [sys.executable, script]}.get(command[0], [script]) + command[1:]


def test_a_windows_checkout_has_the_same_bytes(tmp_path):
    git = [program("git"), "-c", "core.autocrlf=true"]
    files = ["docker/as-owner", "Dockerfile", ".ci/run", "tests/fixtures/label-studio/export.csv"]
    files += ["tests/fixtures/format-1/mlp/run.json"]
    for name in files + [path.name for path in ROOT.glob(".gitattributes")]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for words in (["init"], ["add", "."], ["checkout-index", "--all", "--prefix=checkout/"]):
        subprocess.run([*git, *words], cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert [name for name in files if (tmp_path / "checkout" / name).read_bytes() != (ROOT / name).read_bytes()] == []


def test_a_bare_data_dir_is_a_folder_beside_the_compose_file(resolve, tmp_path):
    services = resolve(DATA_DIR="photos")
    for name in ("producer", "learner"):
        mount = mounts(services[name])["/data"]
        assert (mount["type"], Path(mount["source"]), mount["read_only"]) == ("bind", tmp_path / "photos", True)


@pytest.mark.parametrize("override", OVERRIDES)
def test_dotenv_sets_any_setting(resolve, override):
    given = {name for stage in stages(resolve(override)).values() for name in stage["environment"]}
    names = {name for name in given if name.startswith("LOOKBACK_")} - DEFINING[override] | {"LOOKBACK_POOL__SIZE"}
    dotenv = {name: str(number) for number, name in enumerate(sorted(names), 2000)}
    services = resolve(override, dotenv)
    for stage in stages(services).values():
        assert {name: stage["environment"][name] for name in names} == dotenv
    assert services["dashboard"]["command"][1] == dotenv["LOOKBACK_OUT"]
    if override == "http":
        assert str(services["producer"]["ports"][0]["target"]) == dotenv["LOOKBACK_SERVE__PORT"]


def test_the_broker_of_the_shell_stays_out_of_the_containers(resolve):
    services = stages(resolve(LOOKBACK_BROKER="127.0.0.1:9092"))
    assert {stage["environment"]["LOOKBACK_BROKER"] for stage in services.values()} == {"kafka:19092"}


@pytest.mark.parametrize(("name", "variable"), [("learner", "LOOKBACK_MONITOR__PORT"), ("dashboard", "DASHBOARD_PORT")])
def test_a_health_check_follows_the_port_in_dotenv(resolve, name, variable):
    statuses = [200, 503]

    class Health(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0) if self.path == "/health" else 404)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Health) as server:
        service = resolve(dotenv={variable: server.server_port})[name]
        assert service["environment"][variable] == str(server.server_port)
        check = in_container(service["healthcheck"]["test"][1:])
        environment = {key: value for key, value in service["environment"].items() if value is not None}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        codes = [subprocess.run(check, env=environment).returncode for _ in range(2)]
        server.shutdown()
    assert codes == [0, 1]


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="Only root on Linux can act as another user")
@pytest.mark.parametrize(
    ("override", "name", "target", "owner", "mode"),
    [
        (None, "producer", "/data", 1234, 0o700),
        (None, "learner", "/data", 1234, 0o700),
        (None, "learner", "/data", 4321, 0o750),
        ("folders", "producer", "/photos", 1234, 0o700),
        ("folders", "producer", "/labels", 4321, 0o750),
    ],
)
def test_a_stage_reads_a_private_folder(resolve, override, name, target, owner, mode):
    service = resolve(override)[name]
    with tempfile.TemporaryDirectory() as root:  # Other users cannot enter pytest's own folders.
        Path(root).chmod(0o755)
        for mount in mounts(service):
            Path(root + mount).mkdir(mode if mount == target else 0o755)
            os.chown(root + mount, *[owner if mount == target else 1234] * 2)
        Path(root + target, "photo").write_text("pixels")
        starter = [word.replace("/", f"{root}/") for word in service.get("entrypoint") or ["lookback"]][:-1]
        done = subprocess.run(
            [*(in_container(starter) if starter else []), "sh", "-c", f"cat {root}{target}/photo && id -u"],
            user=0 if service.get("user") == "root" else 1000,
            env={"PATH": os.environ["PATH"], "XDG_CACHE_HOME": "/cache"},
            capture_output=True,
            text=True,
        )
    assert done.stdout == "pixels1234\n", done.stderr


def test_the_http_server_keeps_the_user_who_owns_its_volume(resolve):
    server = resolve("http")["producer"]
    assert (server.get("user", "lookback"), server.get("entrypoint") or ["lookback"]) == ("lookback", ["lookback"])


@pytest.mark.parametrize("override", OVERRIDES)
def test_downloads_outlast_the_learners_container(resolve, override):
    assert "ENV XDG_CACHE_HOME=/cache\n" in (ROOT / "Dockerfile").read_text()
    cache = mounts(resolve(override)["learner"])["/cache"]
    assert cache["type"] == "volume"
    assert cache["source"]  # A volume with no name is not given to the next container.


@pytest.mark.parametrize("override", OVERRIDES[1:])
def test_a_profile_adds_the_labeling_page_for_the_learners_run(resolve, override):
    services = resolve(override, COMPOSE_PROFILES="review", LOOKBACK_SERVE__TOKEN="from-the-shell")
    review, learner = services["review"], services["learner"]
    assert review["command"][:2] == ["review", learner["environment"]["LOOKBACK_OUT"]]
    assert mounts(review)["/runs"] == mounts(learner)["/runs"]
    assert review["environment"]["LOOKBACK_SERVE__TOKEN"] == "from-the-shell"
    assert [port["host_ip"] for port in review["ports"]] == ["127.0.0.1"]
    from_dotenv = resolve(override, COMPOSE_PROFILES="review")["review"]["environment"]
    assert from_dotenv["LOOKBACK_SERVE__TOKEN"] == REQUIRED["LOOKBACK_SERVE__TOKEN"]


def test_up_shows_the_log_of_every_service_but_kafka(resolve):
    assert [name for name, service in resolve().items() if not service.get("attach", True)] == ["kafka"]


def test_the_store_starts_only_under_its_profile_and_shares_its_keys_with_the_stages(resolve):
    files = "http objects"
    keys = {"LOOKBACK_OBJECTS__SECRET_KEY": "a-long-random-text"}
    assert "objects" not in resolve(files, keys)
    services = resolve(files, keys, COMPOSE_PROFILES="objects")
    store = services["objects"]
    assert [port["host_ip"] for port in store["ports"]] == ["127.0.0.1"]
    assert "-master.telemetry=false" in store["command"]
    for name in {"producer", "learner", "encoder"} & services.keys():
        given = services[name]["environment"]
        assert given["LOOKBACK_OBJECTS__ENDPOINT"] == "http://objects:8333"
        assert given["LOOKBACK_OBJECTS__SECRET_KEY"] == store["environment"]["AWS_SECRET_ACCESS_KEY"]


@pytest.mark.parametrize("override", OVERRIDES)
def test_encoders_are_there_to_be_scaled_and_join_the_learners_run(resolve, override):
    encoder, learner = (resolve(override)[name] for name in ("encoder", "learner"))
    assert (encoder["scale"], encoder["command"][0], encoder.get("ports")) == (0, "encode", None)
    assert encoder["environment"]["LOOKBACK_NAME"] == learner["environment"]["LOOKBACK_NAME"]
