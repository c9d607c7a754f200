"""The commands that use a run's model."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lookback.core.errors import LookbackError

if TYPE_CHECKING:
    from lookback.core.events import Prediction

commands = typer.Typer()

_Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder. It may still be running.")]


@commands.command()
def predict(
    run: _Run,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE", help="Image files, or folders of them.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as on the predictions topic.")] = False,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or mps.")] = "auto",
    similar: Annotated[
        bool, typer.Option("--similar", help="Also print each image's novelty, and its most similar labeled images.")
    ] = False,
    unknown_above: Annotated[
        float | None,
        typer.Option(
            min=0.01, max=1, metavar="NOVELTY", help="Answer as unknown above this novelty. Default: as the run does."
        ),
    ] = None,
) -> None:
    """Predict images with the model of a run's last checkpoint."""
    from lookback.analysis.text import printable
    from lookback.core.kafka.wire import write_prediction
    from lookback.learner.model.loading import open_learner
    from lookback.learner.novelty.novelty import LEAST_LABELS, Novelty
    from lookback.learner.prediction.files import Unreadable, predict_files

    images = [file for given in images for file in (_photos_in(given) if given.is_dir() else [given])]
    model, settings, state = open_learner(run, device)
    novelty, decision, failed = Novelty(model), settings.decision, False
    if unknown_above:
        decision = decision.model_copy(update={"unknown_above": unknown_above})
    if state["novelty"]:
        novelty.load_state_dict(state["novelty"])
        novelty.renew()
    if not novelty.survey and (similar or decision.unknown_above):
        text = f"There is no novelty yet: that needs {LEAST_LABELS} labeled images, which this version has taken in."
        print(text, file=sys.stderr)
    for outcome in predict_files(model, novelty, decision, [(typer.format_filename(path), path) for path in images]):
        if isinstance(outcome, Unreadable):
            print(printable(f"Error: {outcome.name}: {outcome.cause}"), file=sys.stderr)
            failed = True
        elif as_json:
            typer.echo(write_prediction(outcome).value)
        else:
            typer.echo(_prediction_text(outcome, similar))
    if failed:
        raise typer.Exit(2)


def _prediction_text(prediction: "Prediction", similar: bool) -> str:
    from lookback.analysis.text import printable

    label, probability = prediction.top[0]
    answer = "(unknown)\t" if prediction.unknown else f"{printable(label)}\t{probability:.3f}"
    lines = [f"{printable(prediction.id)}\t{answer}"]
    if similar and prediction.novelty is not None:
        lines[0] += f"\tnovelty {prediction.novelty:.3f}"
        lines += [
            f"  like {printable(one.id)}\t{printable(one.label)}\t{one.similarity:.3f}" for one in prediction.similar
        ]
    return "\n".join(lines)


def _photos_in(folder: Path) -> list[Path]:
    from lookback.producers.photos import is_photo

    if found := sorted(path for path in folder.rglob("*") if is_photo(path.relative_to(folder)) and path.is_file()):
        return found
    raise LookbackError(f"{folder} has no photos in it. Name image files, or a folder of them.")


@commands.command()
def export(
    run: _Run,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.onnx", help="The file to write. Default: model.onnx in the run folder.")
    ] = None,
    examples: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the labeled images here instead, as a data set.")
    ] = None,
) -> None:
    """Write a run's model as ONNX, with its class names and preprocessing. Or write its labeled images."""
    if examples:
        _export_examples(run, examples)
        if not out:
            return
    from lookback.learner.model.loading import open_model
    from lookback.learner.model.onnx_export import export_onnx

    model, settings = open_model(run, "cpu")
    difference = export_onnx(model, settings, out := out or run / "model.onnx")
    typer.echo(
        f"Model version {model.version}, with {len(model.classes.active()):,} classes, is in {out}. "
        f"In onnxruntime its probabilities differ from PyTorch's by at most {difference:.1g}."
    )
    if settings.decision.threshold or settings.decision.cost:
        typer.echo("It gives probabilities. The thresholds and costs are in its metadata, for you to apply.")


def _export_examples(run: Path, out: Path) -> None:
    from lookback.learner.archive.export import export_examples
    from lookback.learner.storage.reading import open_archive, saved_outline

    with open_archive(run) as archive:
        standing = sum(count for _, count in saved_outline(run)["model"].get("labels", ()))
        done = export_examples(archive, out)
    typer.echo(f"{done.images:,} images of {done.classes:,} classes are in {out}.")
    if done.undone:
        typer.echo(f"{done.undone:,} are left out, as a rollback undid their labels. `lookback confirm` ends that.")
    if (missing := standing - done.images - done.undone) > 0:
        typer.echo(f"{missing:,} are left out, as the archive does not have their files.")
