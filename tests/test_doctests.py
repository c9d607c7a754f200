import doctest
import importlib
import pkgutil

import lookback

PACKAGES = ["lookback", *(f"lookback.{name}" for name in ("analysis", "core", "learner", "processors", "producers"))]
PACKAGES += ["lookback.producers.intake"]


def test_the_examples_in_docstrings_hold():
    results = [
        doctest.testmod(importlib.import_module(module.name))
        for package in map(importlib.import_module, PACKAGES)
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) >= 10, lookback.__path__
