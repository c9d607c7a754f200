"""`lookback predictions`, which writes a run's predictions or follows them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lookback._launch.process_setup import set_up_logging, stop_on_signals
from lookback.core import times
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file

commands = typer.Typer()

_FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv"}
_WHEN = "a time with its zone, or how long ago, as in 2h"


def _filter(flag: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Filters", show_default=False, **limits)


@commands.command()
def predictions(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, running or not.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new file. Default: standard output.")] = None,
    form: Annotated[
        str | None, typer.Option("--format", metavar="FORMAT", help="csv or jsonl. Default: as --out ends, else csv.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format jsonl.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep writing predictions as they come.")] = False,
    append: Annotated[bool, typer.Option("--append", help="Add to --out the predictions after its last.")] = False,
    sources: Annotated[list[str] | None, _filter("--source", "NAME", "From this source. May be repeated.")] = None,
    classes: Annotated[list[str] | None, _filter("--class", "NAME", "With this answer. May be repeated.")] = None,
    since: Annotated[str | None, _filter("--since", "WHEN", f"Images from then: {_WHEN}.")] = None,
    until: Annotated[str | None, _filter("--until", "WHEN", "Images before then.")] = None,
    novelty_above: Annotated[
        float | None, _filter("--novelty-above", "SHARE", "With a higher novelty, as in 0.95.", min=0, max=1)
    ] = None,
    after: Annotated[int | None, _filter("--after", "POSITION", "After the row with this position.", min=0)] = None,
) -> None:
    """Write a run's predictions as CSV or JSON Lines, or follow them as they come."""
    from lookback.analysis.feed.lines import FORMATS
    from lookback.analysis.feed.output_file import open_output, standard_output
    from lookback.analysis.feed.predictions import Selection, read_predictions
    from lookback.analysis.text import counted

    if append and not out:
        raise LookbackError("--append continues a file. Name it with --out.")
    lines, now = FORMATS[_format_name(form, as_json, out)], times.now()
    span = times.parse_when("--since", since, now), times.parse_when("--until", until, now)
    selection = Selection(sources or (), classes or (), *span, novelty_above)
    read_run_file(run)
    set_up_logging("info", "predictions")
    stop, count = stop_on_signals() if follow else None, 0
    with open_output(out, run, lines, append) if out else standard_output(lines) as (file, start):
        for rows in read_predictions(run, selection, max(start, 0 if after is None else after + 1), stop):
            file.write(b"".join(map(lines.line, rows)))
            file.flush()
            count += len(rows)
    if out:
        typer.echo(f"Wrote {counted(count, 'prediction')} to {typer.format_filename(out)}.", err=True)
    if not count and not start and selection != Selection():
        typer.echo("No prediction fits the filters. Names must be exact, and times are those of the images.", err=True)


def _format_name(given: str | None, as_json: bool, out: Path | None) -> str:
    if given not in (None, "csv", "jsonl"):
        raise LookbackError(f"There is no format {given!r}. Give --format csv or --format jsonl.")
    if as_json and given == "csv":
        raise LookbackError("--json and --format csv contradict each other. Drop one.")
    if as_json or given or not out:
        return "jsonl" if as_json else given or "csv"
    if (name := _FORMAT_OF_SUFFIX.get(out.suffix.lower())) is None:
        raise LookbackError(f"The name {out} does not say which format to write. End it in .csv or .jsonl.")
    return name
