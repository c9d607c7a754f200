"""A real S3-compatible server, SeaweedFS, on loopback and with its telemetry off."""

import contextlib
import json
import os
import shutil
import signal
import time
import uuid
from pathlib import Path

from lookback._launch import children
from lookback._launch.local_broker import HOST, free_port

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # The AWS SDK would otherwise ask the cloud's metadata address.

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
BUCKET = "photos"
_SERVICES = ("master", "volume", "filer", "s3")
_START_S = 90


def find_weed():
    """The path of SeaweedFS, on the PATH or where `.ci/run` puts it, or None."""
    return shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[1] / "build/seaweedfs/bin")


class ObjectStore:
    """`stop` and `start` make an outage. The port and the objects stay."""

    def __init__(self, folder):
        from pyarrow import fs

        self.folder, self.process = Path(folder).absolute(), None
        ports = set()
        while len(ports) < 2 * len(_SERVICES):
            ports.add(free_port())
        self._ports = {f"{service}.port{kind}": ports.pop() for service in _SERVICES for kind in ("", ".grpc")}
        self.endpoint = f"http://{HOST}:{self._ports['s3.port']}"
        self.files = fs.S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
            allow_delayed_open=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def settings(self, **more):
        """The section `objects` for this server."""
        return {"endpoint": self.endpoint, "access_key": ACCESS_KEY, "secret_key": SECRET_KEY, **more}

    def variables(self):
        return {f"LOOKBACK_OBJECTS__{name.upper()}": value for name, value in self.settings().items()}

    def new_prefix(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def put(self, uri, data):
        with self.files.open_output_stream(uri.removeprefix("s3://"), compression=None) as file:
            file.write(data)
        return uri

    def delete(self, uri):
        self.files.delete_file(uri.removeprefix("s3://"))

    def start(self):
        """Returns once an object can be written and read. SeaweedFS idles for 15 s before it takes writes."""
        if not (weed := find_weed()):
            raise SystemExit("This needs SeaweedFS: micromamba create -p build/seaweedfs -c conda-forge seaweedfs")
        (self.folder / "data").mkdir(parents=True, exist_ok=True)
        user = {"name": "test", "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]}
        (self.folder / "users.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
        options = self._ports | {
            "dir": "data", "ip": HOST, "ip.bind": HOST, "master.telemetry": "false", "s3": "true",
            "s3.config": "users.json", "s3.port.iceberg": 0, "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock", "master.volumeSizeLimitMB": 1024, "volume.max": 32,
            "master.electionTimeout": "1s",
        }  # fmt: skip
        command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
        with (self.folder / "weed.log").open("ab") as log:
            self.process = children.spawn(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + _START_S
        while not self._works():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{(self.folder / 'weed.log').read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            for service in _SERVICES:  # SeaweedFS has no option for where these go.
                Path(f"/tmp/seaweedfs-{service}-grpc-{self._ports[f'{service}.port.grpc']}.sock").unlink(
                    missing_ok=True
                )

    @contextlib.contextmanager
    def frozen(self):
        """An outage in which the server takes connections and says nothing. It ends at once, unlike a restart."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _works(self):
        try:
            self.files.create_dir(BUCKET)
            for _ in range(2):  # The very first write passes before the pause.
                self.put(f"{BUCKET}/ready", b"ready")
            with self.files.open_input_file(f"{BUCKET}/ready") as file:
                return file.read() == b"ready"
        except OSError:
            return False
