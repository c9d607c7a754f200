"""The command that trains another model from a run's archive."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lookback._launch.process_setup import set_up_logging
from lookback._pipeline.control import carry_out, require_changeable
from lookback.cli.flags import assignment
from lookback.core.errors import LookbackError
from lookback.core.settings.loading import PRESETS, flatten, given_settings, settings_from
from lookback.core.settings.model import ModelSettings
from lookback.learner.control import mailbox
from lookback.learner.control.snapshots import list_snapshots

if TYPE_CHECKING:
    from lookback.learner.rebuilding.rebuild import Comparison

commands = typer.Typer()

_METHODS = {
    "retracted": "The present model was scored with those images taken out of it.",
    "on arrival": "The present model was scored by the answers that it gave when those images came.",
    "retrained": "The present model had no answer when those images came, so one like it was trained without them.",
}


@commands.command()
def rebuild(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder. It may still be running.")],
    preset: Annotated[str | None, typer.Option(metavar="NAME", help=f"The model of: {', '.join(PRESETS)}.")] = None,
    classifier: Annotated[str | None, typer.Option(metavar="NAME", help="As in `lookback run`.")] = None,
    backbone: Annotated[str | None, typer.Option(metavar="NAME|DIR", help="As in `lookback run`.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A model setting, as in model.side=64.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file, whose [model] is used.")] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or mps.")] = "auto",
    promote: Annotated[bool, typer.Option("--promote", help="Put the new model in the present one's place.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as one object.")] = False,
) -> None:
    """Train a model from a run's archive, and compare it with the present one. With no flag, one of the same kind."""
    set_up_logging("info", "rebuild")
    flags = dict(map(assignment, assignments or ()))
    if others := [name for name in flatten(flags) if not name.startswith("model.") or name in _OF_THE_RUN]:
        raise LookbackError(f"A rebuild takes the settings of a model, such as model.side. It cannot use {others[0]}.")
    named = {"preset": preset, "model.classifier": classifier, "model.backbone": backbone}
    given = given_settings(flags | {name: value for name, value in named.items() if value}, config, variables=False)
    if promote:
        require_changeable(run)
    from lookback.learner.model.loading import present_settings, run_settings
    from lookback.learner.rebuilding import rebuild as rebuilding

    settings = run_settings(run, device)
    wanted = _wanted(given, present_settings(run, settings))

    def show(found: "Comparison") -> None:
        typer.echo(json.dumps(found._asdict()) if as_json else _describe(found, promote))

    file = mailbox.new_name(run, mailbox.MODEL_SUFFIX) if promote else None
    if not file:
        rebuilding.rebuild(run, settings, wanted, show, None)
        return
    with mailbox.attachment(file):
        rebuilding.rebuild(run, settings, wanted, show, file)
        before = list_snapshots(run)
        carry_out(run, mailbox.Request(promote=file.name))
    typer.echo("The new model has learned those images too, and is now the run's model.", err=as_json)
    for replaced in list_snapshots(run):
        if replaced.was_replaced and replaced not in before:
            back = f"lookback rollback {shlex.quote(str(run))} --to {replaced.version} --keep-labels"
            typer.echo(f"To go back: {back}", err=as_json)


_OF_THE_RUN = ("model.start", "model.max_classes")


def _wanted(given: dict[str, Any], present: ModelSettings) -> ModelSettings:
    """A preset, classifier or backbone names another kind of model. Other settings alone change the present kind."""
    from lookback.learner.model.loading import with_found_files

    own = {name: value for name, value in given.items() if name == "preset" or name.startswith("model.")}
    is_new_kind = own.keys() & {"preset", "model.classifier", "model.backbone"}
    base = {"model.range": present.range} if is_new_kind else flatten({"model": present.model_dump(mode="json")})
    values = settings_from(base | own | {"model.start": None, "model.max_classes": present.max_classes}).model
    return ModelSettings(**with_found_files(values.model_dump(mode="json"), Path.cwd()))


def _describe(found: "Comparison", promote: bool) -> str:
    from lookback.analysis.text import percent, printable

    lines = []
    if found.low is None or found.high is None:
        lines.append(f"With {found.examples:,} labels, none could be set aside to compare the two models.")
    else:
        verdict = "better" if found.low > 0 else "worse" if found.high < 0 else "not clearly better or worse"
        difference = 100 * ((found.rebuilt_accuracy or 0) - (found.present_accuracy or 0))
        lines += [
            f"Present model  {percent(found.present_accuracy):>7}   {found.present}",
            f"New model      {percent(found.rebuilt_accuracy):>7}   {found.rebuilt}",
            "",
            f"The new model is {verdict}: {difference:+.1f} points, with a 95% interval from {100 * found.low:+.1f} to "
            f"{100 * found.high:+.1f}.",
            f"Both were scored on {found.images:,} of the newest labeled images, which neither had learned from.",
            _METHODS[found.method],
        ]
        lines += ["It is promoted all the same, as you asked."] * (promote and found.high < 0)
    if found.examples < found.labels:
        lines.append(
            f"The new model uses {found.examples:,} of the {found.labels:,} standing labels. The others were undone "
            "by a rollback, or have no image in the archive."
        )
    if found.lost_classes:
        names = ", ".join(map(repr, found.lost_classes))
        lines.append(f"It does not know these classes, which came with the present model and have no label: {names}.")
    return "\n".join(map(printable, lines if promote else [*lines, "Nothing has changed. To use it, add --promote."]))
