"""Has Python compile a plug-in's modules from their source, without reading, writing or deleting a .pyc.

Python reuses a stale .pyc if an edit keeps the file's size and falls in the same second. A run would then record the
hash of the new code, and run the old.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType


class SourceOnlyLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    """Lets Python's other finders find a plug-in's modules, and replaces only the loader."""

    def __init__(self) -> None:
        self.plugins: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not any(_is_within(name, plugin) for plugin in tuple(self.plugins)):
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if type(spec.loader) is SourceFileLoader:
                    spec.loader = SourceOnlyLoader(name, spec.loader.path)
                return spec
        return None


_finder = _Finder()
_imported_hashes: dict[str, str] = {}


def bypass_bytecode(module: str) -> None:
    """Compile the module and its submodules from source. This is never undone, since a package may import lazily."""
    _finder.plugins.add(module)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def forget_if_edited(module: str, code_hash: str) -> None:
    """Have the next import run the module again if its hash has changed since the last call, as in a notebook."""
    if _imported_hashes.get(module, code_hash) != code_hash:
        for name in [name for name in tuple(sys.modules) if _is_within(name, module)]:
            del sys.modules[name]
    _imported_hashes[module] = code_hash


def _is_within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")
