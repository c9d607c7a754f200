"""Writes the model as one ONNX file, and checks it in onnxruntime first."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lookback.core.atomic_write import replacing
from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.learner.model.model import Model

_FORMAT = 1
_TOLERANCE = 0.01
"""In probability. LDA multiplies rounding errors by thousands."""


class _Whole(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.frozen, self.network = (
            model.encoder.frozen,
            model.classifier.network,
        )  # As children, so that they are exported.
        self._model, self._places = model, [index for index, name in enumerate(model.classes.answers) if name]

    def forward(self, images: Tensor) -> Tensor:
        if self._model.encoder.pixel_shape:
            images = images.permute(0, 3, 1, 2).float() / 255
        return self._model.scores(self.frozen(images))[:, self._places].exp()


def export_onnx(model: Model, settings: Settings, path: Path) -> float:
    """Returns the largest difference in a probability between onnxruntime and PyTorch."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise LookbackError(f"Exporting needs {error.name}. In Lookback's folder, run: pip install '.[onnx]'") from None
    whole, trial = _Whole(model).eval(), _trial_images(model)
    proto = _convert(whole, trial[:2])
    for key, value in _metadata(model, settings).items():
        proto.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    data = proto.SerializeToString()

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        difference = float(np.abs(session.run(None, {"images": trial.numpy()})[0] - whole(trial).numpy()).max())
    if not difference <= _TOLERANCE:
        raise LookbackError(
            f"Nothing was written: in onnxruntime a probability differs from PyTorch's by {difference:.2g}. "
            "The network may branch on its input's values. Use `lookback predict` instead."
        )
    try:
        with replacing(path) as file:
            file.write(data)
    except OSError as error:
        raise LookbackError(f"Cannot write {path}: {error.strerror}. Give --out a file that you may write.") from None
    return difference


def _convert(whole: nn.Module, example: Tensor) -> Any:
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole, (example,), input_names=["images"], output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},), dynamo=True, verbose=False,
            )  # fmt: skip
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0][:300]
        raise LookbackError(f"PyTorch cannot export this network: {cause} Use `lookback predict` instead.") from None
    assert program
    for node in program.model.graph:  # They name the source files, with this computer's folders.
        node.metadata_props.clear()
    return program.model_proto


def _trial_images(model: Model) -> Tensor:
    """Noise of rising contrast, since on plain noise a model may be so sure that any error is hidden."""
    shape = model.encoder.pixel_shape or model.encoder.input_shape
    noise = torch.rand(16, *shape, generator=torch.Generator().manual_seed(0))
    images = noise * torch.linspace(0, 1, len(noise)).view(-1, *[1] * len(shape))
    return (images * 255).to(torch.uint8) if model.encoder.pixel_shape else images


def _metadata(model: Model, settings: Settings) -> dict[str, object]:
    preprocessing: dict[str, object]
    if model.encoder.pixel_shape:
        preprocessing = {
            "mode": "RGB" if model.encoder.pixel_shape.channels == 3 else "L",
            "width": model.encoder.pixel_shape.width,
            "height": model.encoder.pixel_shape.height,
            "resize": "bicubic" if settings.model.is_pretrained else "bilinear",
            "layout": "uint8 (batch, height, width, channels)",
        }
    else:
        preprocessing = {"function": settings.model.preprocess, "shape": model.encoder.input_shape}
    if (ranges := model.encoder.ranges).found or isinstance(ranges.setting, list):
        preprocessing["range"] = ranges.found or ranges.setting
    return {
        "format": _FORMAT,
        "classes": list(filter(None, model.classes.answers)),
        "preprocessing": preprocessing,
        "model_version": model.version,
        "threshold": settings.decision.threshold,
        "cost": settings.decision.cost,
    }
