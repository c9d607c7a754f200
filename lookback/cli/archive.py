"""The commands that work on what a run has been taught: its classes, its images and its undone labels."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from lookback._pipeline.control import carry_out, require_changeable
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.formats.run_file import read_run_file
from lookback.learner.control.mailbox import Confirmation, Request

commands = typer.Typer()

_Run = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a live run, or of a finished replay.")]


@commands.command()
def classes(
    run: _Run,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Rename a class. If NEW is a class too, the two are merged for good."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object for each class, in a list.")] = False,
) -> None:
    """List a run's classes with their counts of labels, or rename or merge them."""
    from lookback.analysis.text import printable

    read_run_file(run)
    if rename:
        require_changeable(run)
        before = _classes(run)
        carry_out(run, Request(renames=(renames := _renames(rename, {row["name"] for row in before}))))
        for row in before:
            for name in {new for old, new in renames if old != row["name"]} & {*row["former_names"]}:
                warning = (
                    f"Labels named {name!r} counted for {row['name']!r} until now, and are now a class of their own."
                )
                typer.echo(printable(f"{warning} If they are one class, rename one to the other."), err=True)
    rows = _classes(run)
    if as_json:
        typer.echo(json.dumps(rows, ensure_ascii=False))
        return
    typer.echo(f"{'Labels':>10}  Class" if rows else "The run knows no class yet. Each comes with its first label.")
    for row in rows:
        notes = ["came with the model"] if row["inherited"] else []
        notes += [f"also takes the labels {', '.join(map(repr, row['former_names']))}"] if row["former_names"] else []
        typer.echo(printable(f"{row['labels']:>10,}  {row['name']}" + (f"   ({'; '.join(notes)})" if notes else "")))


def _classes(run: Path) -> list[dict[str, Any]]:
    from lookback.learner.model.classes import Classes
    from lookback.learner.storage.reading import saved_outline

    known, former = Classes([], 0), defaultdict(list)
    if state := saved_outline(run).get("model"):
        known.load_state_dict(state)
    for old in dict(known.renames):
        if (new := known.resolve(old)) != old:
            former[new].append(old)
    return [
        {"name": name, "labels": known.labels[name], "inherited": name in known.inherited, "former_names": former[name]}
        for name in sorted(known.active(), key=lambda name: (-known.labels[name], name))
    ]


def _renames(given: list[str], names: set[str]) -> list[tuple[str, str]]:
    """A name may itself hold an equals sign, so each text is split where its left side is a class."""
    from lookback.core.kafka.wire import class_name

    renames = []
    for text in given:
        splits = [(text[:at], text[at + 1 :]) for at, sign in enumerate(text) if sign == "="]
        try:
            pairs = [(class_name(old), class_name(new)) for old, new in splits if old.strip() and new.strip()]
        except BadRecordError as error:
            raise LookbackError(f"--rename cannot use {text!r:.300}. {error}") from None
        old, new = next((pair for pair in reversed(pairs) if pair[0] in names), pairs[0] if pairs else (None, None))
        if not old or not new or old == new:
            raise LookbackError(f"--rename takes two different names, as in --rename cta=cat, not {text!r}.")
        renames.append((old, new))
        names = names - {old} | {new}
    return renames


@commands.command()
def confirm(
    run: _Run,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Only these images' labels.")] = None,
    only: Annotated[list[str] | None, typer.Option("--class", metavar="NAME", help="Only this class's labels.")] = None,
) -> None:
    """Let the model learn labels that a rollback undid: all of them, or those that are named."""
    from lookback.learner.storage.reading import count_undone

    require_changeable(run)
    before = count_undone(run)
    carry_out(run, Request(confirm=Confirmation(ids=ids or [], classes=only or [])))
    left = count_undone(run)
    typer.echo(f"{before - left:,} labels are confirmed, and will be learned. {left:,} stay out of training.")


@commands.command()
def forget(
    run: _Run, ids: Annotated[list[str], typer.Argument(metavar="ID...", help="As the table predictions has them.")]
) -> None:
    """Erase images from a run's archive, checkpoint, snapshots and thumbnails. This cannot be undone."""
    from lookback.core.object_names import is_uri
    from lookback.learner.storage.reading import copies_of
    from lookback.producers.datasets.mirror import cache_folder

    require_changeable(run)
    typer.echo("Erasing. The snapshots and the checkpoint are rewritten, which may take a while.", err=True)
    carry_out(run, Request(forget=(unique := list(dict.fromkeys(ids)))))
    settings = read_run_file(run)["settings"]
    copies = copies_of(run, unique)
    named, is_mirrored = settings.get("objects", {}), is_uri(settings["data"]) and not settings["live"]
    beyond = {
        f"Other ids have the same bytes, and need forgetting too: {', '.join(map(repr, copies))}": copies,
        "The tables keep the ids, answers and labels, but no pixels.": True,
        "A network's weights keep what they learned, in the model and its snapshots. `lookback rebuild --promote` "
        "makes a model that never saw these images.": _is_network(run),
        "If the archive lacked one of them, the model keeps what it learned from it. `lookback rebuild --promote` "
        "makes one that does not.": _lacks_labels(run),
        "Kafka keeps the images in the topics images, labeled and the join's changelog until their retention ends, "
        "and a join worker keeps one that still waits for its label.": settings["broker"],
        "If encoder workers ran, the topic encoded keeps features and small pictures. Unless you made that topic "
        "yourself, they go within two hours.": settings["broker"],
        "The objects that your own records named are yours to delete.": named.get("allow"),
        f"The files in {settings['data']} are yours to delete.": settings["watch"] or not settings["live"],
        f"The replay's copies of those files are under {cache_folder()}. Delete them too.": is_mirrored,
        "Copies of the run, recordings, exports, and runs that started from this one are unchanged.": True,
    }
    typer.echo(f"Erased {len(unique):,} from the archive, the checkpoint, the snapshots and the thumbnails.")
    if named.get("uploads"):
        typer.echo(f"Deleted {_delete_uploads(settings, unique):,} of the server's uploads under {named['uploads']}.")
    typer.echo("\n".join(["Out of reach:", *(f"- {text}" for text, applies in beyond.items() if applies)]))


def _delete_uploads(stored: dict[str, Any], ids: list[str]) -> int:
    """A run stores no secrets, so the keys come from variables."""
    from lookback.core.objects import StoreError
    from lookback.core.settings.loading import load_settings
    from lookback.core.uploads import delete_uploads

    settings = load_settings({"name": stored["name"], "objects.uploads": stored["objects"]["uploads"]}, base=stored)
    try:
        return delete_uploads(settings, ids)
    except StoreError as error:
        raise LookbackError(
            f"The uploads are not deleted. {error} Give any keys as LOOKBACK_OBJECTS__ACCESS_KEY and "
            "LOOKBACK_OBJECTS__SECRET_KEY, and run this command again."
        ) from None


def _lacks_labels(run: Path) -> bool:
    from lookback.learner.storage.reading import saved_outline

    state = saved_outline(run)
    labels = sum(count for _, count in state["model"]["labels"])
    return not state["keeper"] or labels > state["metrics"]["archive"][1] or "let_go" in state["metrics"]["totals"]


def _is_network(run: Path) -> bool:
    from lookback.core.settings.model import ModelSettings
    from lookback.learner.storage.reading import saved_outline

    kinds = read_run_file(run)["settings"]["model"], saved_outline(run).get("model", {}).get("kind")
    return not all(ModelSettings(**kind).is_exact for kind in kinds if kind)
