"""SciPy, for the functions that never ask a tensor what to do: `import tinygrad_lc.scipy as scipy`.

Each file here stands for the submodule of its name. All the rest is SciPy's own.
"""

import importlib
import pkgutil
from typing import Any

from tinygrad_lc._extras import needs_extra

with needs_extra("scipy", "tg.scipy"):
    import scipy as _scipy

_OURS = {module.name for module in pkgutil.iter_modules(__path__)}


def __getattr__(name: str) -> Any:
    if name in _OURS:  # on first use, since SciPy's submodules are slow to import
        return importlib.import_module(f"{__name__}.{name}")
    return getattr(_scipy, name)


def __dir__() -> list[str]:
    return dir(_scipy)
