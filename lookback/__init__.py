"""Lookback keeps an image classifier learning when its labels arrive late.

These names are the public API. Each is imported when first used, so that `import lookback` loads no torch.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lookback._api import open_run, open_sweep, run, sweep
    from lookback._client import Client, Prediction, PredictionPage, QueuedImage, ServerError
    from lookback.analysis.runs.run import Run
    from lookback.analysis.sweeps.sweep import Sweep
    from lookback.core.errors import LookbackError
    from lookback.learner.asking.choosers import Chooser, Unlabeled
    from lookback.learner.strategies.base import Candidates, Strategy
    from lookback.producers.injector.delays import DelayModel, TrueLabel

__all__ = [
    "Candidates",
    "Chooser",
    "Client",
    "DelayModel",
    "LookbackError",
    "Prediction",
    "PredictionPage",
    "QueuedImage",
    "Run",
    "ServerError",
    "Strategy",
    "Sweep",
    "TrueLabel",
    "Unlabeled",
    "open_run",
    "open_sweep",
    "run",
    "sweep",
]

_MODULES = {
    "Candidates": "learner.strategies.base",
    "Chooser": "learner.asking.choosers",
    "Client": "_client",
    "DelayModel": "producers.injector.delays",
    "LookbackError": "core.errors",
    "Prediction": "_client",
    "PredictionPage": "_client",
    "QueuedImage": "_client",
    "Run": "analysis.runs.run",
    "ServerError": "_client",
    "Strategy": "learner.strategies.base",
    "Sweep": "analysis.sweeps.sweep",
    "TrueLabel": "producers.injector.delays",
    "Unlabeled": "learner.asking.choosers",
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any misspelled name.

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'lookback' has no attribute {name!r}")
        return getattr(_import_module(f"lookback.{_MODULES.get(name, '_api')}"), name)

    def __dir__():
        return __all__
