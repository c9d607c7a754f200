"""A frozen DINOv2 under `model.quantize`: in 8 bits on the CPU, and in 16 on a GPU."""

import json
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64

from lookback.core.settings.model import ModelSettings
from lookback.learner.model.encoders.pixels import PRETRAINED_SIDE
from lookback.learner.model.encoders.pretrained_backbones import (
    Pretrained,
    backbone_file,
    explaining_failures,
    load_pretrained,
)
from lookback.learner.model.encoders.runtime import start_session

logger = logging.getLogger(__name__)

_PLAIN_DINOV2 = {"model_type": "dinov2", "hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False}
_SHAPING = ("hidden_size", "num_attention_heads", "num_hidden_layers", "patch_size", "layer_norm_eps")


class _Saved(NamedTuple):
    config: dict[str, Any]
    weights: dict[str, Tensor]
    mean: list[float]
    std: list[float]

    def fingerprint(self) -> str:
        """Of the weights as they are saved, so it is the same on every machine and device."""
        hashed = xxh3_64(repr(([self.config[key] for key in _SHAPING], self.mean, self.std)).encode())
        for name in sorted(self.weights):
            hashed.update(self.weights[name].numpy().data)
        return f"{hashed.hexdigest()} quantized"


class EightBit:
    """Runs each image alone, since the 8-bit scale of a batch would make its features depend on the others."""

    def __init__(self, saved: _Saved, side: int) -> None:
        from lookback.learner.model.encoders.dinov2_graph import dinov2_model

        self._fingerprint, self._shape = saved.fingerprint(), (side, side, 3)
        self.model = dinov2_model(*saved, side).SerializeToString()
        """As an ONNX file."""
        self._session = start_session(self.model)
        self._input = self._session.get_inputs()[0].name

    def fingerprint(self) -> str:
        return self._fingerprint

    def features(self, images: Sequence[bytes]) -> list[bytes]:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return list(threads.map(self._features_of, images))

    def _features_of(self, pixels: bytes) -> bytes:
        (features,) = self._session.run(None, {self._input: np.frombuffer(pixels, np.uint8).reshape(self._shape)})
        return bytes(features)


class HalfPrecision(Pretrained):
    def __init__(self, whole: Pretrained, saved: _Saved) -> None:
        super().__init__(whole.network, saved.mean, saved.std)
        self._fingerprint = saved.fingerprint()

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, torch.float16):
            return super().forward(pixels).float()

    def fingerprint(self) -> str:
        return self._fingerprint


def load_backbone(settings: ModelSettings, device: torch.device) -> Pretrained | EightBit:
    name, side = str(settings.backbone), settings.side or PRETRAINED_SIDE
    if not settings.quantize or settings.finetune:
        return load_pretrained(name, side)
    with explaining_failures(name, side):
        if (saved := _read_dinov2(name)) and device.type == "cpu":
            return EightBit(saved, side)
    if not saved:
        logger.info("%s runs in 32 bits, since model.quantize covers only DINOv2 as Transformers saves it", name)
    return HalfPrecision(load_pretrained(name, side), saved) if saved else load_pretrained(name, side)


def _read_dinov2(name: str) -> _Saved | None:
    """None for another network, and for DINOv2 in other files."""
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
    from safetensors.torch import load_file

    if "/" not in name and not Path(name).is_dir():
        return None
    config = json.loads(backbone_file(name, "config.json").read_bytes())
    if not _PLAIN_DINOV2.items() <= config.items():
        return None
    try:
        scaling = json.loads(backbone_file(name, "preprocessor_config.json").read_bytes())
        stored = load_file(backbone_file(name, "model.safetensors"))
    except LocalEntryNotFoundError:  # The hub is out of reach, so the files may well exist.
        raise
    except (EntryNotFoundError, FileNotFoundError):
        return None
    weights = {key.removeprefix("dinov2."): tensor.float() for key, tensor in stored.items()}
    return _Saved(config, weights, scaling["image_mean"], scaling["image_std"])
