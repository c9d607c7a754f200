"""What `lookback serve` refuses. No broker answers here, so a request that passes every check gets 503."""

import socket
import struct
import zlib

import numpy as np
import pytest

from lookback import Client, ServerError
from lookback._launch.local_broker import free_port
from tests.producers.http.support import WEBHOOKS, Served
from tests.support import assert_refused, command, encoded, picture

TOKEN = "a-token-for-this-test"
LIMIT = 1 << 20
DEEP = b"[" * 1000 + b"]" * 1000


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    settings = {"serve__timeout": "200ms", "serve__max_bytes": LIMIT, "log_level": "debug"}
    with Served(f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("serve"), TOKEN, **settings) as served:
        served.start("serve")
        served.await_health(503)
        yield served
        served.stop("serve")
        assert "Traceback" not in served.log("serve")


def billion_pixels():
    file = picture(0)
    header = b"IHDR" + struct.pack(">II", 40_000, 25_000) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


def form(data):
    head = b'--x\r\nContent-Disposition: form-data; name="image"; filename="from a form.jpg"\r\n\r\n'
    return head + data + b"\r\n--x--\r\n"


JPEG = encoded(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8), "JPEG")
FORM = {"Content_Type": "multipart/form-data; boundary=x"}


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (b"", 422, "is empty"),
        (JPEG[: len(JPEG) // 2], 422, "damaged"),
        (b"not a picture", 422, "not an image"),
        (b"\0\0\0\x18ftypmp42" + bytes(64), 422, "Convert it"),
        (billion_pixels(), 413, "64,000,000 pixels"),
    ],
    ids=["empty", "cut off", "text", "a film", "a billion pixels"],
)
def test_a_bad_image_is_refused_by_name(served, data, status, words):
    for name, (got, answer) in {
        "cam/1.jpg": served.call("/images?id=cam/1.jpg", data),
        "from a form.jpg": served.call("/images", form(data), **FORM),
    }.items():
        assert got == status
        assert name in answer["error"]
        assert words in answer["error"]


def test_the_client_names_a_bad_file(served, tmp_path):
    (file := tmp_path / "cut.jpg").write_bytes(JPEG[: len(JPEG) // 2])
    with Client(served.url, token=TOKEN) as client, pytest.raises(ServerError, match=r"cut\.jpg: The image is rej"):
        client.send_image(file)


def test_an_oversized_request_gets_413_however_it_is_sent(served):
    large = bytes(4 * LIMIT)
    assert served.call("/images", large)[0] == 413
    assert served.call("/images", iter([large]))[0] == 413
    assert served.call("/images", iter([form(large)]), **FORM)[0] == 413
    assert served.call("/labels", [{"id": "a", "label": 1}] * 10_001)[0] == 413
    with Client(served.url, token=TOKEN) as client, pytest.raises(ServerError, match="1,048,576 bytes") as raised:
        client.send_image(bytes(30 * LIMIT))
    assert (raised.value.status, raised.value.reason) == (413, "too_large")


def test_good_requests_but_a_webhook_get_503_while_the_broker_is_down(served):
    assert served.call("/label-studio/webhook", WEBHOOKS[1])[0] == 202
    for path, body in {"/images": JPEG, "/labels": {"id": 7, "label": 3}, "/label-studio/export": []}.items():
        status, answer = served.call(path, body)
        assert (status, answer["reason"]) == (503, "broker_unavailable")


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/labels", b"id,label", "must be JSON"),
        ("/labels", [{"id": "a", "label": "cat"}, {"id": "b"}], "Label 2: 'label' is missing"),
        ("/labels", {"id": "a", "label": "cat", "when": "now"}, "'when' is not one of id, label, time"),
        ("/labels", {"id": "", "label": "cat"}, "'id' must be text"),
        ("/labels", {"id": "a", "label": ["cat"]}, "'label' must be"),
        ("/labels", b'{"id": "a", "label": %s}' % DEEP, "100 deep"),
        ("/label-studio/webhook", b'{"action": "TASKS_DELETED", "tasks": [{"id": %s}]}' % DEEP, "100 deep"),
        ("/label-studio/export", b'[{"id": %s, "data": {}}]' % DEEP, "100 deep"),
        ("/images?time=yesterday", JPEG, "RFC 3339"),
        ("/images?id=caf%E9.jpg", JPEG, "not UTF-8"),
        ("/images?wait=61", JPEG, "60"),
        ("/predictions?limit=1001", None, "1000"),
        ("/predictions?after=3", None, "'after' is not one of cursor"),
        ("/label-studio/webhook", {"action": "ANNOTATION_CREATED"}, "Send payload"),
        ("/label-studio/webhook", {"id": "a", "label": "cat"}, "go to /labels"),
        ("/label-studio/export", [{"image": "a.jpg", "choice": "cat"}], "not as JSON-MIN"),
        ("/label-studio/export", b"annotation_id,choice", "Export as JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_gets_400_with_its_cause(served, path, body, words):
    status, answer = served.call(path, body)
    assert status == 400
    assert words in answer["error"]


def test_names_that_are_not_utf8_are_refused(served):
    assert served.call("/images", form(b"junk").replace(b"from a form", b"caf\xe9"), **FORM)[0] == 422
    with socket.create_connection(("127.0.0.1", served.port)) as connection:
        connection.sendall(
            b"GET /predictions/\xff HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer %s\r\n\r\n" % TOKEN.encode()
        )
        assert b" 400 " in connection.recv(100)


def test_the_token_is_required_and_never_logged(served):
    for shown in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
        assert served.call("/images", JPEG, Authorization=shown)[0] == 401
        assert served.call("/predictions/a", Authorization=shown)[0] == 401
        assert served.call("/predictions", Authorization=shown)[0] == 401
    with socket.create_connection(("127.0.0.1", served.port)) as connection:
        connection.sendall(f"GET /health HTTP/1.1\r\nAuthorization Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert TOKEN not in served.log("serve")


def test_the_description_lists_routes_that_exist_and_what_they_answer(served):
    status, description = served.call("/openapi.json", Authorization="")
    assert status == 200
    assert len(description["paths"]) == 9
    for path, operations in description["paths"].items():
        ((method, operation),) = operations.items()
        status, answer = served.call(path.format(id="a"), b"{}" if method == "post" else None)
        assert answer["reason"] not in ("no_route", "wrong_method")
        assert str(status) in operation["responses"]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/queue", b"", 503, "No learner has left a queue"),
        ("/pictures/a", None, 503, "--out"),
        ("/queue?n=0", b"", 400, "'n' should be greater"),
        ("/queue", {"reason": "hard"}, 400, "'unsure'"),
        ("/queue", [], 400, "JSON object"),
        ("/queue", None, 405, "takes POST"),
    ],
)
def test_the_queue_says_why_it_gives_nothing(served, path, body, status, words):
    got, answer = served.call(path, body)
    assert got == status
    assert words in answer["error"]
    assert not (served.out / "desk.sqlite").exists()


def test_a_taken_port_and_a_taken_folder_are_named(served):
    same = ["serve", "--broker", served.address, "--out", served.out]
    assert_refused(command(*same, "--port", served.port), f"port {served.port}", "in use")
    assert_refused(command(*same, "--port", free_port()), "Another Lookback process", "--out")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--host", "0.0.0.0"], "requires a token"),
        (["--set", f"serve.token={TOKEN}"], "LOOKBACK_SERVE__TOKEN"),
        (["--data", "photos"], "only with --watch"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, args, words):
    done = command("serve", *args, cwd=tmp_path)
    assert_refused(done, words)
    assert TOKEN not in done.stderr
    assert not list(tmp_path.iterdir())
