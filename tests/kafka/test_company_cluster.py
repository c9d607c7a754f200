"""A real broker with TLS, client certificates, SASL, ACLs and a policy on new topics."""

import asyncio
import json
import ssl
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from harness.audit import read_topic
from harness.stages import Stages, running
from lookback._launch.kafka_jars import find_jars
from lookback._launch.local_broker import Broker, free_port
from lookback.core.errors import LookbackError
from lookback.core.kafka.client_config import aiokafka_config
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import prepare_topics
from lookback.core.kafka.wire import Outgoing
from tests.conftest import program
from tests.kafka.token_server import TOKEN_START, token_server
from tests.support import assert_refused, picture, rows, settings_of, wait_for

SECRET = "s3cret-never-shown"
OAUTH = {"kafka.protocol": "SASL_SSL", "kafka.mechanism": "OAUTHBEARER"}
TOKEN_FILE = Path(__file__).with_name("token_server.py")


def make_certificates(folder):
    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    openssl(f"{new} -nodes -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign")
    like_strimzi = "-addext authorityKeyIdentifier=none"
    openssl(f"{new} -nodes -subj /CN=broker -keyout broker.key -out broker.pem {signed} {like_strimzi}")
    openssl(f"{new} -passout pass:{SECRET} -subj /CN=client -keyout client.key -out client.pem {signed}")
    (folder / "keystore.pem").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())


@pytest.fixture(scope="module")
def company(kafka_installed, tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("company"))
    plain, tls, sasl, controller = (f"127.0.0.1:{free_port()}" for _ in range(4))
    login, guest = "org.apache.kafka.common.security", f'user_guest="{SECRET}" user_owner="{SECRET}"'
    properties = {
        "listeners": f"PLAINTEXT://{plain},SSL://{tls},SASL_SSL://{sasl},CONTROLLER://{controller}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@{controller}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f'{login}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 600_000,  # A session ends with its token.
        "create.topic.policy.class.name": "TopicPolicy",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{login}.plain.PlainLoginModule required {guest};",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{login}.scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client;User:owner",
        "auto.create.topics.enable": "false",
    }
    options = ["--cluster-id=AAAAAAAAAAAAAAAAAAAAAg", f"--add-scram=SCRAM-SHA-512=[name=owner,password={SECRET}]"]
    broker = Broker(folder / "broker", int(plain.rpartition(":")[2]), properties, options)
    policy = Path(__file__).with_name("TopicPolicy.java")
    subprocess.run([program("javac"), "-proc:none", "-cp", f"{find_jars()}/*", "-d", folder, policy], check=True)
    broker._java[-1] += f":{folder}"  # The class path.
    with running(broker):
        yield SimpleNamespace(folder=folder, plain=plain, tls=tls, sasl=sasl, ca=folder / "ca.pem")


def assert_secret_kept(stages):
    files = [path for path in stages.folder.rglob("*") if path.is_file()]
    assert any(path.name == "run.json" for path in files)
    assert not [path for path in files for word in (SECRET, TOKEN_START) if word.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "way", ["scram", *(pytest.param(way, marks=pytest.mark.slow) for way in ("certificate", "plain", "function"))]
)
def test_every_stage_logs_in_from_one_place_and_shows_no_secret(company, tmp_path, way):
    address, security = {
        "certificate": (
            company.tls,
            {
                "kafka.protocol": "SSL",
                "kafka.cert_file": company.folder / "client.pem",
                "kafka.key_file": company.folder / "client.key",
            },
        ),
        "scram": (
            company.sasl,
            {"kafka.protocol": "SASL_SSL", "kafka.mechanism": "SCRAM-SHA-512", "kafka.username": "owner"},
        ),
        "plain": (company.sasl, {"kafka.protocol": "SASL_SSL", "kafka.username": "owner"}),
        "function": (company.sasl, OAUTH | {"kafka.oauth_function": f"{TOKEN_FILE}:unsigned_token"}),
    }[way]
    with Stages(address, tmp_path, limit=200, log_level="debug", kafka__ca_file=company.ca, **security) as stages:
        if way != "function":
            stages.environment[f"LOOKBACK_KAFKA__{'KEY_PASSWORD' if way == 'certificate' else 'PASSWORD'}"] = SECRET
        stages.start("run")
        pid = stages.processes["run"].pid
        if (listing := Path(f"/proc/{pid}/task/{pid}/children")).exists():
            children = stages.await_(lambda: len(pids := listing.read_text().split()) == 4 and pids, "the stages")
            assert not any(SECRET in Path(f"/proc/{child}/cmdline").read_text() for child in children)
        assert stages.wait("run") == 0
        assert len(rows(stages.out, "labels")) == 200
        assert_secret_kept(stages)


def test_a_guest_is_told_what_to_ask_for_and_then_needs_no_more(company, tmp_path):
    topics = {"images": "cameras", "labels": "verdicts", "changelog": "ml.state"}
    login = {"kafka.protocol": "SASL_SSL", "kafka.username": "guest", "kafka.ca_file": company.ca}
    names = {"name": "ml", "kafka.topics": topics, "kafka.groups": {"join": "ml-joiners"}, "kafka.retention": "30d"}
    with Stages(company.sasl, tmp_path, live=True, partitions=2, **login, **names) as stages:
        stages.environment["LOOKBACK_KAFKA__PASSWORD"] = SECRET
        stages.start("run")
        assert_refused(stages.refusal("run"), "topic cameras: Describe, Read;", "retention.ms=2592000000")

        # Do exactly as the message says.
        admin, new, grants = AdminClient({"bootstrap.servers": company.plain}), [], []
        for line in [line for line in stages.log("run").splitlines() if line.startswith("  ")]:
            (kind, name), rights, *rest = line.split(":")[0].split(), *line.split(": ")[1].split("; ")
            if kind == "topic":
                count = {"cameras": 3, "verdicts": 1}.get(name) or int(rest[0].split()[0])
                new.append(NewTopic(name, count, config=dict(p.split("=") for r in rest[1:] for p in r.split(", "))))
            resource = ResourceType[kind.upper()], name, ResourcePatternType.LITERAL, "User:guest", "*"
            grants += [
                AclBinding(*resource, AclOperation[r.upper()], AclPermissionType.ALLOW) for r in rights.split(", ")
            ]
        for answer in (*admin.create_topics(new).values(), *admin.create_acls(grants).values()):
            answer.result()

        stages.start("run")
        outsider = Stages(company.plain, tmp_path, **names)
        outsider.send("images", [(str(n), picture(n)) for n in range(30)])
        outsider.send("labels", [(None, {"id": n, "label": "cat"}) for n in range(30)])
        stages.await_rows("labels", 30)
        stages.stop("run")
        assert len(read_topic(company.plain, "ml.predictions")) == 30
        assert json.loads((stages.out / "run.json").read_text())["settings"]["kafka"]["topics"] == topics
        assert_secret_kept(stages)


def test_a_group_that_may_not_be_read_is_named(company):
    login = {"kafka__protocol": "SASL_SSL", "kafka__username": "guest", "kafka__password": SECRET}
    cluster = Cluster(settings_of(broker=company.sasl, kafka__ca_file=company.ca, **login), threading.Event())
    with pytest.raises(LookbackError, match=r"(?s)Group authorization failed.*group lookback.join: Describe, Read"):
        cluster.committed("lookback.join", [("cameras", 0)])


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"kafka__password": "wrong"}, "refused the login"),
        ({"kafka__ca_file": None}, "certificate"),
        ({"kafka__ca_file": "absent.pem"}, "ssl.ca.location"),
        ({"kafka__properties": {"no.such.property": 1}}, "no.such.property"),
    ],
)
def test_a_failed_login_names_its_cause(company, changed, words):
    login = {
        "kafka__protocol": "SASL_SSL",
        "kafka__username": "guest",
        "kafka__password": SECRET,
        "kafka__ca_file": company.ca,
    }
    settings = settings_of(broker=company.sasl, kafka__connect_timeout="3s", **login | changed)
    with pytest.raises(LookbackError, match=words) as refusal:
        Cluster(settings, threading.Event())
    assert SECRET not in str(refusal.value)


@pytest.mark.slow
def test_a_run_outlives_its_tokens_and_an_outage_of_the_token_server(company, tmp_path):
    def send(numbers):
        outsider.send("images", [(str(n), picture(n)) for n in numbers])
        outsider.send("labels", [(str(n), {"label": "cat"}) for n in numbers])

    def await_requests(count):
        wanted = len(server.forms) + count
        stages.await_(lambda: len(server.forms) >= wanted, "requests for tokens")

    with token_server(SECRET, life_s=4, keystore=company.folder / "keystore.pem") as server:
        login = OAUTH | {"kafka.oauth_url": server.url, "kafka.username": "owner", "kafka.ca_file": company.ca}
        login |= {"kafka.oauth_extensions": {"logicalCluster": "lkc-1"}}
        with Stages(company.sasl, tmp_path, live=True, log_level="debug", **login) as stages:
            outsider = Stages(company.plain, tmp_path, name=stages.name)
            stages.environment["LOOKBACK_KAFKA__PASSWORD"] = SECRET
            stages.start("join", "learn")
            stages.await_log("learn", "Predicting the images")
            send(range(10))
            stages.await_rows("labels", 10)
            server.answer = 503, {}
            await_requests(6)  # Each of two stages pauses for 1 s and then 2 s, so both tokens expire.
            send(range(10, 20))
            server.answer = None
            stages.await_rows("labels", 20)
            stages.stop("join", "learn")
            for stage in ("join", "learn"):
                assert "Cannot renew the token" in stages.log(stage) and "is renewed" in stages.log(stage)
            assert_secret_kept(stages)


def test_a_token_that_the_broker_refuses_is_named(company):
    with token_server(SECRET) as server, pytest.raises(LookbackError, match=r"refused the login.*audience") as refusal:
        server.answer = 200, {"access_token": f"{TOKEN_START}.e30."}
        login = OAUTH | {"kafka.oauth_url": server.url, "kafka.username": "owner", "kafka.password": SECRET}
        Cluster(settings_of(broker=company.sasl, kafka__ca_file=company.ca, **login), threading.Event())
    assert TOKEN_START not in str(refusal.value)


def test_the_join_accepts_the_certificates_that_other_stages_do_on_any_python(company, monkeypatch):
    def as_in_python_3_13(*args, default=ssl.create_default_context, **options):
        context = default(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    async def connects(config):
        client = AIOKafkaClient(**config)
        try:
            await client.bootstrap()
        except KafkaConnectionError:
            return False
        finally:
            await client.close()
        return True

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    login = {"broker": company.sasl, "kafka.protocol": "SASL_SSL", "kafka.username": "owner", "kafka.password": SECRET}
    config = aiokafka_config(settings_of(**login, kafka__ca_file=company.ca))
    assert asyncio.run(connects(config))
    assert not asyncio.run(connects(config | {"ssl_context": ssl.create_default_context(cafile=company.ca)}))
    assert not asyncio.run(connects(aiokafka_config(settings_of(**login))))  # The authority is unknown.
    assert config["ssl_context"].check_hostname


def prepare(address, **values):
    return prepare_topics(Cluster(settings_of(broker=address, **values), threading.Event()))


def test_a_cluster_that_refuses_our_message_size_has_the_setting_named(company):
    with pytest.raises(LookbackError, match=r"may not be 22020096. Lower kafka.max_message_bytes"):
        prepare(company.plain, name="cloud", wait="1000d")
    topics = prepare(company.plain, name="cloud", wait="1000d", kafka__max_message_bytes=8 << 20)
    assert topics["changelog"].max_bytes == 8 << 20
    assert prepare(company.plain, name="cloud")["changelog"].max_bytes == 8 << 20  # From the topic itself.


@pytest.mark.timeout(60)
def test_an_unforeseen_refusal_of_a_topic_is_shown(company):
    with pytest.raises(LookbackError, match=r"(?s)cannot create odd.*made in the portal.*topic odd.changelog"):
        prepare(company.plain, name="odd")


@pytest.mark.slow
def test_a_guest_who_may_not_read_a_limit_is_told_to_give_it(company, tmp_path):
    prepare(company.plain, name="blind", live=True, kafka__max_message_bytes=100_000)
    admin, guest = AdminClient({"bootstrap.servers": company.plain}), (ResourcePatternType.PREFIXED, "User:guest", "*")
    rights = [(ResourceType.TOPIC, "READ"), (ResourceType.TOPIC, "WRITE"), (ResourceType.GROUP, "READ")]
    grants = [AclBinding(kind, "blind", *guest, AclOperation[right], AclPermissionType.ALLOW) for kind, right in rights]
    for answer in admin.create_acls(grants).values():
        answer.result()
    outsider = Stages(company.plain, tmp_path, name="blind")
    outsider.send("images", [("large", bytes(300_000))], **{"compression.type": "gzip"})
    outsider.send("labels", [("large", {"label": "cat"})])

    login = {"kafka.protocol": "SASL_SSL", "kafka.username": "guest", "kafka.ca_file": company.ca}
    with Stages(company.sasl, tmp_path, live=True, name="blind", **login) as stages:
        stages.environment["LOOKBACK_KAFKA__PASSWORD"] = SECRET
        stages.start("join")
        assert_refused(stages.refusal("join"), "kafka.max_message_bytes", "DescribeConfigs")
        stages.settings["kafka.max_message_bytes"] = 100_000
        stages.start("join")
        stages.await_(lambda: read_topic(company.plain, "blind.labeled"), "the label")
        assert {json.loads(r.value())["reason"] for r in read_topic(company.plain, "blind.rejected")} == {"too_large"}


def test_clients_that_were_idle_past_their_token_still_work(company):
    with token_server(SECRET, life_s=2) as server:
        login = OAUTH | {"kafka.oauth_url": server.url, "kafka.username": "owner", "kafka.password": SECRET}
        settings = settings_of(broker=company.sasl, name="idle", kafka__ca_file=company.ca, **login)
        cluster = Cluster(settings, threading.Event())
        partition, sender = (prepare_topics(cluster)["labels"].name, 0), Sender(cluster)
        for count in (1, 2):
            wanted = len(server.forms) + 3 * (count - 1)
            wait_for(lambda wanted=wanted: len(server.forms) >= wanted, "the first token to expire")
            sender.send(partition[0], Outgoing(b"1", b"", []), 0)
            sender.flush()
            assert cluster.end_offsets([partition]) == {partition: count}
            assert cluster.committed("idle.join", [partition]) == {}
