"""Writes the model as one ONNX file, and checks it in onnxruntime first."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lookback.core.atomic_write import replacing
from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.learner.model.encoders.quantized import EightBit
from lookback.learner.model.encoders.runtime import OPSET, load_runtime, start_session
from lookback.learner.model.model import Model

_FORMAT = 1
_TOLERANCE = 0.01
"""In probability. LDA multiplies rounding errors by thousands."""


class _Whole(nn.Module):
    """All that PyTorch runs. After an 8-bit backbone, which is ONNX already, its input is the features."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        # As children, so that they are exported.
        self.frozen, self.network = model.encoder.frozen, model.classifier.network
        self._model, self._places = model, [index for index, name in enumerate(model.classes.answers) if name]

    def forward(self, images: Tensor) -> Tensor:
        if isinstance(self.frozen, nn.Module):
            if self._model.encoder.pixel_shape:
                images = images.permute(0, 3, 1, 2).float() / 255
            images = self.frozen(images)
        return self._model.scores(images)[:, self._places].exp()


def export_onnx(model: Model, settings: Settings, path: Path) -> float:
    """Returns the largest difference in a probability between onnxruntime and PyTorch."""
    try:
        import onnxscript  # noqa: F401

        load_runtime()
    except ImportError as error:
        raise LookbackError(f"Exporting needs {error.name}. In Lookback's folder, run: pip install '.[onnx]'") from None
    whole, trial = _Whole(model).eval(), _trial_images(model)
    if isinstance(backbone := model.encoder.frozen, EightBit):
        given = model.encoder.tensor(backbone.features([image.numpy().tobytes() for image in trial]))
        proto = _after_backbone(_convert(whole, given[:2], "features", OPSET), backbone, trial.shape[1:])
    else:
        given, proto = trial, _convert(whole, trial[:2], "images")
    for key, value in _metadata(model, settings).items():
        proto.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
    data = proto.SerializeToString()

    session = start_session(data)
    with torch.no_grad():
        difference = float(np.abs(session.run(None, {"images": trial.numpy()})[0] - whole(given).numpy()).max())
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


def _convert(whole: nn.Module, example: Tensor, name: str, opset: int | None = None) -> Any:
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole, (example,), input_names=[name], output_names=["probabilities"], opset_version=opset,
                dynamic_shapes=({0: "batch"},), dynamo=True, verbose=False,
            )  # fmt: skip
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0][:300]
        raise LookbackError(f"PyTorch cannot export this network: {cause} Use `lookback predict` instead.") from None
    assert program
    for node in program.model.graph:  # They name the source files, with this computer's folders.
        node.metadata_props.clear()
    return program.model_proto


def _after_backbone(classifier: Any, backbone: EightBit, shape: Sequence[int]) -> Any:
    """Put the backbone in front, in a loop that gives it one image at a time, as the run did."""
    import onnx

    body, graph = onnx.load_from_string(backbone.model).graph, classifier.graph
    graph.node.insert(0, onnx.helper.make_node("Scan", ["images"], ["features"], body=body, num_scan_inputs=1))
    graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, ["batch", *shape]))
    return classifier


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
