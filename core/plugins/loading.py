"""Reads the text that names a strategy or a delay model, and loads a user's own.

A built-in is `name` or `name:parameters`. A user's own is `module:Class` or `file.py:Class`, and may be
followed by `:parameters`. Parameters are `key=value`, joined by commas.
"""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from lookback.core.errors import LookbackError
from lookback.core.plugins.fresh_imports import SourceOnlyLoader, bypass_bytecode, forget_if_edited
from lookback.core.plugins.parameters import convert_arguments
from lookback.core.settings.loading import parse_value

T = TypeVar("T")

_PLUGIN = re.compile(r"(?P<name>(?:.+\.py|[A-Za-z_][\w.]*):[A-Za-z_]\w*)(?::(?P<parameters>.*))?")


class Spec(NamedTuple):
    name: str
    args: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def is_plugin(self) -> bool:
        return ":" in self.name


def parse_spec(text: str, overrides: Mapping[str, Any]) -> Spec:
    """Split a name from its parameters.

    >>> parse_spec("fixed:100,never=0.1", {})
    Spec(name='fixed', args=(100,), options={'never': 0.1})
    >>> parse_spec("rules.py:Rule:power=2", {"power": 3})
    Spec(name='rules.py:Rule', args=(), options={'power': 3})
    """
    if plugin := _PLUGIN.fullmatch(text):
        name, parameters = plugin["name"], plugin["parameters"] or ""
    else:
        name, _, parameters = text.partition(":")
    if any(part.count("[") != part.count("]") or part.count('"') % 2 for part in parameters.split(",")):
        raise LookbackError(
            f"A parameter in {text!r} has a comma in it. "
            "Give that one apart, with --set strategy_options.NAME=VALUE or delay_options.NAME=VALUE."
        )
    pairs = [part.partition("=") for part in parameters.split(",") if part.strip()]
    args = tuple(parse_value(key.strip()) for key, equals, _ in pairs if not equals)
    options = {key.strip(): parse_value(value.strip()) for key, equals, value in pairs if equals}
    return Spec(name.strip(), args, options | dict(overrides))


def build(kind: str, spec: Spec, built_in: Mapping[str, Callable[..., T]], base: type) -> T:
    """Make the built-in or plug-in that `spec` names. `kind` is what messages call it."""
    factory = _load(kind, spec.name, base) if spec.is_plugin else built_in.get(spec.name)
    if factory is None:
        raise _unknown(kind, spec.name, built_in)
    signature = inspect.signature(factory)
    try:
        bound = signature.bind(*spec.args, **spec.options)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no parameters"
        raise LookbackError(f"The {kind} {spec.name!r} takes {takes}: {error}.") from None
    try:
        if spec.is_plugin:
            convert_arguments(factory, bound)
        return factory(*bound.args, **bound.kwargs)
    except ValueError as error:
        raise LookbackError(f"The {kind} {spec.name!r} cannot use its parameters: {error}.") from None
    except TypeError as error:
        given = ", ".join([*map(repr, spec.args), *(f"{key}={value!r}" for key, value in spec.options.items())])
        raise LookbackError(
            f"The {kind} {spec.name!r} failed with {given or 'no parameters'}: {error}. "
            "Give each parameter the type that its __init__ expects; a number with a unit, such as 2s, is text."
        ) from error


def code_hash(spec: Spec) -> str | None:
    """A hash of a plug-in's code, without running it. None for a built-in."""
    return _hash(spec.name.rpartition(":")[0]) if spec.is_plugin else None


def _hash(module: str) -> str:
    code = b"\0".join(path.read_bytes() for path in _files(module))
    return hashlib.sha256(code).hexdigest()[:16]


def _unknown(kind: str, name: str, known: Collection[str]) -> LookbackError:
    return LookbackError(
        f"There is no {kind} {name!r}. Choose one of {', '.join(known)}, "
        "or name your own as module:Class or file.py:Class."
    )


def _source(module: str) -> Path:
    if module.endswith(".py"):
        if not Path(module).is_file():
            raise LookbackError(f"There is no file {module} in {Path.cwd()}. Check the plug-in's path.")
        return Path(module)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # Last, so that a stray file cannot shadow a library.
    bypass_bytecode(module)  # `find_spec` imports the parent package, which may import this module.
    try:
        found = importlib.util.find_spec(module)
    except ImportError:
        found = None
    if found is None or found.origin is None:
        raise LookbackError(
            f"There is no built-in or module named {module!r}. Check the spelling; "
            "a plug-in must be installed, on PYTHONPATH or in the current folder."
        )
    return Path(found.origin)


def _files(module: str) -> list[Path]:
    """The files to hash. For a package that is all of them: only running it shows which one defines a class."""
    source = _source(module)
    if source.name != "__init__.py":
        return [source]
    return sorted(path for path in source.parent.rglob("*.py") if path.is_file())


def _import(name: str, source: Path) -> ModuleType:
    if name.endswith(".py"):
        loader = SourceOnlyLoader(f"lookback_plugin_{source.stem}", str(source.absolute()))
        spec = importlib.util.spec_from_file_location(loader.name, loader.path, loader=loader)
        assert spec
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module
    forget_if_edited(name, _hash(name))
    return importlib.import_module(name)


def load_attribute(kind: str, path: str) -> Any:
    """What `module:name` or `file.py:name` names, or None if the module has no such thing."""
    name, _, attribute = path.rpartition(":")
    source = _source(name)
    try:
        module = _import(name, source)
    except Exception as error:
        raise LookbackError(f"Importing the {kind} {path!r} failed with {error!r}. Fix {source}.") from error
    return getattr(module, attribute, None)


def _load(kind: str, path: str, base: type) -> Callable[..., Any]:
    name, _, attribute = path.rpartition(":")
    found, source = load_attribute(kind, path), _source(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise LookbackError(f"{source} must define {attribute} as a subclass of lookback.{base.__name__}.")
    if missing := " and ".join(f"{method}()" for method in sorted(getattr(found, "__abstractmethods__", ()))):
        raise LookbackError(f"The {kind} {path!r} has no {missing}. Define it in {source}, or check its spelling.")
    return found
