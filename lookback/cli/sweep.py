"""`lookback sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from lookback._launch.process_setup import set_up_logging, stop_on_signals
from lookback.core.errors import LookbackError
from lookback.core.formats.recording import is_recording
from lookback.core.settings.loading import parse_value

commands = typer.Typer()


@commands.command()
def sweep(
    grid: Annotated[
        str, typer.Argument(metavar="GRID", help="A TOML file, a recording, or a ready grid: paper, delays, asking.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The sweep folder; running again resumes it.")],
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Runs at a time. Default: all cores.")] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="N|LIST", help="Run these seeds: a count, or a list such as 0,3 or 5-9.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Run only this value of an axis. Repeat for more.")
    ] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="NAME=DIR", help="Read one of the grid's data sets from a folder.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting for every run.")
    ] = None,
) -> None:
    """Run a grid of settings and seeds on all cores, and compare the results."""
    set_up_logging("info", "sweep")
    stop = stop_on_signals()
    from lookback._sweeps.grid import load_grid

    fixed = {key: parse_value(value) for key, value in _pairs("--set", assignments, "pool.size=512")}
    whole = load_grid(grid).fixing(fixed).reading(dict(_pairs("--data", data, "mnist=DATA/mnist")))
    wanted: dict[str, list[object]] = {}
    for key, value in _pairs("--only", only, "strategy=edr"):
        wanted.setdefault(key, []).append(parse_value(value))
    chosen = whole.narrowed(wanted, seeds)

    from lookback._sweeps.runner import run_sweep
    from lookback.analysis.terminal.sweep import describe

    result = run_sweep(whole, chosen, out, jobs, stop)
    typer.echo(describe(result))
    has_failed = any(cell.error for cell in result.cells)
    if is_recording(grid):
        from lookback._sweeps.what_if import FOLDER, fewer_labels
        from lookback.analysis.terminal.what_if import answer, labels_answer, read_about

        if text := answer(result, recording := Path(grid)):
            typer.echo(f"\n{text}")
        if text and not (only or stop.is_set()) and (fewer := fewer_labels(whole, read_about(recording)["budget"])):
            result = run_sweep(fewer, fewer.narrowed({}, seeds), out / FOLDER, jobs, stop)
            is_done = all(cell.status == "done" for cell in result.cells)
            typer.echo(f"\n{labels_answer(result, recording) if is_done else describe(result)}")
            has_failed |= any(cell.error for cell in result.cells)
    if not stop.is_set() and has_failed:
        raise typer.Exit(1)


def _pairs(flag: str, texts: list[str] | None, example: str) -> list[tuple[str, str]]:
    pairs = []
    for text in texts or ():
        key, _, value = (part.strip() for part in text.partition("="))
        if not (key and value):
            raise LookbackError(f"{flag} takes a name and a value, as in {flag} {example}, not {text!r}.")
        pairs.append((key, value))
    return pairs
