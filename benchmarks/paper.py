"""Reproduce the paper: run its four grids, then fill docs/paper.md's tables and figures with the results.

Running it again resumes it. It exits 1 if a result misses its target.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lookback
from lookback.analysis.sweeps.sweep import read_cells
from lookback.analysis.text import mean_and_sd

PAGE = Path(__file__).parents[1] / "docs" / "paper.md"
DATA = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
GRIDS = {"paper": DATA, "paper-figure1": ["mnist"], "paper-budget": ["mnist"], "paper-reservoir": DATA}
TABLE_1 = {  # As printed: cumulative accuracy and its spread, then the seen, all and anytime averages.
    ("mnist", "edr-top"): (81.66, 1.11, 34.98, 21.00, 20.35),
    ("mnist", "rer"): (78.12, 1.22, 34.74, 20.81, 20.15),
    ("mnist", "er"): (45.01, 1.05, 33.96, 20.33, 18.66),
    ("mnist", "er-2b"): (81.83, 1.06, 35.84, 21.50, 20.44),
    ("fashion-mnist", "edr-top"): (75.87, 1.77, 34.18, 20.70, 19.93),
    ("fashion-mnist", "rer"): (73.65, 1.17, 33.98, 20.69, 20.69),
    ("fashion-mnist", "er"): (42.42, 1.55, 32.63, 19.86, 18.35),
    ("fashion-mnist", "er-2b"): (75.12, 1.25, 34.42, 20.73, 20.14),
    ("cifar10", "edr-top"): (37.59, 3.00, 19.11, 11.03, 10.92),
    ("cifar10", "rer"): (30.66, 3.05, 20.31, 11.99, 11.54),
    ("cifar10", "er"): (18.04, 2.30, 18.43, 10.65, 10.69),
    ("cifar10", "er-2b"): (22.06, 3.02, 19.25, 11.07, 11.08),
}
TOLERANCE = {"mnist": 1.5, "fashion-mnist": 1.5, "cifar10": 6}
"""In points, for the strategies that follow the authors' code."""
LEAST_LEAD = {"rer": 6, "er": 25}
"""Of `edr` at a budget of 0.25, in points."""
REPORTS = {  # For each report: its grid, its strategies, and the exported file that stands for each figure.
    "late-labels": ("paper-figure1", [], {1: "accuracy-over-time"}),
    "recovery": (
        "paper",
        ["edr-top", "rer", "er"],
        dict(zip((3, 5, 7), (f"accuracy-over-time_data-{d}" for d in DATA), strict=True)),
    ),
    "efficiency": (
        "paper",
        ["edr-top", "er-2b"],
        dict(zip((4, 6, 8), (f"accuracy-against-updates_data-{d}" for d in DATA), strict=True)),
    ),
}
NOT_RUN = "Not run yet."

Row = dict[str, Any]


def command(*arguments: str | Path) -> None:
    print("$ lookback", shlex.join(map(str, arguments)), flush=True)
    if status := subprocess.run([sys.executable, "-m", "lookback", *arguments], check=False).returncode:
        sys.exit(status)


def with_every_axis(sweep: lookback.Sweep, rows: Sequence[Row]) -> list[Row]:
    """A sweep leaves out each axis that has had one value so far, as after --only."""
    first = read_cells(sweep.path)[0]["values"]
    return [first | row for row in rows]


def means(sweep: lookback.Sweep, measure: str, *axes: str) -> dict[tuple[Any, ...], Row]:
    rows = with_every_axis(sweep, sweep.means(measure).to_pylist())
    return {tuple(row[axis] for axis in axes): row for row in rows if row["runs"]}


def leads(sweep: lookback.Sweep, measure: str, leader: str, *axes: str) -> dict[tuple[Any, ...], Row]:
    """The leader less each other strategy, paired by seed."""
    if all(cell.values.get("strategy") != leader for cell in sweep.cells):
        return {}
    return {
        tuple(row[axis] for axis in (*axes, "strategy")): row
        | {"difference": -row["difference"], "low": row["high"] and -row["high"], "high": row["low"] and -row["low"]}
        for row in with_every_axis(sweep, sweep.paired(measure, baseline=leader).to_pylist())
        if row["pairs"]
    }


def mean(row: Row | None, spread: bool = False) -> str:
    return (mean_and_sd(row["mean"], row["sd"] if spread else None) or "") if row else ""


def lead(row: Row | None) -> str:
    if not row:
        return ""
    interval = "" if row["low"] is None else f" ({100 * row['low']:+.1f} to {100 * row['high']:+.1f})"
    return f"{100 * row['difference']:+.1f}{interval}"


def markdown(rows: Iterator[Sequence[object]]) -> str:
    heading, *body = rows
    lines = [heading, ["---"] * len(heading), *body]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines) if body else NOT_RUN


def online_table(sweep: lookback.Sweep) -> Iterator[Sequence[object]]:
    yield "Data", "Strategy", "Seeds", "Paper", "Ours", "Difference", "Blind", "Final holdout", "Updates"
    online, blind, final, updates = (
        means(sweep, measure, "data", "strategy")
        for measure in ("online_accuracy", "blind_accuracy", "final_accuracy", "updates")
    )
    for key, row in online.items():
        printed = TABLE_1.get(key)
        theirs = f"{printed[0]:.2f} ± {printed[1]:.2f}" if printed else ""
        difference = f"{100 * row['mean'] - printed[0]:+.2f}" if printed else ""
        others = mean(blind[key]), mean(final[key]), f"{updates[key]['mean']:,.0f}"
        yield DATA[key[0]], f"`{key[1]}`", row["runs"], theirs, mean(row, True), difference, *others


def holdout_table(sweep: lookback.Sweep) -> Iterator[Sequence[object]]:
    yield "Data", "Strategy", "Seen", "All", "Anytime", "Task-aware final"
    *averages, aware = (
        means(sweep, measure, "data", "strategy")
        for measure in ("seen_average", "all_average", "anytime_average", "task_aware_accuracy")
    )
    for key, printed in TABLE_1.items():
        if key in aware:
            cells = (f"{mean(ours[key])} ({theirs:.2f})" for ours, theirs in zip(averages, printed[2:], strict=True))
            yield DATA[key[0]], f"`{key[1]}`", *cells, mean(aware[key])


def lead_table(sweep: lookback.Sweep) -> Iterator[Sequence[object]]:
    yield "Data", "`edr-top` less", "Seeds", "Online", "Final holdout"
    online, final = (leads(sweep, measure, "edr-top", "data") for measure in ("online_accuracy", "final_accuracy"))
    for key, row in online.items():
        yield DATA[key[0]], f"`{key[1]}`", row["pairs"], lead(row), lead(final[key])


def budget_table(sweep: lookback.Sweep) -> Iterator[Sequence[object]]:
    yield "Budget", "Strategy", "Seeds", "Online", "Lead of `edr`", "Blind", "Final holdout"
    online, blind, final = (
        means(sweep, measure, "budget", "strategy")
        for measure in ("online_accuracy", "blind_accuracy", "final_accuracy")
    )
    ahead = leads(sweep, "online_accuracy", "edr", "budget")
    for key, row in online.items():
        others = lead(ahead.get(key)), mean(blind[key]), mean(final[key])
        yield f"{key[0]:g}", f"`{key[1]}`", row["runs"], mean(row, True), *others


def reservoir_table(sweep: lookback.Sweep) -> Iterator[Sequence[object]]:
    yield "Data", "Offered", "Seeds", "`edr-top` online", "Lead over `rer`", "Lead over `er`", "Over `rer` on holdout"
    axes = "data", "reservoir.offer"
    online, final = (leads(sweep, measure, "edr-top", *axes) for measure in ("online_accuracy", "final_accuracy"))
    for (data, offer, strategy), row in means(sweep, "online_accuracy", *axes, "strategy").items():
        if strategy == "edr-top":
            found = online.get((data, offer, "rer")), online.get((data, offer, "er")), final.get((data, offer, "rer"))
            yield DATA[data], f"`{offer}`", row["runs"], mean(row), *map(lead, found)


TABLES = {
    "online": ("paper", online_table),
    "holdout": ("paper", holdout_table),
    "leads": ("paper", lead_table),
    "budget": ("paper-budget", budget_table),
    "reservoir": ("paper-reservoir", reservoir_table),
}


def figures(sweeps: dict[str, lookback.Sweep], out: Path, into: Path) -> Iterator[tuple[str, str]]:
    """Draw each figure whose runs exist. Yields its block's name and text."""
    (into / "figures").mkdir(parents=True, exist_ok=True)
    for name, (grid, strategies, stems) in REPORTS.items():
        done = [cell for cell in sweeps[grid].cells if cell.status == "done"] if grid in sweeps else []
        if not done or not sweeps[grid].axes or not set(strategies) <= {cell.values.get("strategy") for cell in done}:
            continue
        where = ["--where", f"strategy={','.join(strategies)}"] if strategies else []
        command("report", out / grid, *where, "--out", out / f"{name}.html", "--export", out / name)
        finished = with_every_axis(sweeps[grid], [cell.values for cell in done])
        for (number, stem), data in zip(stems.items(), DATA, strict=False):
            values = [found for found in finished if found.get("data", data) == data]
            lines = [found.get("strategy") or found["delay"] for found in values]
            if lines:
                shutil.copy(out / name / f"{stem}.svg", into / "figures" / f"figure-{number}.svg")
                seeds = ", ".join(f"{lines.count(line)} for `{line}`" for line in strategies or dict.fromkeys(lines))
                caption = f"Figure {number}, on {DATA[data]}"
                yield f"figure-{number}", f"{caption}. Seeds: {seeds}.\n\n![{caption}](figures/figure-{number}.svg)"


def targets(sweeps: dict[str, lookback.Sweep]) -> Iterator[tuple[bool, str]]:
    if "paper" in sweeps:
        for (data, strategy), row in means(sweeps["paper"], "online_accuracy", "data", "strategy").items():
            if strategy in ("edr-top", "rer", "er"):
                gap, most = 100 * row["mean"] - TABLE_1[data, strategy][0], TOLERANCE[data]
                yield (
                    abs(gap) <= most,
                    f"{strategy} on {data}: {gap:+.2f} from Table 1, of {most} allowed ({row['runs']} seeds)",
                )
    if "paper-budget" in sweeps:
        for (budget, other), row in leads(sweeps["paper-budget"], "online_accuracy", "edr", "budget").items():
            if budget == 0.25 and (least := LEAST_LEAD.get(other)):
                yield (
                    100 * row["difference"] >= least,
                    f"edr over {other}: {lead(row)}, of {least} needed ({row['pairs']} seeds)",
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="where the sweeps and reports go")
    parser.add_argument("--into", type=Path, metavar="DIR", help="where paper.md and figures/ go; by default --out")
    parser.add_argument("--data", action="append", default=[], metavar="NAME=DIR", help="read a data set from a folder")
    parser.add_argument("--seeds", metavar="N", help="fewer seeds than the grids have")
    parser.add_argument("--no-runs", action="store_true", help="use only the runs that --out already holds")
    options = parser.parse_args()
    if unknown := [pair for pair in options.data if pair.partition("=")[0] not in DATA]:
        parser.error(f"--data {unknown[0]}: write NAME=DIR, with one of {', '.join(DATA)}")
    out, into = options.out, options.into or options.out

    for grid, names in {} if options.no_runs else GRIDS.items():
        data = [f"--data={pair}" for pair in options.data if pair.partition("=")[0] in names]
        command("sweep", grid, "--out", out / grid, *data, *(["--seeds", options.seeds] if options.seeds else []))
    sweeps = {grid: lookback.open_sweep(out / grid) for grid in GRIDS if (out / grid / "sweep.json").exists()}
    if not sweeps:
        parser.error(f"{out} holds none of the paper's sweeps: drop --no-runs, or give another --out")

    blocks = {name: markdown(table(sweeps[grid])) for name, (grid, table) in TABLES.items() if grid in sweeps}
    blocks |= figures(sweeps, out, into)
    page = re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{blocks.get(found[1], NOT_RUN)}\n<!-- end -->",
        PAGE.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    (into / "paper.md").write_text(page, encoding="utf-8")
    checked = list(targets(sweeps))
    for met, text in checked:
        print("met   " if met else "MISSED", text)
    print(f"The tables and figures are in {into / 'paper.md'}")
    sys.exit(not all(met for met, _ in checked))


if __name__ == "__main__":
    main()
