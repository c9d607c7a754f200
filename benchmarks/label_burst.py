"""100,000 labels that come in one tick, two days late, beside a tenth as many. Exits 1 if a target is missed.

Each is a replay of a manifest with recorded times, through `lookback run`. Needs Linux.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import lookback

EARLY = 500
"""Images labeled at once, so that the model has learned something and losses differ."""
POOL, BATCH = 4096, 32
MOST_MEMORY_RATIO = 1.3
START = datetime(2025, 1, 1, tzinfo=UTC)
BURST = START + timedelta(days=2)


def write_manifest(path: Path, count: int) -> None:
    """Ten noisy patterns within one hour. A last image keeps the replay learning until its pool is empty."""
    rng, total = np.random.default_rng(0), EARLY + count + 1
    patterns, files = rng.integers(0, 64, (10, 32, 32, 3)), []
    for n in range(total):
        pixels = patterns[n % 10] + rng.integers(0, 192, (32, 32, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "BMP")
        files.append(file.getvalue())
    times = [START + timedelta(hours=n / total) for n in range(total - 1)]
    columns = {
        "id": [str(n) for n in range(total)],
        "image": files,
        "time": [*times, BURST + timedelta(hours=1)],
        "label": [*(str(n % 10) for n in range(total - 1)), None],
        "label_time": [*times[:EARLY], *[BURST] * count, None],
    }
    pq.write_table(pa.table(columns), path, row_group_size=1000)


def replay(manifest: Path, out: Path, broker: str | None) -> float:
    """The peak memory of the largest process, in MB."""
    flags = ["--data", manifest, "--out", out, "--order=recorded", "--delay=recorded", f"--batch={BATCH}"]
    flags += ["--set=tick=10s", f"--set=pool.size={POOL}", "--set=output.selections=true", "--set=log_level=warning"]
    flags += ["--broker", broker] if broker else []
    with subprocess.Popen([sys.executable, "-P", "-m", "lookback", "run", *flags], stdout=subprocess.DEVNULL) as run:
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit("The replay failed. Its error is above.")
    return usage.ru_maxrss * 1024 / 1e6


def measure(count: int, broker: str | None) -> tuple[float, bool]:
    """The peak memory, and whether the labels fared as they should."""
    with tempfile.TemporaryDirectory() as scratch:
        manifest, out = Path(scratch, "images.parquet"), Path(scratch, "run")
        with ProcessPoolExecutor(1) as apart:  # A child's peak memory starts at its parent's.
            apart.submit(write_manifest, manifest, count).result()
        started = time.monotonic()
        megabytes = replay(manifest, out, broker)
        seconds, evicted = time.monotonic() - started, lookback.open_run(out).summary()["evicted"]
        labels = pq.read_table(out / "labels", columns=["id", "tick", "loss", "delay_s"]).drop_null()
        ids, ticks, losses, delays_s = (column.to_numpy() for column in labels.columns)
        late = ticks == ticks.max()
        learned = np.isin(ids[late].astype(int), np.array(pq.read_table(out / "selections")["id"], int))
        half_life_s = pq.read_table(out / "updates")["half_life_s"][-1].as_py()

    weights = losses[late] * 2 ** (-delays_s[late] / half_life_s)
    best_kept = learned[np.argsort(-weights)[:POOL]].mean()
    print(
        f"{late.sum():,} of {count:,} labels scored in one tick: {learned.sum():,} learned, {evicted:,} evicted. "
        f"Of the {POOL:,} with the highest weights, {best_kept:.1%} were learned. "
        f"Half-life {half_life_s / 86_400:.2f} days; {seconds:.0f} s; {megabytes:,.0f} MB",
        flush=True,
    )
    return megabytes, late.sum() == count == learned.sum() + evicted and best_kept >= 0.99


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, nargs=2, default=[10_000, 100_000], metavar=("FEW", "MANY"))
    parser.add_argument("--broker", help="As for lookback run. Default: no Kafka.")
    options = parser.parse_args()
    (few_mb, few_met), (many_mb, many_met) = (measure(count, options.broker) for count in options.labels)
    print(f"Peak memory, many over few: {many_mb / few_mb:.2f}; at most {MOST_MEMORY_RATIO}")
    return 0 if few_met and many_met and many_mb / few_mb <= MOST_MEMORY_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
