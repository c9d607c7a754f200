"""Starts ONNX Runtime. Nothing else imports it, since its telemetry must be turned off first."""

import os
from typing import Any

OPSET = 20
"""The first with a node for GELU."""


def load_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def start_session(model: bytes) -> Any:
    """Each call of the session runs on the caller's thread alone, so its result is the same with any `threads`."""
    onnxruntime = load_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
