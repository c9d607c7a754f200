"""`lookback queue`, which says what to label next."""

import contextlib
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from lookback.core.asking.desk import MOST_AT_ONCE, Desk
from lookback.core.asking.listing import Offer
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
    as_tasks: Annotated[
        bool, typer.Option("--label-studio", help="Print tasks for Label Studio, with pictures and predictions.")
    ] = False,
    person: Annotated[str | None, typer.Option("--for", metavar="NAME", help="Who is to label them.")] = None,
    reason: Annotated[
        _Reason | None, typer.Option(metavar="REASON", help="Only unsure, unfamiliar, suspect or audit.")
    ] = None,
    peek: Annotated[bool, typer.Option("--peek", help="Only look, and leave the images in the queue.")] = False,
) -> None:
    """Hand out the images to label next. The next call gives others, until `ask.lapse` has passed."""
    from lookback._pipeline.listing import current_listing
    from lookback.analysis.terminal.queue import as_csv_file, as_json_lines, as_table, csv_warning, why_few
    from lookback.core.formats.run_file import read_run_file

    if as_json + as_csv + as_tasks > 1:
        raise LookbackError("--json, --csv and --label-studio contradict each other. Give only one.")
    if as_tasks and sys.stdout.isatty():
        raise LookbackError("The tasks hold whole pictures. Send them to a file, by adding > tasks.json.")
    settings = read_run_file(run)["settings"]
    listing = current_listing(run)
    listing = listing.only(reason.value) if reason else listing
    if as_csv and not reason:  # In a label file, a row that nobody has edited would undo a later correction.
        listing.suspects = []
    with contextlib.closing(Desk(run)) as desk:
        # No label can reach a replay, so nothing is on its way, and nothing is kept back.
        is_peek = peek or not settings["live"]
        offers = desk.peek(listing, n) if is_peek else desk.hand_out(listing, n, person)
        if len(offers) < n:
            typer.echo(why_few(len(offers), len(desk.leased()), listing), err=True)
    if as_csv and (warning := csv_warning(offers)):
        typer.echo(warning, err=True)
    if as_tasks:
        _print_tasks(run, offers, settings)
    else:
        sys.stdout.buffer.write((as_json_lines if as_json else as_csv_file if as_csv else as_table)(offers))


def _print_tasks(run: Path, offers: list[Offer], settings: dict[str, Any]) -> None:
    from lookback.analysis.text import counted, printable
    from lookback.core.asking.pictures import queued_picture
    from lookback.producers.label_formats.studio_tasks import PICTURE_SIDE, studio_task

    tasks, missing = [], []
    for offer in offers:
        if jpeg := queued_picture(run, offer.id, PICTURE_SIDE):
            tasks.append(orjson.dumps(studio_task(offer, jpeg, settings["columns"]["label"])))
        else:
            missing.append(offer.id)
    if missing:
        why = "" if settings["live"] else " A replay keeps only those of labeled images, so add --reason suspect."
        text = f"The run keeps no picture of {counted(len(missing), 'image')}, such as {printable(missing[0])}.{why}"
        if not tasks:
            raise LookbackError(text)
        typer.echo(f"{text} They have no task.", err=True)
    sys.stdout.buffer.write(b"[" + b",\n".join(tasks) + b"]\n")
