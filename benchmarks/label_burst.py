"""100,000 labels that come in one tick, two days late, beside the same labels spread over an hour.

Each is a replay of a manifest with recorded times, through `lookback run`. Exits 1 if a target is missed. Needs Linux.
"""

import argparse
import io
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import lookback
from benchmarks import measure

EARLY = 500
"""Images labeled at once, so that the model has learned something and losses differ."""
POOL, BATCH = 4096, 32
MOST_EXTRA_MB = 150
"""Half of what the pixels of 100,000 images take."""
START = datetime(2025, 1, 1, tzinfo=UTC)
LATE, TICK = timedelta(days=2), timedelta(seconds=10)


def write_manifest(path: Path, count: int, together: bool) -> None:
    """Ten noisy patterns within one hour. A last image keeps the replay going for long enough to learn every label."""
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
        "time": [*times, START + LATE + timedelta(hours=2) + TICK * (count // BATCH)],
        "label": [*(str(n % 10) for n in range(total - 1)), None],
        "label_time": [*times[:EARLY], *((START if together else time) + LATE for time in times[EARLY:]), None],
    }
    pq.write_table(pa.table(columns), path, row_group_size=1000)


def replay(manifest: Path, out: Path, broker: str | None) -> float:
    """The peak memory of the largest process, in MB."""
    flags = ["--data", manifest, "--out", out, "--order=recorded", "--delay=recorded", f"--batch={BATCH}"]
    flags += [f"--set=tick={TICK.seconds}s", f"--set=pool.size={POOL}", "--classifier=linear", "--set=archive.passes=0"]
    flags += ["--set=output.selections=true", "--set=log_level=warning"]
    flags += ["--broker", broker] if broker else []
    return measure.run(*measure.LOOKBACK, "run", *flags).mb


def fared_well(out: Path, count: int) -> bool:
    """Whether each late label was scored and learned once, and those with the highest weights came first."""
    labels = pq.read_table(out / "labels", columns=["id", "tick", "loss", "delay_s"]).drop_null()
    ids, ticks, losses, delays_s = (column.to_numpy() for column in labels.columns)
    late = ticks == ticks.max()
    late_ids, summary = ids[late].astype(int), lookback.open_run(out).summary()
    learned = np.array(pq.read_table(out / "selections")["id"], int)
    learned, from_the_pool = learned[np.isin(learned, late_ids)], count - summary["evicted"]
    updates = pq.read_table(out / "updates", filters=[("tick", ">=", ticks.max())])
    half_life_s = updates["half_life_s"][0].as_py()
    weights = losses[late] * 2 ** (-delays_s[late] / half_life_s)
    best_first = np.isin(late_ids[np.argsort(-weights)[:POOL]], learned[:from_the_pool]).mean()
    print(
        f"{late.sum():,} of {count:,} labels scored in one tick. {len(learned):,} learned in {len(updates):,} updates, "
        f"the first {from_the_pool:,} from the pool; {summary['unlearned']:,} unlearned. "
        f"Of the {POOL:,} with the highest weights, {best_first:.1%} were among those first. "
        f"Half-life {half_life_s / 86_400:.2f} days"
    )
    is_whole = late.sum() == count == len(learned) == len(set(learned)) and summary["unlearned"] == 0
    return bool(is_whole and best_first >= 0.99)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=100_000)
    parser.add_argument("--broker", help="As for lookback run. Default: no Kafka.")
    options, megabytes = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        manifest = Path(scratch, "images.parquet")
        for how in ("spread", "together"):
            measure.apart(write_manifest, manifest, options.labels, how == "together")
            started = time.monotonic()
            megabytes[how] = replay(manifest, Path(scratch, how), options.broker)
            print(f"Labels {how}: {time.monotonic() - started:.0f} s, {megabytes[how]:,.0f} MB", flush=True)
        met = fared_well(Path(scratch, "together"), options.labels)
    extra_mb = megabytes["together"] - megabytes["spread"]
    print(f"The burst took {extra_mb:,.0f} MB more; at most {MOST_EXTRA_MB}")
    return 0 if met and extra_mb <= MOST_EXTRA_MB else 1


if __name__ == "__main__":
    sys.exit(main())
