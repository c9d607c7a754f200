"""Gives a plug-in's parameters the types that its `__init__` declares.

Pydantic converts each value. Its `validate_call` would not do: that leaves an unannotated `False` or `.5` as text, and
fails on an annotation that it cannot resolve.
"""

import ast
import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError


def convert_arguments(factory: Callable[..., Any], bound: inspect.BoundArguments) -> None:
    """Convert each argument in place. Raises `ValueError` for one that does not fit."""
    parameters = bound.signature.parameters
    # An annotation may not evaluate, as when its type is imported under `if TYPE_CHECKING`.
    with contextlib.suppress(NameError, AttributeError, SyntaxError, TypeError):
        parameters = inspect.signature(factory, eval_str=True).parameters
    for name, value in bound.arguments.items():
        parameter = parameters[name]
        kind = _declared(parameter)
        if parameter.kind is parameter.VAR_POSITIONAL:
            bound.arguments[name] = tuple(_convert(name, item, kind) for item in value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            bound.arguments[name] = {key: _convert(key, item, kind) for key, item in value.items()}
        else:
            bound.arguments[name] = _convert(name, value, kind)


def _declared(parameter: inspect.Parameter) -> Any:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        annotation = {kind.__name__: kind for kind in (bool, int, float, str)}.get(annotation, parameter.empty)
    if annotation is not parameter.empty:
        return annotation
    return bool if isinstance(parameter.default, bool) else Any  # A default of 1 does not rule out 0.5.


def _convert(name: str, value: Any, kind: Any) -> Any:
    """
    >>> _convert("", "False", bool), _convert("", 1e3, int), _convert("", 7, str), _convert("", ".5", Any)
    (False, 1000, '7', 0.5)
    """
    # Only a whole number may become text: 1.50 and 1e3 have already lost their spelling.
    candidates = [_literal(value), value, *([str(value)] if type(value) is int else [])]
    try:
        adapter = TypeAdapter(kind)
        for candidate in candidates:
            with contextlib.suppress(ValidationError):
                return adapter.validate_python(candidate)
    except PydanticUserError:  # Pydantic does not know this type, so the plug-in must check the value.
        return candidates[0]
    wanted = kind.__name__ if isinstance(kind, type) else str(kind).replace("typing.", "")
    remedy = "Put it in double quotes" if kind is str else "Give such a value"
    raise ValueError(f"{name} is {value!r}, and __init__ declares it as {wanted}. {remedy}, or change the annotation")


def _literal(value: Any) -> Any:
    """Read text that Python spells as a number, a truth value or None. JSON rejects some, such as `.5` and `True`."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            if (found := ast.literal_eval(value)) is None or isinstance(found, int | float):
                return found
    return value
