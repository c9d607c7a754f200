"""Replays a real stream with its own label times, and with every label a day late. Exits 1 if a target is missed.

The folder needs `images.parquet`, with each image's time, and `labels.csv`, with each label's. Needs Linux.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import lookback
from benchmarks import measure

CELLS = {
    "default-recorded": (["--delay=recorded"], 87),
    "default-late": (["--delay=fixed:1d"], 84),
    "pixels-recorded": (["--delay=recorded", "--preset=pixels"], 80),
    "pixels-late": (["--delay=fixed:1d", "--preset=pixels"], 0),
}
"""The flags of each run, and the least accuracy in percent among the images that got an answer."""
MOST_SECONDS = 300


def replay(folder: Path, flags: list[str], seed: int) -> tuple[float, int, measure.Used]:
    with tempfile.TemporaryDirectory() as out:
        data = ["--data", folder / "images.parquet", "--labels", folder / "labels.csv", "--order=recorded"]
        used = measure.run(*measure.LOOKBACK, "run", *data, *flags, f"--seed={seed}", f"--out={out}", measure.QUIET)
        summary = lookback.open_run(out).summary()
    return 100 * summary["answered_accuracy"], summary["expired"], used


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cell", nargs="*", help=f"any of {', '.join(CELLS)}; default: all")
    parser.add_argument("--seeds", type=int, default=3)
    options, met = parser.parse_args(), True
    for name in options.cell or CELLS:
        flags, least = CELLS[name]
        accuracies, expired, used = zip(*(replay(options.folder, flags, s) for s in range(options.seeds)), strict=True)
        seconds = max(one.seconds for one in used)
        print(
            f"{name}: {fmean(accuracies):.1f}% ({', '.join(f'{one:.1f}' for one in accuracies)}), {sum(expired)} "
            f"expired, at most {seconds:.0f} s, {max(one.cpu_s for one in used):.0f} s of CPU",
            flush=True,
        )
        met &= fmean(accuracies) >= least and not any(expired) and seconds < MOST_SECONDS
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
