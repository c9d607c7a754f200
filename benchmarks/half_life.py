"""Compare EDR's automatic half-life with fixed ones, when labels come days late and outrun the budget.

A tick is 20 minutes, so 30,000 images span 13 days. There is one update for every four batches.
"""

import argparse
import itertools
import tempfile
from statistics import fmean

import lookback

DELAYS = ("lognormal:median=1d,sigma=1", "burst:every=2d")
HALF_LIVES = ("7s", "6h", "auto", "6d", "1000d")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    options = parser.parse_args()
    print(f"{'online / final accuracy':<40}", *(f"{half_life:>13}" for half_life in HALF_LIVES))
    for order, delay in itertools.product(("tasks", "shuffled"), DELAYS):
        cells = []
        for half_life in HALF_LIVES:
            summaries = []
            for seed in options.seeds:
                with tempfile.TemporaryDirectory() as out:
                    run = lookback.run(
                        data=options.data, limit=30_000, tick="20m", budget=0.25, order=order, delay=delay, seed=seed,
                        preset="paper", edr={"half_life": half_life}, tasks={"evaluations": 1}, out=out,
                    )  # fmt: skip
                    summaries.append(run.summary())
            online, final = (100 * fmean(s[key] for s in summaries) for key in ("online_accuracy", "final_accuracy"))
            cells.append(f"{online:6.1f} / {final:4.1f}")
        print(f"{order + ', ' + delay:<40}", *cells, flush=True)


if __name__ == "__main__":
    main()
