import doctest
import importlib
import pkgutil

import lookback


def test_the_examples_in_docstrings_hold():
    modules = pkgutil.walk_packages(lookback.__path__, "lookback.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) >= 40
