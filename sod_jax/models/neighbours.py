"""Letting each variant import the modules beside it, though another has some of the same name."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_imported: set[str] = set()  # the top-level names that the last variant found beside it


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Put `folder` first, as Python does for a script. It then stays last, for late imports."""
    for name in [x for x in sys.modules if x.partition(".")[0] in _imported]:
        del sys.modules[name]
    _imported.clear()
    importlib.invalidate_caches()
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        _imported.update(x for x in sys.modules.keys() - known if _lies_in(folder, x))
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def _lies_in(folder: Path, name: str) -> bool:
    if "." in name:
        return False
    module = sys.modules[name]
    places = (getattr(module, "__file__", None), *getattr(module, "__path__", ()))
    return str(folder / name) in places or str(folder / f"{name}.py") in places
