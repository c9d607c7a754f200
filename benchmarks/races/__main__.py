"""Run each race, check its outputs, and print a table. Exits 1 if a target is missed. Needs Linux."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.races import embedded, encoders, join, live, overload, photos, photos_end_to_end, pipeline, scaling
from benchmarks.races.race import Track

RACES = {
    race.__name__: race
    for race in (
        embedded.bare_loop, embedded.capymoa, embedded.river, join.small_images, join.large_images, pipeline.on_kafka,
        live.latency, photos.backbone, photos.jpegs, photos_end_to_end.release, photos_end_to_end.litserve,
        scaling.stream, scaling.pool, scaling.classes,
        encoders.two_workers, encoders.eight_workers, encoders.encoded_photos, overload.overload,
    )
}  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.races", description=__doc__)
    parser.add_argument("race", nargs="*", help=f"any of {', '.join(RACES)}; default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mnist", default="mnist", metavar="DIR", help="read MNIST from this folder")
    parser.add_argument("--photos", metavar="DIR", help="the data set of `release` and `litserve`; default: made up")
    options = parser.parse_args()
    if unknown := [name for name in options.race if name not in RACES]:
        parser.error(f"there is no race {unknown[0]}; choose from {', '.join(RACES)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    print("| Measure | Median (range) | Target | From |\n| --- | --- | --- | --- |", flush=True)
    missed = False
    for name in options.race or RACES:
        with tempfile.TemporaryDirectory(prefix="lookback-bench-") as scratch:
            for finding in RACES[name](Track(Path(scratch), options.rounds, options.mnist, options.photos)):
                print(finding, flush=True)
                missed |= finding.is_missed
    sys.exit(missed)


if __name__ == "__main__":
    main()
