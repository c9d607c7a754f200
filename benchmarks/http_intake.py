"""Hold `lookback serve` at a steady rate of small images from many clients, and check that each is predicted.

The whole pipeline runs, on a private Kafka. Then the same clients send as fast as they can, first to Lookback and then
to a bare aiohttp server that only reads each body. Exits 1 if the rate was not held or an image has no prediction.
"""

import argparse
import asyncio
import contextlib
import io
import multiprocessing
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import numpy as np
import pyarrow.parquet as pq
from aiohttp import web
from PIL import Image

import lookback

LABEL_EVERY = 10
"""One image in this many is labeled, so that the learner trains while it predicts."""


@dataclass
class Load:
    accepted: list[str] = field(default_factory=list)
    waits_s: list[float] = field(default_factory=list)
    """From when each request was due, so a server that falls behind cannot hide it."""
    failures: Counter[int] = field(default_factory=Counter)
    seconds: float = 0

    @property
    def rate(self) -> float:
        return len(self.accepted) / self.seconds


def jpegs(count: int) -> list[bytes]:
    rng, files = np.random.default_rng(0), [io.BytesIO() for _ in range(count)]
    for file in files:
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(file, "JPEG")
    return [file.getvalue() for file in files]


async def send(url: str, clients: int, seconds: float, rate: float | None) -> Load:
    """Each client has its own connection, and one request under way at most."""
    load, images = Load(), jpegs(1000)

    async def client(number: int) -> None:
        async with aiohttp.ClientSession(url) as session:
            while (due := started + number / rate if rate else time.monotonic()) < started + seconds:
                await asyncio.sleep(due - time.monotonic())
                id_ = uuid.uuid4().hex
                # Bytes after a JPEG's end are ignored. They make each file new to the learner's cache.
                async with session.post(f"/images?id={id_}", data=images[number % 1000] + id_.encode()) as response:
                    await response.read()
                load.waits_s.append(time.monotonic() - due)
                if response.ok:
                    load.accepted.append(id_)
                if response.ok and number // clients % LABEL_EVERY == 0:
                    async with session.post("/labels", json={"id": id_, "label": number % 10}) as response:
                        await response.read()
                if not response.ok:
                    load.failures[response.status] += 1
                number += clients

    started = time.monotonic()
    await asyncio.gather(*map(client, range(clients)))
    load.seconds = time.monotonic() - started
    return load


def bare_server(listener: socket.socket) -> None:
    async def read(request: web.Request) -> web.Response:
        return web.json_response({"bytes": len(await request.read())})

    application = web.Application()
    application.add_routes([web.post("/images", read), web.post("/labels", read)])
    web.run_app(application, sock=listener, print=None, access_log=None)


def count_predicted(out: Path, ids: list[str]) -> int:
    """How many of the ids have exactly one row in the run folder, once all do or none has come for a while."""
    count, changed = 0, time.monotonic()
    while count < len(ids) and time.monotonic() < changed + 30:
        time.sleep(1)
        rows = Counter(pq.read_table(out / "predictions", columns=["id"])["id"].to_pylist())
        if (found := sum(rows[id_] == 1 for id_ in ids)) != count:
            count, changed = found, time.monotonic()
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=500, help="images a second, from all clients together")
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, short_s = f"http://127.0.0.1:{port}", args.seconds / 6

    with contextlib.ExitStack() as stack:
        out = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        line = [sys.executable, "-m", "lookback", "serve", f"--port={port}", f"--out={out}", "--set=log_level=warning"]
        server = stack.enter_context(subprocess.Popen(line, stdout=subprocess.DEVNULL))
        stack.callback(server.terminate)
        client = stack.enter_context(lookback.Client(url, retries=30))
        client.predict(jpegs(1)[0], wait=60)

        steady = asyncio.run(send(url, args.clients, args.seconds, args.rate))
        ended = time.monotonic()
        client.prediction(steady.accepted[-1], wait=60)
        lag_s = time.monotonic() - ended
        fast = asyncio.run(send(url, args.clients, short_s, None))
        accepted = steady.accepted + fast.accepted
        predicted = count_predicted(out, accepted)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (process := multiprocessing.Process(target=bare_server, args=[listener], daemon=True)).start()
        bare = asyncio.run(send(f"http://127.0.0.1:{listener.getsockname()[1]}", args.clients, short_s, None))
        process.terminate()

    median_ms, slow_ms = np.percentile(steady.waits_s, [50, 99]) * 1000
    print(f"Steady: {len(steady.accepted):,} images in {steady.seconds:.1f} s, {steady.rate:,.0f} a second")
    print(f"  answered in {median_ms:.0f} ms (median) and {slow_ms:.0f} ms (99th percentile)")
    print(f"  the last was predicted {lag_s:.2f} s after its answer")
    print(f"Flat out: {fast.rate:,.0f} a second, {fast.rate / bare.rate:.2f} of a bare server's {bare.rate:,.0f}")
    print(f"Predicted once: {predicted:,} of {len(accepted):,}; refused: {dict(steady.failures + fast.failures) or 0}")
    sys.exit(predicted < len(accepted) or bool(steady.failures) or steady.rate < 0.99 * args.rate)


if __name__ == "__main__":
    main()
