"""Loads a pretrained backbone from timm or Hugging Face Transformers, by name or from a folder."""

import contextlib
import inspect
import json
import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from xxhash import xxh3_64

from lookback.core.errors import LookbackError

logger = logging.getLogger(__name__)


class Pretrained(nn.Module):
    """From RGB pixels in [0, 1] to one row of features an image."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float], **options: Any) -> None:
        super().__init__()
        self.network, self._options = network, options
        names = [name for name, _ in network.named_parameters()]
        self._has_class_token = any("cls_token" in name or "class_embedding" in name for name in names)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        found = self.network((pixels - self.mean) / self.std, **self._options)
        if isinstance(found, Tensor):
            return found
        hidden: Tensor = found.last_hidden_state  # A pooler's weights are often not in the file.
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        if not self._has_class_token:
            return hidden.mean(1)
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], dim=1)  # As DINOv2's own linear head does.

    def fingerprint(self) -> str:
        hashed = xxh3_64()
        for name, tensor in self.state_dict().items():
            if "pooler" not in name and "pos_embed" not in name:  # These may be drawn or resampled on loading.
                hashed.update(tensor.numpy(force=True).tobytes())
        return hashed.hexdigest()


def load_pretrained(name: str, side: int) -> Pretrained:
    """`name` is a folder, a repository on Hugging Face, or one of timm's own names, which have no slash."""
    with explaining_failures(name, side):
        is_folder = Path(name).is_dir()
        if not is_folder and "/" not in name:
            backbone = _from_timm(name, side)
        elif "pretrained_cfg" in json.loads(backbone_file(name, "config.json").read_bytes()):
            backbone = _from_timm(f"{'local-dir' if is_folder else 'hf-hub'}:{name}", side)
        else:
            backbone = _from_transformers(name)
        repeats = _repeats_itself(backbone.eval(), side)
    if not repeats:
        raise LookbackError(
            f"The backbone {name!r} gave two different sets of features for one image, so it draws random numbers "
            "even outside training. Turn off its masking or sampling in its config.json, or choose another backbone."
        )
    return backbone


@contextlib.contextmanager
def explaining_failures(name: str, side: int) -> Iterator[None]:
    """A context for loading a backbone."""
    for library in ("httpx", "huggingface_hub", "timm"):  # They log every request.
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        yield
    except ImportError as error:
        raise LookbackError(
            f"A pretrained backbone needs {error.name}. In Lookback's folder, run: pip install '.[pretrained]'"
        ) from None
    except Exception as error:  # Each library has its own kinds, for a wrong name, a damaged file or no network.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise LookbackError(
            f"Cannot use the backbone {name!r} at {side} pixels: {cause}. Check model.side, and that this is an image "
            "model's name in timm or on Hugging Face. Without the internet, give a folder with its config and weights."
        ) from error


def trial_image(side: int) -> Tensor:
    """A batch of one image. Its pixels all differ, so that a random crop, flip or mask changes its features."""
    return torch.linspace(0, 1, 3 * side * side).view(1, 3, side, side)


def _repeats_itself(backbone: Pretrained, side: int) -> bool:
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        first, second = backbone(trial_image(side)), backbone(trial_image(side))
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True)


def backbone_file(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))


def _from_timm(name: str, side: int) -> Pretrained:
    import timm

    config = timm.create_model(name, device="meta").pretrained_cfg
    size = {"img_size": side} if config.get("fixed_input_size") else {}
    network = timm.create_model(name, pretrained=True, num_classes=0, **size)
    return Pretrained(network, config["mean"], config["std"])


def _from_transformers(name: str) -> Pretrained:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    whole, loading = transformers.AutoModel.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    network = getattr(whole, "vision_model", whole)
    _warn_of_missing_weights(name, whole, network, loading["missing_keys"])
    if whole.config.model_type == "vit_mae":
        network.embeddings.random_masking = _keep_every_patch
    config, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    resizes = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
    options = {"interpolate_pos_encoding": True} if resizes else {}
    return Pretrained(network, config["image_mean"], config["image_std"], **options)


def _keep_every_patch(patches: Tensor, noise: Tensor | None = None) -> tuple[Tensor, None, None]:
    """ViT-MAE hides random patches even outside training, and with a `mask_ratio` of 0 it still shuffles them."""
    return patches, None, None


def _warn_of_missing_weights(name: str, whole: nn.Module, used: nn.Module, missing: Collection[str]) -> None:
    """Transformers fills in the weights that a file lacks. The features never depend on a pooler or a mask token."""
    weights = set(used.parameters())
    keys = [key for key, weight in whole.named_parameters() if key in missing and weight in weights]
    if keys := [key for key in keys if "pooler" not in key and "mask_token" not in key]:
        logger.warning(
            "The backbone %r lacks %d of its weights, such as %s, so those are untrained and its features may be poor. "
            "Check that its config.json and its weights belong together.",
            name,
            len(keys),
            keys[0],
        )
