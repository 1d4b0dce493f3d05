"""Letting each variant import the modules beside it, though another has some of the same name."""

import importlib
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from uuid import uuid4

_folders: set[Path] = set()  # of all variants so far
_imported: set[str] = set()  # the top-level names that were found in them, since the last one


@contextmanager
def importing_from(folder: Path) -> Iterator[list[Path]]:
    """Put `folder` first, as Python does for a script. The list then gets the files imported."""
    _forget(_imported)
    _imported.clear()
    importlib.invalidate_caches()
    known, files = set(sys.modules), list[Path]()
    sys.path.insert(0, str(folder))
    try:
        yield files
    finally:
        _imported.update(x for x in sys.modules.keys() - known if _lies_in(folder, x))
        paths = (getattr(sys.modules[x], "__file__", None) for x in _modules_under(_imported))
        files += map(Path, filter(None, paths))
        sys.path.remove(str(folder))
        _folders.add(folder)
        _forget({name for name in _imported if len(_candidates_for(name)) > 1})
        if _LateImports not in sys.meta_path:
            sys.meta_path.append(_LateImports)


class _LateImports:
    """The last resort for an import inside a function, which could be any variant's."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        found = _candidates_for(name) if path is None else []
        if len(found) > 1:
            raise ModuleNotFoundError(
                f"several variants have a module called {name}; import it at the top of the file"
            )
        if not found:
            return None
        _imported.add(name)
        return found[0]


def _candidates_for(name: str) -> list[ModuleSpec]:
    return [found for x in _folders if (found := PathFinder.find_spec(name, [str(x)]))]


def _modules_under(names: Container[str]) -> list[str]:
    return sorted(x for x in sys.modules if x.partition(".")[0] in names)


def _forget(names: Container[str]) -> None:
    """Free these names. Their modules go on under others, for the sake of relative imports."""
    prefix = f"sod_neighbour_{uuid4().hex}_"
    for name in _modules_under(names):
        module = sys.modules.pop(name)
        if (spec := getattr(module, "__spec__", None)) and spec.name == name and spec.parent:
            spec.name = module.__name__ = prefix + name
            module.__package__, sys.modules[spec.name] = spec.parent, module


def _lies_in(folder: Path, name: str) -> bool:
    if "." in name:
        return False
    module = sys.modules[name]
    places = (getattr(module, "__file__", None), *getattr(module, "__path__", ()))
    return str(folder / name) in places or str(folder / f"{name}.py") in places
