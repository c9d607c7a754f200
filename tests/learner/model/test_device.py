"""Choosing a device, with a mock of a GPU that PyTorch counts whether or not it has kernels for it."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from lookback.core.errors import LookbackError
from lookback.learner.model.device import choose_device
from tests.support import settings_of

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


class MockGpu(TorchFunctionMode):
    """Computes on the CPU, and fails as CUDA does at the function named `failing`."""

    def __init__(self, failing):
        super().__init__()
        self.failing, self.was_used = failing, False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        self.was_used |= str(kwargs.pop("device", "")) == "cuda"
        if self.was_used and func.__name__ == self.failing:
            raise RuntimeError(f"{NO_KERNEL}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")
        return func(*args, **kwargs)


@pytest.fixture(autouse=True)
def counted_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def choose(device):
    return choose_device(settings_of(device=device, threads=1, model__classifier="cnn")).type


@pytest.mark.parametrize("failing", ["ones", "matmul", "conv2d", "item"])
def test_auto_leaves_a_gpu_without_kernels_for_the_cpu_and_says_why(failing, caplog):
    with MockGpu(failing):
        assert choose("auto") == "cpu"
    assert f"{NO_KERNEL}. The model runs on the CPU instead" in caplog.text


def test_a_gpu_without_kernels_is_refused_when_asked_for():
    with MockGpu("ones"), pytest.raises(LookbackError, match=f"{NO_KERNEL}.*install a build.*--device cpu"):
        choose("cuda")


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_gpu_that_computes_is_taken(device, caplog):
    with MockGpu(None):
        assert choose(device) == "cuda"
    assert not caplog.records
