"""Where the model runs."""

import torch

from lookback.core.errors import LookbackError
from lookback.core.settings import Settings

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
    return torch.device(name)
