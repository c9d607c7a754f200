"""Where the model runs."""

import logging

import torch

from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings

logger = logging.getLogger(__name__)

_CORES = torch.get_num_threads()


def choose_device(settings: Settings) -> torch.device:
    """Also sets how many threads torch uses."""
    torch.set_num_threads(settings.threads or (1 if settings.model.is_small else _CORES))
    if settings.device == "cpu" or (settings.device == "auto" and settings.model.is_small):
        return torch.device("cpu")
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    name = next(name for name in present if present[name]) if settings.device == "auto" else settings.device
    if not present[name]:
        raise LookbackError(f"PyTorch {torch.__version__} finds no {name} device here. Use --device auto or cpu.")
    if name == "cuda":
        torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    if name != "cpu" and (failure := _trial_failure(name)):
        cause = f"PyTorch {torch.__version__} finds a {name} device, but cannot compute on it: {failure}."
        remedy = "If it lacks kernels for this GPU, install a build that has them: https://pytorch.org/get-started."
        if settings.device != "auto":
            raise LookbackError(f"{cause} {remedy} Or use --device cpu.")
        logger.warning("%s The model runs on the CPU instead. %s", cause, remedy)
        return torch.device("cpu")
    return torch.device(name)


def _trial_failure(device: str) -> str | None:
    """Why a small computation fails on the device, or None if it works.

    `torch.cuda.is_available` only counts GPUs. It is true even of one that this build has no kernels for.
    """
    try:
        ones = torch.ones(2, 2, 2, 2, device=device)
        torch.conv2d(ones @ ones, ones).sum().item()  # The copy to the CPU waits for errors that CUDA reports late.
    except Exception as error:  # PyTorch raises several kinds while it starts a device.
        return (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
    return None
