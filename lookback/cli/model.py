"""The commands that use a run's model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lookback.core import times
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import Prediction, digest

commands = typer.Typer()

_CHUNK = 32
_Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder. It may still be running.")]


@commands.command()
def predict(
    run: _Run,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE", help="Image files, or folders of them.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as on the predictions topic.")] = False,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or mps.")] = "auto",
) -> None:
    """Predict images with the model of a run's last checkpoint."""
    from lookback.analysis.text import printable
    from lookback.core.kafka.wire import write_prediction
    from lookback.learner.model.loading import open_model
    from lookback.learner.prediction.decision import top_classes

    images = [file for given in images for file in (_photos_in(given) if given.is_dir() else [given])]
    model, settings = open_model(run, device)
    failed = False
    for start in range(0, len(images), _CHUNK):
        names, decoded = [], []
        for path in images[start : start + _CHUNK]:
            try:
                decoded.append(model.encoder.decode(data := path.read_bytes(), digest(data)))
                names.append(typer.format_filename(path))
            except (BadRecordError, OSError) as error:
                cause = f"{error.strerror}. Check the path." if isinstance(error, OSError) else error
                print(printable(f"Error: {typer.format_filename(path)}: {cause}"), file=sys.stderr)
                failed = True
        if names:
            scores = model.log_probabilities(model.encoder.encode(decoded))
            for name, top in zip(names, top_classes(scores, model.classes.names, settings.decision), strict=True):
                if as_json:
                    typer.echo(write_prediction(Prediction(name, times.now(), top, model.version)).value)
                else:
                    typer.echo(f"{printable(name)}\t{printable(top[0][0])}\t{top[0][1]:.3f}")
    if failed:
        raise typer.Exit(2)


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
) -> None:
    """Write a run's model as ONNX, with its class names and preprocessing."""
    from lookback.learner.model.loading import open_model
    from lookback.learner.model.onnx_export import export_onnx

    model, settings = open_model(run, "cpu")
    difference = export_onnx(model, settings, out := out or run / "model.onnx")
    typer.echo(
        f"Model version {model.version}, with {len(model.classes):,} classes, is in {out}. "
        f"In onnxruntime its probabilities differ from PyTorch's by at most {difference:.1g}."
    )
    if settings.decision.threshold or settings.decision.cost:
        typer.echo("It gives probabilities. The thresholds and costs are in its metadata, for you to apply.")
