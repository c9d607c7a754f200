"""A real broker with TLS, client certificates, SASL and ACLs."""

import json
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from lookback._broker import Broker, free_port
from lookback.core.cluster import Cluster
from lookback.core.errors import LookbackError
from tests.audit import read_topic
from tests.stages import Stages, running
from tests.support import assert_refused, picture, rows, settings_of

SECRET = "s3cret-never-shown"


def make_certificates(folder):
    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    openssl(f"{new} -nodes -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign")
    openssl(f"{new} -nodes -subj /CN=broker -keyout broker.key -out broker.pem {signed}")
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
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{login}.plain.PlainLoginModule required {guest};",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{login}.scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client;User:owner",
        "auto.create.topics.enable": "false",
    }
    options = ["--cluster-id=AAAAAAAAAAAAAAAAAAAAAg", f"--add-scram=SCRAM-SHA-512=[name=owner,password={SECRET}]"]
    with running(Broker(folder / "broker", int(plain.rpartition(":")[2]), properties, options)):
        yield SimpleNamespace(folder=folder, plain=plain, tls=tls, sasl=sasl, ca=folder / "ca.pem")


def assert_secret_kept(stages):
    files = [path for path in stages.folder.rglob("*") if path.is_file()]
    assert any(path.name == "run.json" for path in files)
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("way", ["certificate", "scram", "plain"])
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
    }[way]
    with Stages(address, tmp_path, limit=200, log_level="debug", kafka__ca_file=company.ca, **security) as stages:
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
