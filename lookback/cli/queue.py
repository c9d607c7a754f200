"""`lookback queue`, which says what to label next."""

import contextlib
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lookback.core.asking.desk import MOST_AT_ONCE, Desk
from lookback.core.errors import LookbackError

commands = typer.Typer()


class _Reason(StrEnum):
    unsure = "unsure"
    unfamiliar = "unfamiliar"
    suspect = "suspect"
    audit = "audit"


@commands.command()
def queue(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, running or not.")],
    n: Annotated[int, typer.Option("--n", "-n", min=1, max=MOST_AT_ONCE, metavar="N", help="How many images.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with an empty column for the labels.")] = False,
    person: Annotated[str | None, typer.Option("--for", metavar="NAME", help="Who is to label them.")] = None,
    reason: Annotated[
        _Reason | None, typer.Option(metavar="REASON", help="Only unsure, unfamiliar, suspect or audit.")
    ] = None,
    peek: Annotated[bool, typer.Option("--peek", help="Only look, and leave the images in the queue.")] = False,
) -> None:
    """Hand out the images to label next. The next call gives others, until `ask.lapse` has passed."""
    from lookback._pipeline.listing import current_listing
    from lookback.analysis.terminal.queue import as_csv_file, as_json_lines, as_table, why_few
    from lookback.core.formats.run_file import read_run_file

    if as_json and as_csv:
        raise LookbackError("--json and --csv contradict each other. Drop one.")
    listing = current_listing(run)
    listing = listing.only(reason.value) if reason else listing
    with contextlib.closing(Desk(run)) as desk:
        # No label can reach a replay, so nothing is on its way, and nothing is kept back.
        is_peek = peek or not read_run_file(run)["settings"]["live"]
        offers = desk.peek(listing, n) if is_peek else desk.hand_out(listing, n, person)
        if len(offers) < n:
            typer.echo(why_few(len(offers), len(desk.leased()), listing), err=True)
    sys.stdout.buffer.write((as_json_lines if as_json else as_csv_file if as_csv else as_table)(offers))
